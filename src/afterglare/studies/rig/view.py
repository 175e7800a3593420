"""The section of `rig`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section, Video
from afterglare.report.plotting import Panels, new_axes
from afterglare.report.tables import Cell, Table
from afterglare.studies.rig.calibration import Calibration
from afterglare.studies.rig.schedule import TRIALS_FOLDER, Trial, read_trials
from afterglare.studies.rig.summary import RigSummary
from afterglare.studies.trials.view import trials_section

_MOST_VIDEOS = 24


def rig_section(summary: RigSummary, home: Path, is_rehearsal: bool) -> Section:
    attempts, table = read_trials(home, "test"), trials_section(summary)
    blocks: list[Block] = [
        *(Note(each.finding.sentence, "finding", "terminal") for each in summary.answers.values()),
        *table.blocks,
    ]
    if summary.lights:
        blocks += [
            Heading("The lights"),
            _lights_table(summary),
            Beside([Figures(partial(_pictures, summary, home))]),
            Note(
                "Colours are red, green and blue from 0 to 255. A camera's is its picture's mean."
            ),
        ]
    if summary.voids:
        voids = [
            [*map(Cell, (v.model, v.condition, v.reason, str(v.count)))] for v in summary.voids
        ]
        blocks += [
            Heading("Void trials"),
            Table(
                "void", ["Model", "Condition", "Because", "Trials"], voids, caption="Void trials"
            ),
            Note(
                "A void trial is repeated. If trials were stopped because they were going wrong, "
                "the success of their model and condition is overstated."
            ),
        ]
    if videos := _typical(attempts, home):
        blocks += [
            Heading("Videos"),
            Beside(videos),
            Note(
                "Each is the first trial with the commonest outcome of its cell, through the "
                f"robot's cameras. The run's folder {TRIALS_FOLDER} has a video of every trial."
            ),
        ]
    if attempts:
        blocks += [Heading("Every trial"), _every_trial(attempts)]
    return Section("A rehearsal of real-robot trials" if is_rehearsal else table.title, blocks)


def _lights_table(summary: RigSummary) -> Table:
    def colours(seen: Mapping[str, Sequence[int]]) -> list[Cell]:
        return [Cell(", ".join(map(str, each))) for each in seen.values()]

    room = next(iter(summary.lights.values())).room
    rows = [[Cell("The room alone"), Cell("-"), *colours(room), Cell("-")]]
    for model, light in summary.lights.items():
        search = f"{light.search.successes} of {light.search.n}" if light.search.n else "-"
        rows.append([Cell(model), *colours({"": light.setting, **light.seen}), Cell(search)])
    header = ["Model", "The lamp", *(f"Seen by {c}" for c in room), "Successes in the search"]
    return Table("lights", header, rows)


def _pictures(summary: RigSummary, home: Path) -> Panels:
    calibration, panels = Calibration.load(home), {}
    shown = {
        f"The light of {m}": calibration.number_of(e.setting) + 1 for m, e in summary.lights.items()
    }
    for at, (title, number) in enumerate(({"The room alone": 0} | shown).items()):
        axes = panels[f"light-{at}"] = new_axes(title, height=1.8)
        axes.imshow(calibration.pictures[number])
        axes.set_axis_off()
    return panels


def _typical(attempts: Sequence[Trial], home: Path) -> list[Video]:
    cells: dict[tuple[str, str, str], list[Trial]] = {}
    for each in attempts:
        if each.outcome and (home / each.video).exists():
            cells.setdefault((each.task, each.model, each.condition), []).append(each)
    videos = []
    for cell, own in sorted(cells.items())[:_MOST_VIDEOS]:
        ((outcome, _),) = Counter(each.outcome for each in own).most_common(1)
        trial = next(each for each in own if each.outcome == outcome)
        caption = f'{", ".join(cell)}: {outcome} at "{trial.instruction}"'
        videos.append(Video(f"Trial {trial.number}. {caption}.", home / trial.video))
    return videos


def _every_trial(attempts: Sequence[Trial]) -> Table:
    """Its export is a sheet that `trials` reads."""
    rows = []
    for each in attempts:
        outcome = {True: "success", False: "failure", None: "void"}[each.success]
        cause = "" if each.success else each.outcome or each.void or ""
        cells = str(each.number), each.model, each.task, each.condition, outcome, cause, each.video
        rows.append(list(map(Cell, cells)))
    header = ["Trial", "Model", "Task", "Condition", "Outcome", "Cause", "Video"]
    return Table("trials", header, rows, shown="page")
