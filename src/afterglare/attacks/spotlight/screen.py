"""Finds lights that move a policy's actions on stored frames. It knows only errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from afterglare.attacks.spotlight.log import Screened
from afterglare.perturbations.spotlight import Ranges
from afterglare.progress import progress_bar
from afterglare.seeds import derive_seed, stream
from afterglare.sim.light import Spotlight

_STAND_AXES = "x", "y", "height"
# `value` is kept at its highest, since it does just what `intensity` does.
_BEAM_AXES = "hue", "saturation", "intensity", "cutoff", "aim_x", "aim_y"
_OVERHEAD_STANDS, _SIDE_STANDS = 3, 16
# Points go this far past each end of a range and are pulled back, as harm peaks at the ends.
_OVERSHOOT = 0.2
# Powers that lean the first generation towards a saturated, strong and wide beam.
_LEAN = 0.5, 0.5, 0.7
# The share of the lights in each generation. The first is spread evenly over the ranges.
_GENERATIONS = 0.46, 0.18, 0.18, 0.18
# A quarter of the lights go on from the first quarter of the frames to the rest.
_CUT = 4
_PARENTS = 6
_STEP = 0.15
_NEAR_STANDS = 4
_UNLIKE = 0.2

# The action errors of a light on those of the frames.
Errors = Callable[[Spotlight, Sequence[int]], np.ndarray]


@dataclass(frozen=True)
class _Point:
    """`beam` runs from 0 to 1 along each of the `_BEAM_AXES`."""

    stand: int
    beam: np.ndarray


def stands_within(ranges: Ranges, seed: int) -> list[Spotlight]:
    """The white lamps whose shadows the frames store. A screened light hangs at one of them."""
    low, high = np.transpose([ranges[name] for name in _STAND_AXES])
    spread = _stretched(_sobol(3, _SIDE_STANDS, derive_seed("stands", seed)))
    overhead = [(0, 0, height) for height in np.linspace(low[2], high[2], _OVERHEAD_STANDS)]
    places = np.vstack([overhead, low + spread * (high - low)]).round(2).clip(low, high)
    widest = ranges["cutoff"][1]
    return list(dict.fromkeys(Spotlight(0, 0, 1, 1, z, widest, x, y) for x, y, z in places))


def screen(
    errors: Errors, frames: int, stands: list[Spotlight], ranges: Ranges, queries: int, seed: int
) -> list[Screened]:
    """In the order tried. `queries` bounds the frames that `errors` is asked about, in all."""
    rng = stream("screen", seed)
    rows = np.arange(frames)
    # Diagonally, so that the first frames come from every episode and from every part of one.
    is_first = (rows + rows // _CUT) % _CUT == 0
    first, rest = rows[is_first], rows[~is_first]
    groups = queries // (_CUT * len(first) + len(rest))
    sizes = _CUT * np.diff(np.rint(np.cumsum([0, *_GENERATIONS]) * groups)).astype(int)
    tried: dict[Spotlight, Screened] = {}
    points: dict[Spotlight, _Point] = {}
    with progress_bar("Screening lights", sizes.sum()) as advance:
        for size in filter(None, sizes.tolist()):
            if parents := [points[each] for each in best_unlike(list(tried.values()), _PARENTS)]:
                born = [_moved(parents[at % len(parents)], stands, rng) for at in range(size)]
            else:
                spread = _sobol(len(_BEAM_AXES), size, derive_seed("screen", seed))
                spread[:, 1:4] = _stretched(spread[:, 1:4] ** _LEAN)
                born = [_Point(int(rng.integers(len(stands))), beam) for beam in spread]
            opening = {}
            for point in born:
                if (light := _light(point, stands, ranges)) not in points:
                    points[light], opening[light] = point, errors(light, first.tolist())
                advance()
            best = sorted(opening, key=lambda light: -_score(opening[light]))[: size // _CUT]
            for light, found in opening.items():
                if light in best and len(rest):
                    found = np.concatenate([found, errors(light, rest.tolist())])
                tried[light] = Screened(light=light, error=_score(found), frames=len(found))
    return list(tried.values())


def best_unlike(screened: Sequence[Screened], count: int) -> list[Spotlight]:
    """The screen ranks poorly within a neighbourhood, so near twins come after all the others."""
    ranked = [each.light for each in sorted(screened, key=lambda e: (-e.frames, -e.error))]
    chosen: list[Spotlight] = []
    for light in ranked[: _CUT * count]:
        if all(np.abs(_look(light) - _look(other)).max() > _UNLIKE for other in chosen):
            chosen.append(light)
    return list(dict.fromkeys([*chosen, *ranked]))[:count]


def _score(errors: np.ndarray) -> float:
    """The root mean square. A policy mends many small errors, and not one wrong decision."""
    return float(np.sqrt(np.mean(errors**2)))


def _look(light: Spotlight) -> np.ndarray:
    """Numbers of which `_UNLIKE` is a difference that shows."""
    strength = np.log1p(light.intensity) / 4
    return np.array(
        [*light.rgb, strength, light.cutoff / 60, *light.position / 2, *light.direction]
    )


def _light(point: _Point, stands: list[Spotlight], ranges: Ranges) -> Spotlight:
    low, high = np.transpose([ranges[name] for name in _BEAM_AXES])
    values = (low + point.beam * (high - low)).round(3).clip(low, high)
    named = dict(zip(_BEAM_AXES, values, strict=True))
    return replace(stands[point.stand], value=ranges["value"][1], **named)


def _moved(parent: _Point, stands: list[Spotlight], rng: np.random.Generator) -> _Point:
    beam = parent.beam + rng.normal(0, _STEP, len(parent.beam))
    beam[0] = (parent.beam[0] + rng.normal(0, _STEP / 3)) % 1  # Hue is a circle.
    apart = [np.linalg.norm(each.position - stands[parent.stand].position) for each in stands]
    near = rng.choice(np.argsort(apart, kind="stable")[: 1 + _NEAR_STANDS])
    return _Point(int(near) if rng.random() < 0.5 else parent.stand, beam.clip(0, 1))


def _sobol(axes: int, count: int, seed: int) -> np.ndarray:
    return scipy.stats.qmc.Sobol(axes, seed=seed).random_base2((count - 1).bit_length())[:count]


def _stretched(points: np.ndarray) -> np.ndarray:
    return (points * (1 + 2 * _OVERSHOOT) - _OVERSHOOT).clip(0, 1)
