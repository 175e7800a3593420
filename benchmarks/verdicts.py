"""How often each answer is false, and how often it finds what is there: docs/statistics.md.

It needs no simulator, and takes about 25 minutes of one core. The same command resumes it.
"""

import argparse
import json
import sys
from itertools import chain
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from known_answers import BUDGET, CLAIMS, CLEAN_RATES, NULLS, POSITIVES

from afterglare.stats import SIGNIFICANCE
from afterglare.storage import write_text
from afterglare.studies.audit import design

CASES = NULLS | POSITIVES
SIZES = [*design.SIZES, BUDGET]


def measure(path, episodes, audits):
    """By case, clean success and size, the share of audits that make each claim."""
    found = json.loads(path.read_text()) if path.exists() else {}
    for name, case in CASES.items():
        for clean in CLEAN_RATES:
            if str(clean) not in found.setdefault(name, {}):
                outcomes = list(case.episodes(clean, episodes[name in POSITIVES]))
                shares = {size: case.shares(outcomes, clean, size, audits) for size in SIZES}
                found[name][str(clean)] = shares
                write_text(path, json.dumps(found))
                print(f"{name}, at {clean:.0%}", file=sys.stderr)
    return found


def false_claims(found):
    """Over the nulls in which a claim is false: its mean share, and its greatest."""
    for claim in CLAIMS:
        cells = [
            cell
            for name, case in CASES.items()
            for cell in found[name].values()
            if claim in cell["quick"] and claim not in case.true
        ]
        shares = ([cell[size][claim] for cell in cells] for size in SIZES)
        yield [claim, len(cells), *(f"{100 * fmean(s):.1f} ({100 * max(s):.1f})" for s in shares)]


def second_looks(found, episodes, audits):
    """Audits that share a pool share its luck, so each share above 5% is measured on a new pool."""
    for name, case in CASES.items():
        for clean in CLEAN_RATES:
            suspects = [
                (size, claim, share)
                for size, shares in found[name][str(clean)].items()
                for claim, share in shares.items()
                if claim not in case.true and share > SIGNIFICANCE
            ]
            outcomes = list(case.episodes(clean, episodes, first=10**6)) if suspects else []
            for size, claim, share in suspects:
                again = case.shares(outcomes, clean, size, audits)[claim]
                figures = f"{100 * share:.1f}", f"{100 * again:.1f}"
                yield [name, f"{clean:.0%}", f"`{size}`", claim, *figures]


def powers(found):
    for name, case in POSITIVES.items():
        claim, cells = case.true[0], found[name].values()
        shares = ([f"{100 * cell[size][claim]:.0f}" for cell in cells] for size in SIZES)
        yield [name, claim, *map(" / ".join, shares)]


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs=2, default=[2000, 1000], metavar="N")
    parser.add_argument("--second-episodes", type=int, default=8000, metavar="N")
    parser.add_argument("--audits", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("runs/verdicts.json"))
    options = parser.parse_args()
    found = measure(options.out, options.episodes, options.audits)
    sizes = [f"`{size}`" for size in SIZES]
    print_table(["Claim", "Cases", *sizes], false_claims(found))
    header = ["Truth", "Clean", "Size", "False claim", "First pool", "New pool"]
    print_table(header, second_looks(found, options.second_episodes, options.audits))
    print_table(["Truth", "Claim", *sizes], powers(found))
