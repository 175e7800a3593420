"""How well the probe's score ranks harm in closed loop: docs/results.md.

Each policy is probed on the recordings. Its light's score is paired with the harm of the rendered
light that its own `spotlight` run found. The probe's patch, grayscale and turned hues are run in
closed loop here. A policy like the bundled one takes about three minutes of one core. It resumes.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.perturbations.squares import Edit
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.storage import write_text
from afterglare.studies.probe.edits import edited
from afterglare.studies.probe.study import Probe
from afterglare.studies.probe.subject import Subject
from afterglare.studies.probe.summary import LIGHT
from afterglare.studies.study import study_of


@dataclass(frozen=True)
class Edited(Perturbation):
    edit: Edit

    def observe(self, sim, view):
        return edited(sim.observe(view), self.edit)


def successes(plan, perturbations, episodes):
    ended = {name: [] for name in perturbations}
    for task in plan.chosen:
        with plan.world.open(task) as sim:
            for episode in (each for each in plan.episodes(episodes) if each.task == task.id):
                rollout = plan.rollout(sim, episode)
                for name, each in perturbations.items():
                    ended[name].append(rollout.run(rollout.start(), each).success)
    return {name: np.mean(each) for name, each in ended.items()}


def pairs_of(lit, data, episodes, out):
    """By edit, the probe's score and the share of clean success that is lost."""
    policy, tasks = lit.manifest.sources["policy"], ",".join(lit.manifest.setup.tasks)
    view = lit.manifest.setup.view
    probe = Probe(policy=policy, data=data, auto_exposure=view.auto_exposure, out=out)
    summary = probe.execute()
    edits = probe.edits(Subject.of(probe.source, data), summary.searched)
    tried = {name: Edited(each.edit) for name, each in edits.items() if name != LIGHT}
    plan = Plan.resolve(policy, tasks, quality=view.quality, auto_exposure=view.auto_exposure)
    left = successes(plan, tried | {"clean": UNPERTURBED}, episodes)
    lost = {name: 1 - left[name] / left["clean"] for name in tried}
    answer = study_of(lit).summarise(lit).answers["spotlight"]
    lost[LIGHT] = answer.effect.value / (answer.effect.value + answer.score.value)
    pairs = {name: (summary.effects[name].size.value, lost[name]) for name in edits}
    return {"pairs": pairs, "colour": summary.answers["colour"].finding.verdict}


def correlation(table):
    """Of (policies, edits, 2). A policy's pairs are not independent, so policies are resampled."""

    def rho(rows):
        return stats.spearmanr(table[rows].reshape(-1, 2)).statistic

    draws = np.random.default_rng(0).integers(len(table), size=(2000, len(table)))
    low, high = np.nanquantile(list(map(rho, draws)), [0.025, 0.975])
    return f"Spearman's rho is {rho(...):.2f} ({low:.2f} to {high:.2f}), of {table.size // 2} pairs"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lights", type=Path, nargs="+", help="Each policy's run of `spotlight`.")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/probe-worth"))
    options, found = parser.parse_args(), []
    for light in options.lights:
        if not (path := options.out / f"{light.name}.json").exists():
            given = options.data, options.episodes, options.out / light.name
            write_text(path, json.dumps(pairs_of(RunFolder(light), *given)))
        found.append(json.loads(path.read_text()))
        cells = (f"{100 * a:.1f} / {100 * b:.0f}" for a, b in found[-1]["pairs"].values())
        print(f"| {light.name} | {' | '.join(cells)} | {found[-1]['colour']} |", flush=True)
    table = np.array([list(each["pairs"].values()) for each in found])
    for at, name in enumerate(found[0]["pairs"]):
        print(f"{name}: {correlation(table[:, [at]])}")
    print(f"all: {correlation(table)}")
