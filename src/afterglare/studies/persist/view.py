"""The section of `persist`."""

from functools import partial

from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.runs.folder import RunFolder
from afterglare.studies.harm import attack_kind, listed
from afterglare.studies.persist import tables
from afterglare.studies.persist.episodes import ARM_BACK, CLEAN_MEMORY, MORE_TIME
from afterglare.studies.persist.figures import persistence_figures
from afterglare.studies.persist.lasting import Lasting
from afterglare.studies.persist.summary import PersistenceSummary
from afterglare.studies.success_view import duration_label, labels_under, success_blocks, task_table
from afterglare.world import GRIPPER

_PAPERS_METHOD = (
    "This is Table I and Figure 2 of “Beyond Patch Removal: Persistent Adversarial Effects in "
    "Vision-Language-Action Policies”, with that paper's bootstrap intervals. The attack, which it "
    "calls adversarial, and each control are applied up to the same boundary. Then every branch "
    "runs unperturbed, with the same steps left. The table keeps only episodes that succeed clean "
    "and in which the attack has an onset, which makes any attack look more lasting than it is. "
    "Its action controls spread their error over all the numbers of an action."
)
_MECHANICS = (
    "Steps in contact: the mean share of a path's steps in which the robot touches something that "
    "is no part of its goal. Coherence: the mean cosine between consecutive action deviations "
    "before removal. The last columns say how the failures ended."
)
_RESCUES = {
    MORE_TIME: "It is given the task's whole step limit from the removal.",
    ARM_BACK: "The arm is put back to the clean branch's pose, while the objects stay.",
    CLEAN_MEMORY: "The scene stays, and the policy gets the memory that it would have of the same "
    "path with no attack. What that rescues was damage to its memory, and not to the scene.",
}


def persistence_section(
    summary: PersistenceSummary, folder: RunFolder, onset: int | None, removal: int | None
) -> Section:
    """`onset` and `removal` are the boundaries that the user forced."""
    kind, lasting = attack_kind(folder.manifest.settings), summary.lasting
    headline = duration_label(summary.headline.duration)
    labels = tables.BRANCH_LABELS.and_(labels_under(kind))
    blocks: list[Block] = []
    if summary.reaction and summary.finding.verdict != "uninformative":
        blocks.append(Note(summary.reaction.sentence("removing the attack"), "finding", "both"))
    blocks += [
        Heading(f"With the {kind} never removed"),
        *success_blocks(summary.continuous, labels),
    ]
    by_task: list[Block] = [
        Heading(f"Success with the {kind} never removed"),
        task_table(summary.continuous, folder, labels),
    ]
    if lasting:
        blocks += [
            Heading(f"With the {kind} removed"),
            Beside([tables.lasting_table(lasting, labels), tables.block_table(lasting)]),
            _removal_note(lasting, removal),
        ]
        by_task += [
            Heading(f"Success with the {kind} removed"),
            tables.lasting_task_table(lasting, labels),
        ]
    checks = f"Replay checks: {summary.replays_passed} passed, {summary.replays_failed} failed."
    if any(row.n for row in summary.recovery):
        blocks += [
            Heading("The paper's table: recovery after removal"),
            Note(_PAPERS_METHOD),
            Beside([Figures(partial(persistence_figures, summary))]),
            Beside([tables.recovery_table(summary), tables.excess_table(summary)]),
        ]
    blocks += [
        Heading("Which episodes count in the paper's table"),
        tables.left_out_table(summary),
        _onset_note(summary, folder, onset),
        Note(checks, shown="both"),
    ]
    if summary.headline.n:
        blocks += [
            Heading(f"What happens in the branches at {headline}"),
            tables.mechanics_table(summary),
            Note(_MECHANICS),
        ]
    if summary.tells_tasks_apart:
        by_task += [Heading(f"The paper's excess at {headline}"), tables.task_excess_table(summary)]
    if summary.headline.n and summary.rescued:
        ways = " ".join(_RESCUES[name] for name in summary.rescued)
        blocks += [
            Heading(f"Why recoveries fail at {headline}"),
            tables.rescue_table(summary),
            Note(f"Each failed recovery runs again in each of these ways. {ways}"),
        ]
    return Section(f"Persistence of the {kind}", blocks, by_task, labels)


def _removal_note(lasting: Lasting, removal: int | None) -> Note:
    until = (
        "the moment when the clean run has grasped, or for a third of the step limit if that "
        "comes first"
    )
    motions = listed([f"in {name}" for name in lasting.shares if name != GRIPPER] or ["in nothing"])
    flips = (GRIPPER in lasting.shares) * (
        f", and reverse the gripper when it does, which is in {lasting.flipped:.1%} of those steps"
    )
    return Note(
        "The answer rests on this table, in which every episode counts. Each branch is perturbed "
        f"up to {f'boundary {removal}' if removal else until}, and then runs unperturbed. The two "
        f"action controls have the attack's size of error {motions}{flips}. The steady push points "
        "along the attack's mean error, and the changing errors take a new direction at each "
        "boundary."
    )


def _onset_note(summary: PersistenceSummary, folder: RunFolder, forced: int | None) -> Note:
    if forced is not None:
        return Note(f"The onset t* was forced to boundary {forced}.")
    if summary.threshold is None:
        return Note("The threshold of the onset has not been set yet.")
    kind = attack_kind(folder.manifest.settings)
    control = (
        "a faint white light" if kind == "spotlight" and summary.lasting else f"a random {kind}"
    )
    words = (
        "The onset t* is the first of two boundaries in a row whose action deviation is above "
        f"{summary.threshold:.4f}, the 95th percentile under {control}."
    )
    if (step := summary.median_onset_step) is not None:
        words += f" Its median is step {step:g} ({step / folder.world.robot.rate:g} s)."
    return Note(words)
