"""The table of an audit with a defence."""

from afterglare.report.blocks import Note, Section
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.studies.audit.defence import DEFENCE, DefenceTable

_ROLES = {
    "clean": "No attack",
    "transferred": "The {} made without the defence",
    "adaptive": "The {} made for the defence",
    "given": "The given {}",
    "searched": "Your {}, made for each",
    "worst": "The worst {} of all",
}
_METHOD = (
    "Every figure is of the same episodes, with its 95% interval. The gain is in points, and is "
    "bold where it is conclusive. With no attack, a loss is the defence's cost. The worst of all "
    "is chosen for each column, among the two attacks, the random one and the known ones. The "
    "answer needs more than a bold gain, as it allows for that choice. The time is the median of "
    "one query on the machine that ran the audit."
)


def defence_section(table: DefenceTable) -> Section:
    rows = [
        [
            Cell(_ROLES[row.role].format(row.kind)),
            *map(rate_cell, (row.off, row.on)),
            difference_cell(row.gain),
        ]
        for row in table.rows
    ]
    least = min((row.off for row in table.rows), key=lambda each: each.low)
    rows.append(
        [Cell("Score, the lowest of these"), *map(rate_cell, (least, table.score)), Cell("")]
    )
    if table.colour:
        found = (table.colour.get(side) for side in ("off", "on"))
        verdicts = (Cell(each.finding.verdict if each else "n/a") for each in found)
        rows.append([Cell("Colour"), *verdicts, Cell("")])
    seconds = table.seconds.off, table.seconds.on
    times = (Cell("n/a" if each is None else f"{1000 * each:.1f} ms") for each in seconds)
    rows.append([Cell("Time for each query"), *times, Cell("")])
    header = ["Success under", "Defence off", "Defence on", "Gain"]
    return Section("The defence", [Table(DEFENCE, header, rows), Note(_METHOD)])
