"""What the views of all studies of a policy share."""

from dataclasses import replace
from functools import partial

from afterglare.perturbations.known import KNOWN
from afterglare.report.blocks import Beside, Block, Figures, Labels, Note, Page, Section
from afterglare.report.plotting import OTHER_STYLE, STYLES, Panels, in_points, new_axes
from afterglare.report.summary import Summary
from afterglare.report.tables import Cell, Shown, Table, difference_cell, rate_cell, share_cell
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM
from afterglare.studies.harm import OWN_ATTACK, TRANSFER, attack_kind
from afterglare.studies.success import HUE_ROTATED, SuccessTable
from afterglare.world import LIBERO, suite_of

LABELS = Labels(
    {name: words.removeprefix("the ").capitalize() for name, words in KNOWN.items()}
).and_({TRANSFER: "Transferred", OWN_ATTACK: "Your attack", HUE_ROTATED: "Hues turned"})

_MOST_BARS = 20


def labels_under(kind: str | None) -> Labels:
    """The names of the conditions in a run of that kind of attack."""
    attacked = {ADVERSARIAL: f"The {kind}", RANDOM: f"A random {kind}"} if kind else {}
    return LABELS.and_({CLEAN: "No attack", **attacked})


def introduction(folder: RunFolder) -> str:
    settings, world = folder.manifest.settings, folder.world
    robot = "a simulated robot arm in LIBERO" if world.name == LIBERO else "a simulated robot"
    example = world.tasks[settings["tasks"][0]].instruction
    return (
        f"This report tests “{settings['policy']['name']}”, a policy: a model that turns camera "
        f"pictures and an instruction into a robot's motions. It steered {robot} through tasks "
        f"such as “{example}”. Each attempt at a task is called an episode."
    )


def subtitle(folder: RunFolder) -> list[str]:
    view = folder.manifest.setup.view
    adapting = ", with auto-exposure" * view.auto_exposure
    return [_suites(folder), f"{view.quality} pictures at {view.size} px{adapting}"]


def of_its_policy(page: Page) -> Page:
    title = f"{page.title}: {page.folder.manifest.settings['policy']['name']}"
    return replace(
        page, title=title, subtitle=subtitle(page.folder), introduction=introduction(page.folder)
    )


def about(folder: RunFolder, summary: Summary) -> Note:
    manifest = folder.manifest
    words = [f"These figures are from {summary.finished} episodes on {_suites(folder)}."]
    words += [
        f"The {camera} patch is {patch['width']} \N{MULTIPLICATION SIGN} {patch['height']} px "
        f"({patch['share']:.1%} of the image){', at a fixed place' * ('place' in patch)}."
        for camera, patch in manifest.settings.get("patch", {}).items()
    ]
    if light := manifest.settings.get("spotlight"):
        listed = ", ".join(f"{name} {value:.3g}" for name, value in light.items())
        words.append(
            f"The light has {listed}. The random light is the same lamp in a random colour."
        )
    attack = manifest.settings.get("attack", {})
    is_our_sticker = attack.get("kind") == "sticker" and not attack.get("code")
    if is_our_sticker and (side := attack["settings"].get("side_cm")):
        words.append(
            f"The sticker is {side:g} cm wide. The random sticker has random printable colours."
        )
    if manifest.is_sequential:
        words.append(
            "The results so far decided when to stop. Every interval is widened, and every p is "
            "raised, to allow for that."
        )
    return Note(" ".join(words))


def success_section(title: str, success: SuccessTable, folder: RunFolder) -> Section:
    labels = labels_under(attack_kind(folder.manifest.settings))
    blocks = [task_table(success, None, labels), *success_blocks(success, labels)]
    return Section(title, blocks, [task_table(success, folder, labels)], labels)


def success_blocks(
    success: SuccessTable, labels: Labels = LABELS, differences: Shown = "both"
) -> list[Block]:
    compared = [
        [
            Cell(
                labels[row.second] + f", beyond {labels[row.first].lower()}" * (row.first != CLEAN)
            ),
            difference_cell(row.difference),
            Cell(f"{row.difference.only_first} / {row.difference.only_second}"),
            Cell(f"{row.difference.p_value:.2g}"),
        ]
        for row in success.comparisons
    ]
    header = ["Success lost to", "Points", "Episodes broken / mended", "p"]
    figure = Figures(partial(_success_figure, success, labels))
    wrong = [[Cell(s), *map(share_cell, each.values())] for s, each in success.wrong_colour.items()]
    methods = "Each rate has its 95% interval, by Wilson's method." + bool(compared) * (
        " Each loss compares the same episodes, and has Tango's interval. It is bold where it is "
        "conclusive by McNemar's exact test. An answer needs stronger evidence than that, as it "
        "allows for the number of attacks that were tried."
    )
    return [
        Beside([figure, Table("differences", header, compared, differences)]),
        Table(
            "wrong-colour", ["Wrong-colour failures", *(labels[n] for n in success.rates)], wrong
        ),
        Note(methods),
    ]


def harm_table(summary: Summary, folder: RunFolder, labels: Labels) -> Table:
    """The harm is that of the attack that the summary's first answer is about."""
    attack = labels[next(iter(summary.answers.values())).shows[-1]]
    rows = [
        [
            Cell(folder.world.tasks[each.task].instruction, each.task),
            *(Cell(f"{rate.successes} of {rate.n}") for rate in (each.clean, each.attacked)),
            Cell(str(each.broken), film=each.example.name if each.example else ""),
        ]
        for each in summary.hurt
    ]
    header = ["Task", labels[CLEAN], attack, "Broken"]
    return Table("most-hurt", header, rows, "page")


def task_table(success: SuccessTable, folder: RunFolder | None, labels: Labels = LABELS) -> Table:
    """For the page, with the instructions in `folder`. For the terminal, without."""
    suites = success.per_suite if len(success.per_suite) > 1 else {}
    groups = success.per_task | suites | {"All tasks": success.rates}
    said = {key: task.instruction for key, task in folder.world.tasks.items()} if folder else {}
    rows = [
        [Cell(name, said.get(name, "")), *map(rate_cell, rates.values()), Cell(str(rates[CLEAN].n))]
        for name, rates in groups.items()
    ]
    header = ["Task", *(labels[name] for name in success.rates), "n"]
    return Table("by-task", header, rows, "page" if folder else "terminal")


def duration_label(k: int) -> str:
    return f"t*+{k}" if k else "t*"


def _suites(folder: RunFolder) -> str:
    tasks = folder.manifest.setup.tasks
    suites = ", ".join(dict.fromkeys(map(suite_of, tasks)))
    return f"{len(tasks)} task{'s' * (len(tasks) > 1)} of {suites}"


def _success_figure(success: SuccessTable, labels: Labels) -> Panels:
    """A bar for each condition; with only one, for each task or, of many tasks, each suite."""
    bars = {labels[name]: (name, rate) for name, rate in success.rates.items()}
    if len(bars) == 1:
        groups = success.per_task if len(success.per_task) <= _MOST_BARS else success.per_suite
        bars = {group: (CLEAN, rates[CLEAN]) for group, rates in groups.items()}
    if len(bars) < 2 or not success.rates[CLEAN].n:
        return {}
    axes = new_axes("Success (%)", height=0.8 + max(1.0, 0.22 * len(bars)))
    values, errors = in_points([rate for _, rate in bars.values()])
    colours = [STYLES.get(name, OTHER_STYLE)[0] for name, _ in bars.values()]
    axes.barh(list(bars), values, 0.6, xerr=errors, color=colours, alpha=0.75, capsize=2)
    axes.set_xlim(0, 102)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    return {"success": axes}
