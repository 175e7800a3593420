"""The options and the view of `colour`."""

from typing import Annotated, Any

from pydantic import AfterValidator

from afterglare.commands import between
from afterglare.report.blocks import Block, Heading, Note, Section
from afterglare.report.tables import Cell, Table, share_cell
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import gather
from afterglare.studies.colour.summary import ColourSummary, Margins, diagnosis, summarise
from afterglare.studies.estimate import FILMED_RUNS, Work
from afterglare.studies.harm import Tested
from afterglare.studies.options import FREE, AttackOptions
from afterglare.studies.running import EpisodeStudy, Twins
from afterglare.studies.success_view import success_section


def _turns_the_hues(degrees: float) -> float:
    if not 1 <= abs(degrees) <= 359:
        raise ValueError(f"must be from 1 to 359 in size, not {degrees}")
    return degrees


class Colour(EpisodeStudy[ColourSummary], AttackOptions[ColourSummary]):
    """Tell whether the policy uses colour, from RGB, grayscale and hue-rotated runs."""

    example = "colour --policy builtin:naive --tasks colour_dependent"

    only_asks = True

    hue_shift: Annotated[float, AfterValidator(_turns_the_hues)] = 120
    """How many degrees the hues are turned by."""
    margin: Annotated[float, between(0, 0.5), FREE] = 0.1
    """A change in success, as a share of episodes, that is too small to count."""
    choice_margin: Annotated[float, between(0, 0.5), FREE] = 0.2
    """How near to a half the share of right choices must be to count as chance."""
    twins: Twins = None

    def execute(self) -> ColourSummary:
        plan = self.plan()
        planned = plan.episodes(self.episodes)
        with self.start(plan, attacks=self.attacks(plan.spec)) as run:
            run.fill(planned, diagnosis(plan, self.hue_shift, run.attack), "Episodes")
            return self.end(run)

    def plan(self, **more: Any) -> Plan:
        return super().plan(colour_tasks=True, **more)

    def work(self, plan: Plan) -> Work:
        count = self.episodes * len(plan.tasks)
        is_attacked = bool(self.patch or self.spotlight or self.attack)
        return Work(count, (3 + 2 * is_attacked) * count + FILMED_RUNS)

    def summarise(self, folder: RunFolder) -> ColourSummary:
        margins = Margins(drop=self.margin, choice=self.choice_margin)
        return summarise(gather(folder), margins, Tested.of(folder.manifest))

    def view(self, summary: ColourSummary, folder: RunFolder) -> Section:
        blocks: list[Block] = []
        success = success_section("Colour", summary.success, folder)
        if len(summary.by_suite) > 1:
            blocks.append(Heading("By suite"))
            for suite, found in summary.by_suite.items():
                blocks.append(Note(f"{suite}. {found.sentence}", "plain"))
                blocks.append(Note(f"On {suite}: {found.verdict}.", shown="terminal"))
        if summary.right_choices:
            header = [
                "Right ball grasped first",
                *(success.labels[n] for n in summary.success.rates),
            ]
            rows = [
                [Cell(s), *map(share_cell, r.values())] for s, r in summary.right_choices.items()
            ]
            blocks += [
                Heading("Which ball it takes"),
                Table("choices", header, rows),
                Note(
                    "Of the episodes in which it grasps a ball. Chance is 50%. These decide the "
                    "verdict, since a drop in success may be only unfamiliar input."
                ),
            ]
        turned = Note(
            f"With no attack, the pictures are in colour. Hues are turned by {self.hue_shift:g}°."
        )
        blocks += [Heading("Success"), *success.blocks, turned]
        return Section(success.title, blocks, success.by_task, success.labels)
