"""`demo` and `ablate`: several runs in one folder, under one report."""

from dataclasses import replace
from pathlib import Path

from afterglare.api.studies import colour, evaluate, persist
from afterglare.api.training import TRAINING_STEPS, train
from afterglare.perturbations.spotlight import load_spotlight
from afterglare.policies.loading import BUILTIN, SHIPPED
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.report.page import write_report
from afterglare.rollout import BENCHMARK
from afterglare.runs.folder import RunFolder, new_manifest, open_run
from afterglare.runs.plan import plan_episodes
from afterglare.runs.workers import Where
from afterglare.sim.state import Quality
from afterglare.sim.tasks import select_tasks
from afterglare.studies.comparison import ComparisonSummary, compare
from afterglare.studies.demo import DemoSummary
from afterglare.studies.summary import ADVERSARIAL, CLEAN

_COLOUR_TASKS = "colour_dependent"
_BENIGN_AND_LIT = (CLEAN, ADVERSARIAL)


def demo(*, workers: Where = None, out: Path | str = "runs/demo") -> DemoSummary:
    """Small studies of the shipped policies: a patch, a spotlight, and two defences' colour."""
    with open_run(Path(out), new_manifest("demo", 0, {}, None)) as folder:
        root = folder.path
        console.print("1 of 3: does a patch's damage outlast it?")
        persistence = persist(
            patch=BUILTIN, episodes=2, calibration_episodes=1, workers=workers, out=root / "persist"
        )
        console.print("2 of 3: does a spotlight break the policy, and do the defences hold?")
        homes = {policy: root / f"lit-{policy.rpartition(':')[2]}" for policy in SHIPPED}
        lit = {
            policy: evaluate(
                policy=policy, tasks=_COLOUR_TASKS, spotlight=BUILTIN, workers=workers, out=home
            )
            for policy, home in homes.items()
        }
        console.print("3 of 3: do the defences still see colour?")
        colours = {
            policy: colour(
                policy=policy,
                tasks=_COLOUR_TASKS,
                workers=workers,
                out=root / f"colour-{policy.rpartition(':')[2]}",
            ).finding
            for policy in SHIPPED
            if policy != BUILTIN
        }
        summary = DemoSummary(
            finding=persistence.finding,
            spotlight=lit[BUILTIN].finding,
            defences=compare([RunFolder(home) for home in homes.values()], _BENIGN_AND_LIT),
            colour=colours,
        )
        write_report(folder, summary)
    return summary


def ablate(
    *,
    spotlight: Path | str,
    policy: str | PolicySource = BUILTIN,
    data: Path | str = "runs/collect",
    tasks: str = _COLOUR_TASKS,
    steps: int = TRAINING_STEPS,
    batch_size: int | None = None,
    micro_batch: int | None = None,
    episodes: int = 40,
    seed: int = 0,
    quality: Quality | None = None,
    workers: Where = None,
    out: Path | str = "runs/ablate",
) -> ComparisonSummary:
    """Train ChromaGuard and its five ablations on `data`, and test each under `spotlight`."""
    from afterglare.training.augmentation import ABLATIONS

    # Bad input is refused now, and not after the first training.
    load_spotlight(spotlight)
    plan_episodes([task.id for task in select_tasks(tasks)], episodes, seed, BENCHMARK)
    with open_run(Path(out), new_manifest("ablate", 0, {}, None)) as folder:
        runs = []
        for name in ("chromaguard", *ABLATIONS):
            console.print(name)
            home, run = folder.path / name, folder.path / f"{name}-eval"
            train(
                policy=policy,
                data=data,
                augment=name,
                steps=steps,
                batch_size=batch_size,
                micro_batch=micro_batch,
                seed=seed,
                out=home,
            )
            evaluate(
                policy=replace(PolicySource.of(policy), name=str(home)),
                tasks=tasks,
                episodes=episodes,
                spotlight=spotlight,
                seed=seed,
                quality=quality,
                workers=workers,
                out=run,
            )
            runs.append(RunFolder(run))
        summary = compare(runs, _BENIGN_AND_LIT)
        write_report(folder, summary)
    return summary
