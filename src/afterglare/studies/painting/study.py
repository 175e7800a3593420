"""The options that `patch` and `sticker` share, and the order of their work."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from PIL import Image
from pydantic import BeforeValidator

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.ensemble import ENSEMBLE, members, run_ensemble
from afterglare.attacks.patch.log import LOG_FILE, QUERIES_A_ROUND, PatchLog
from afterglare.attacks.patch.painter import (
    ANYWHERE,
    LOSSES,
    QUERY,
    SEARCHED,
    Painted,
    Painter,
    Start,
)
from afterglare.commands import between
from afterglare.errors import InputError
from afterglare.perturbations.composing import identity_hash
from afterglare.perturbations.files import copied
from afterglare.plugins import without_secrets
from afterglare.report.blocks import Page, Section
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import MOST_EPISODES, Plan
from afterglare.runs.records import ADVERSARIAL
from afterglare.storage import replacing, write_text
from afterglare.studies.estimate import Work
from afterglare.studies.options import FREE, MOST_STEPS, Count, MethodArgs, MicroBatch, Steps
from afterglare.studies.painting.summary import PREVIEW_FILE, PaintSummary, curve_results, summarise
from afterglare.studies.painting.view import Scale, paint_section
from afterglare.studies.running import PlanCommand, Run, Twins
from afterglare.studies.study import Study
from afterglare.studies.success import Evaluation
from afterglare.studies.success_view import of_its_policy

ENSEMBLE_BUDGETS = "steps", "patience", "queries", "race_episodes"

# The smaller attacks of the curve, as divisors of the area. Each gets half the budget.
_DIVISORS = 8, 4, 2
# What a race costs, in multiples of a finalist's episodes.
_RACE_COST = 4


def _place(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if (word := given.strip().lower()) in (ANYWHERE, SEARCHED):
        return word
    with suppress(ValueError):
        first, second = map(float, re.split(r"[,;\s]+", word.strip("()[] ")))
        return first, second
    raise ValueError(f"takes {SEARCHED}, {ANYWHERE}, or two numbers such as 0.5,0.1, not {given!r}")


Place = Annotated[str | tuple[float, float] | None, BeforeValidator(_place)]


class Paint(Study[PaintSummary], PlanCommand[PaintSummary]):
    revisits_tasks = True
    scale: ClassVar[Scale]

    method: str
    method_args: MethodArgs = {}  # noqa: RUF012
    place: Place = None
    steps: Annotated[Steps, FREE] = Painter.steps
    """The most gradient steps to take, in all its starts together."""
    patience: Annotated[int, between(0, MOST_STEPS)] = Painter.patience
    """How many steps with no gain on held-out frames end a start. With 0, no frame is held out, and
    the last step's pixels are kept, as in the published attacks."""
    restarts: Annotated[int, between(0, 1000)] = Painter.restarts
    """How often to start again from fresh noise, while steps are left."""
    batch_size: Annotated[int, between(1, 1024)] = Painter.batch_size
    """How many frames each step takes."""
    micro_batch: MicroBatch = None
    queries: Annotated[int, between(QUERIES_A_ROUND, 100_000_000), FREE] = Painter.queries
    """For query: how often the search may ask the policy about a stored frame."""
    start_from: Start = Painter.start_from
    """For query: whether it also tries squares that were made on a public image encoder."""
    race_episodes: Annotated[Count, FREE] = 24
    """For ensemble: how many episodes, over all tasks, decide between the best attempts."""
    curve_episodes: Annotated[int, between(0, MOST_EPISODES), FREE] = 0
    """Also make three smaller ones, and test every size in so many episodes of each task."""
    twins: Twins = None

    @property
    @abstractmethod
    def painter(self) -> Painter: ...

    @abstractmethod
    def save(self, attack: Any, home: Path) -> None: ...

    def prepare(self, plan: Plan) -> tuple[dict[str, Any], Any]:
        """Its own settings, and any frames that do not come from the policy's episodes."""
        return {"episodes": self.episodes}, None

    def execute(self) -> PaintSummary:
        if self.method not in (QUERY, ENSEMBLE):
            if not LOSSES.address(self.method):
                names = ", ".join([*LOSSES.installed, QUERY, ENSEMBLE])
                raise InputError(f"Unknown method {self.method!r}. Give {names}, or module:Loss.")
            LOSSES.find(self.method)  # Refuses a slip before a large model loads.
        plan = self.plan()
        plan.episodes(self.curve_episodes)  # Refuses a bad count now, and not after the search.
        painters, (settings, frames) = self._painters(plan), self.prepare(plan)
        settings |= without_secrets(self.painter.method_args) | {"place": self.painter.place}
        settings |= {"code": code} if (code := LOSSES.code(self.method)) else {}
        losses = [each.loss(plan) for each in painters.values() if each.method != QUERY]
        if any(each.ascent == "scheduled" for each in losses):
            settings["steps"] = (
                self.steps
            )  # Its schedule depends on them, so it cannot be extended.
        with self.start(plan, settings) as run:
            ground, manifest = ProvingGround(plan, run.folder, run.pool), run.folder.manifest
            frames = self.painter.frames(ground) if frames is None else frames
            run.pool.rest()
            versions = manifest.environment | {"afterglare": manifest.afterglare}
            made = manifest.settings | {"versions": versions}
            if self.method == ENSEMBLE:
                made[ENSEMBLE] = [getattr(self, name) for name in ENSEMBLE_BUDGETS]
                ranked, flags = run_ensemble(ground, painters, frames, self.race_episodes, made)
            else:
                label = self.painter.kind.capitalize()
                ranked = [self.painter.paint(plan, frames, self.seed, self.home, label, made)]
                flags = ranked[0].attempt.flags
            log = PatchLog(attempts=[each.attempt for each in ranked], flags=flags)
            attack = self._keep(ranked[0].attack, flags)
            self._preview(plan, frames, attack)
            if self.curve_episodes:
                own = next(each for each in ranked if each.attempt.method in painters)
                sizes = self._sizes(run, painters[own.attempt.method], own, frames, made)
                self._run_curve(run, log, sizes | {ADVERSARIAL: (self.painter.size, attack)})
            write_text(self.home / LOG_FILE, log.model_dump_json() + "\n")
            summary = self.conclude(run.folder)
            summary._attack = self._keep(attack, summary.flags)
            write_report(self.page(summary, run.folder))
            curve_results(run.folder, log).raise_errors()
        return summary

    def work(self, plan: Plan) -> Work:
        painters = self._painters(plan).values()
        climbers = [each for each in painters if each.method != QUERY]
        count = len(plan.tasks) * (self.episodes + self.curve_episodes)
        raced = _RACE_COST * self.race_episodes * (self.method == ENSEMBLE)
        runs = count + raced + len(plan.tasks) * self.curve_episodes * (1 + len(_DIVISORS))
        if (self.home / LOG_FILE).exists():
            return Work(count, count)
        curve = len(_DIVISORS) / 2 * bool(self.curve_episodes)
        steps = sum(each.steps for each in climbers) + curve * self.steps * bool(climbers)
        queries = self.queries * (len(painters) - len(climbers) + curve * (not climbers))
        return Work(count + raced, runs, 0, int(steps), next(iter(climbers), None), int(queries))

    def summarise(self, folder: RunFolder) -> PaintSummary:
        return summarise(folder)

    def view(self, summary: PaintSummary, folder: RunFolder) -> Section:
        return paint_section(summary, folder, self.scale)

    def page(self, summary: PaintSummary, folder: RunFolder) -> Page:
        return of_its_policy(super().page(summary, folder))

    def returned(self, result: PaintSummary) -> Any:
        return result._attack

    def as_json(self, result: PaintSummary) -> Any:
        return {"folder": str(self.home), **result.model_dump(mode="json")}

    def _shared_options(self) -> dict[str, Any]:
        own = "method", "episodes", "steps", "patience", "restarts", "batch_size", "micro_batch"
        given = {name: getattr(self, name) for name in (*own, "queries", "start_from")}
        return given | {"method_args": self.method_args}

    def _painters(self, plan: Plan) -> dict[str, Painter]:
        painters = {self.method: self.painter}
        if self.method == ENSEMBLE:
            if self.place is not None or self.method_args:
                raise InputError(
                    f"--method {ENSEMBLE} sets up each of its methods itself. Leave out --place "
                    "and --method-arg."
                )
            replace(self.painter, method=QUERY).check(plan)
            painters = members(plan, self.painter)
        for each in painters.values():
            each.check(plan)
        return painters

    def _keep(self, attack: Any, flags: list[str]) -> Any:
        """The flags go with its file, so that they reach every later answer about it."""
        kept = replace(attack, provenance={**attack.provenance, "flags": flags}, stored_as=None)
        self.save(kept, self.home)
        return kept

    def _preview(self, plan: Plan, frames: Any, attack: Any) -> None:
        from afterglare.policies.hardware import seeded
        from afterglare.policies.tensors import image_array

        with seeded(self.seed):
            shown = (
                replace(self.painter, method=QUERY).canvas(plan, frames).show_attack([0], attack)
            )
        with replacing(self.home / PREVIEW_FILE) as scratch:
            Image.fromarray(np.hstack([image_array(e)[0] for e in shown.values()])).save(scratch)

    def _sizes(
        self, run: Run, painter: Painter, best: Painted, frames: Any, made: Mapping[str, Any]
    ) -> dict[str, tuple[float, Any]]:
        """By condition, each smaller size and its attack. They lie where the `best` one does."""
        budget = max(painter.steps // 2, 1), max(painter.queries // 2, QUERIES_A_ROUND)
        painter = replace(
            painter, steps=budget[0], queries=budget[1], place=best.places, restarts=0
        )
        run.pool.rest()
        sizes = {}
        for divisor in _DIVISORS:
            try:
                (smaller := painter.with_area(1 / divisor)).check(run.plan)
            except InputError:  # It would be under a pixel.
                continue
            name = f"{smaller.size:g}"
            # By the place and the method too, which a longer search may change.
            key = identity_hash({"method": smaller.method, "places": dict(best.places)})
            home, label = self.home / "sizes" / name, f"Size {name}"
            attack = smaller.paint(run.plan, frames, self.seed, home / key, label, made).attack
            self.save(attack, home)
            sizes[f"area_by_{divisor}"] = smaller.size, attack
        return sizes

    def _run_curve(self, run: Run, log: PatchLog, sizes: Mapping[str, tuple[float, Any]]) -> None:
        attacks = {
            name: copied(attack, self.home, "." if name == ADVERSARIAL else f"sizes/{size:g}")
            for name, (size, attack) in sizes.items()
        }
        identities = {name: each.identify(run.plan.view) for name, each in attacks.items()}
        log.sizes = {name: size for name, (size, _) in sizes.items()}
        log.curve_episodes = self.curve_episodes
        log.curve_stage = f"curve-{identity_hash(identities)}"
        planned = run.plan.episodes(self.curve_episodes, stage=log.curve_stage)
        run.fill(planned, Evaluation(run.plan, known=attacks), "Sizes")
