"""`ablate`: ChromaGuard and its ablations, trained and tested under one report."""

from dataclasses import replace
from pathlib import Path

from afterglare.api.commands import command_line
from afterglare.api.studies import evaluate
from afterglare.api.training import TRAINING_STEPS, train
from afterglare.perturbations.spotlight import load_spotlight
from afterglare.policies.loading import BUILTIN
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
from afterglare.studies.summary import ADVERSARIAL, CLEAN


def ablate(
    *,
    spotlight: Path | str,
    policy: str | PolicySource = BUILTIN,
    data: Path | str = "runs/collect",
    tasks: str = "colour_dependent",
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
    command = command_line("ablate", ablate, locals())
    from afterglare.training.augmentation import ABLATIONS

    # Bad input is refused now, and not after the first training.
    load_spotlight(spotlight)
    plan_episodes([task.id for task in select_tasks(tasks)], episodes, seed, BENCHMARK)
    manifest = new_manifest("ablate", 0, {}, None)

    def keep_command(stored: RunFolder) -> None:
        """Until the runs inside have taken the new settings, the old table keeps its own."""
        manifest.command = stored.manifest.command

    with open_run(Path(out), manifest, keep_command) as folder:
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
        summary = compare(runs, only=(CLEAN, ADVERSARIAL))
        folder.manifest.command = command
        folder.save_manifest()
        write_report(folder, summary)
    return summary
