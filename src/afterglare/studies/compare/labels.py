"""Which runs share a row of a comparison, and what that row is called."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from afterglare.errors import InputError
from afterglare.storage import without_home
from afterglare.studies.compare.reading import Reading


def rows_of(readings: Sequence[Reading], labels: Mapping[str, str]) -> dict[str, list[Reading]]:
    """By label, in the order given. `labels` has a pattern of paths for each of the user's."""
    groups: dict[tuple[bool, str], list[Reading]] = {}
    for each in _told_apart(readings):
        fitting = [label for label, pattern in labels.items() if _fits(each.path, pattern)]
        if len(fitting) > 1:
            raise InputError(
                f"{each.path} fits the labels {' and '.join(fitting)}. Narrow one pattern."
            )
        groups.setdefault((bool(fitting), [*fitting, each.identity][0]), []).append(each)
    if unused := [label for label in labels if (True, label) not in groups]:
        raise InputError(
            f"No run fits --label {unused[0]}={labels[unused[0]]}. Give a run's path, or a pattern "
            "such as 'runs/jpeg-*'."
        )
    candidates = [
        [key] if is_given else _names(runs[0]) for (is_given, key), runs in groups.items()
    ]
    depths = [0] * len(groups)
    while True:
        names = [each[depth] for each, depth in zip(candidates, depths, strict=True)]
        counts = Counter(names)
        deeper = [
            depth + (counts[name] > 1 and depth + 1 < len(each))
            for name, each, depth in zip(names, candidates, depths, strict=True)
        ]
        if deeper == depths:
            return dict(zip(names, groups.values(), strict=True))
        depths = deeper


def _told_apart(readings: Sequence[Reading]) -> Iterator[Reading]:
    """Runs that end one episode differently are not of one policy, whatever their fingerprints."""
    known: dict[tuple, bool] = {}
    for each in readings:
        outcomes = {
            (figure.column, figure.draw, name, start): trial.success
            for figure in each.figures
            for name, trials in figure.branches.items()
            for start, trial in trials.items()
            if trial.success is not None
        }
        if all(known.get(key, success) == success for key, success in outcomes.items()):
            known |= outcomes
            yield each
        else:
            figures = [replace(one, draw=f"{one.draw} {each.path}") for one in each.figures]
            yield replace(each, identity=f"{each.identity} {each.path}", figures=figures)


def _fits(path: Path, pattern: str) -> bool:
    """A `*` stays within one name, or an audit's pattern would take in its undefended one."""
    wanted, found = Path(pattern).expanduser().resolve(), path.resolve()
    return found == wanted or found.match(str(wanted))


def _names(reading: Reading) -> list[str]:
    """From the shortest up: its policy and defence, and then with more and more of its path."""
    is_path = re.fullmatch(r"[\w.~@/ -]+", reading.policy)
    name = (is_path and Path(reading.policy).name) or reading.policy
    name += f"+{reading.defence}" if reading.defence else ""
    parts = Path(without_home(str(reading.path.resolve()))).parts
    return [name, *(f"{name} ({Path(*parts[-depth:])})" for depth in range(1, len(parts) + 1))]
