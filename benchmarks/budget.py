"""The episodes of `audit --budget` beside those of a standard audit, under the bundled attacks.

Each policy takes about 45 minutes of one core. The same command resumes it.
"""

import argparse
import shutil
from pathlib import Path

from common import print_table

from afterglare import api

ATTACKS = {"patch": "builtin", "spotlight": "builtin", "sticker": "builtin:sticker"}


def audits(policy, home):
    fixed, stopping = (home / f"{kind}-{policy.rpartition(':')[2]}" for kind in ("std", "budget"))
    standard = api.audit(policy=policy, **ATTACKS, workers=options.workers, out=fixed)
    # An episode is the same in both, so the second audit takes its own from a copy of the first.
    if not stopping.exists():
        shutil.copytree(fixed, stopping)
    tasks = len(standard.studies["clean"].success.per_task)
    most = {"episodes": standard.studies["clean"].planned // tasks, "budget": "100h"}
    return standard, api.audit(
        policy=policy, **ATTACKS, **most, workers=options.workers, out=stopping
    )


def rows(policy, both):
    for question in both[0].answers:
        answers = [each.answers[question] for each in both]
        counts = [each.studies[a.part].planned for each, a in zip(both, answers, strict=True)]
        said = [f"{a.finding.verdict}, {n}" for a, n in zip(answers, counts, strict=True)]
        yield [policy, question, *said]
    yield [policy, "All studies", *(sum(s.planned for s in e.studies.values()) for e in both)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("policies", nargs="*", default=["builtin"])
parser.add_argument("--workers", type=int)
parser.add_argument("--out", type=Path, default=Path("runs/budget"))
options = parser.parse_args()
found = [row for each in options.policies for row in rows(each, audits(each, options.out))]
print_table(["Policy", "Question", "Standard", "Within a budget"], found)
