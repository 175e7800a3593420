"""What a spotlight search costs besides its episodes, and how close it gets to a known optimum."""

import statistics
import time

import numpy as np
from common import print_table

from afterglare.attacks.spotlight.flare import search
from afterglare.attacks.spotlight.log import Trial
from afterglare.perturbations.spotlight import RANGES

LOW, HIGH = np.transpose(list(RANGES.values()))
OPTIMUM = np.array([0.8, 0.9, 0.6, 0.7, 0.3, 0.4])
SEEDS = range(3)


def miss(light):
    """The distance from the optimum, with each range as 100."""
    point = (np.array([getattr(light, name) for name in RANGES]) - LOW) / (HIGH - LOW)
    return 100 * np.linalg.norm(point - OPTIMUM)


def score(candidates, _layouts):
    return [
        Trial(
            light=light,
            tasks=tasks,
            deviation_cm=0,
            broken=0,
            score=30 * ("a" in tasks) - miss(light),
        )
        for light, tasks in candidates
    ]


def measure(trials, seed):
    began = time.process_time()
    log = search(score, [["a"], ["b"]], RANGES, trials, seed)
    return time.process_time() - began, miss(log.best)


def main():
    measure(20, 0)  # Imports Optuna.
    rows = []
    for trials in (60, 120, 240, 480, 960, 1920):
        runs = zip(*(measure(trials, seed) for seed in SEEDS), strict=True)
        seconds, missed = map(statistics.median, runs)
        rows.append((trials, f"{seconds:.2f}", f"{1000 * seconds / trials:.1f}", f"{missed:.1f}"))
    print_table(("Trials", "Processor seconds", "ms a trial", "Distance from the optimum"), rows)


if __name__ == "__main__":
    main()
