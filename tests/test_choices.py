"""`collect --choices`: one picture, with the first moves towards either ball."""

import numpy as np
import pytest

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.tensors import image_array
from afterglare.training.datasets.opening import open_data
from afterglare.training.relighting import Relighting

TASKS, LAYOUTS = "colour_dependent:1,colour_invariant:0", 3


@pytest.fixture
def both(tmp_path, libero_here):
    options = {"tasks": TASKS, "episodes": 1, "layers": True}
    api.collect(**options, out=tmp_path / "plain")
    api.collect(**options, choices=LAYOUTS, out=tmp_path / "choices")
    return tmp_path / "plain", tmp_path / "choices"


def column_of(image, colour):
    """Where the pixels of a ball are. Across the front camera's picture runs the world's y."""
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    is_ball = red > 3 * green + 20 if colour == "red" else blue > 3 * red + 20
    return np.nonzero(is_ball)[1].mean()


@pytest.mark.slow
def test_choices_add_pairs_of_frames_that_head_for_the_ball_that_is_named(both, tmp_path):
    plain, frames = (open_data(each, 12, layers=True) for each in both)
    first = plain.instructions.count("pick up the blue ball and place it in the basket")
    added = range(first, first + 4 * LAYOUTS)
    others = frames.take([row for row in range(len(frames)) if row not in added])
    assert np.array_equal(others.actions, plain.actions)
    assert np.array_equal(others.images["wrist"], plain.images["wrist"])

    choices = frames.take(added)
    assert [each.split()[3] for each in choices.instructions] == ["blue", "red"] * 2 * LAYOUTS
    assert choices.beyond_end.tolist() == [[False] * 8 + [True] * 4] * len(added)
    pictures = choices.images["agentview"]
    assert np.array_equal(pictures[::2], pictures[1::2])
    assert len({each.tobytes() for each in pictures}) == 2 * LAYOUTS
    for row in range(0, len(added), 4):
        apart = column_of(pictures[row], "blue") - column_of(pictures[row], "red")
        for at in (row, row + 2):
            to_blue, to_red = choices.actions[at : at + 2, :8, 1].sum(axis=1)
            assert np.sign(apart) * (to_blue - to_red) > 2
    for camera, unlit in Relighting(unlit=1)(frames, 0).items():
        assert np.abs(image_array(unlit) - frames.images[camera].astype(int)).max() <= 1

    api.train(data=both[1], steps=2, out=tmp_path / "trained")
    with pytest.raises(InputError, match="choices"):
        api.train(data=both[0], steps=2, out=tmp_path / "trained")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"lerobot": True}, "Leave out `lerobot`"), ({"tasks": "libero_object"}, "two balls")],
)
def test_choices_that_cannot_be_stored_are_refused(tmp_path, options, remedy):
    with pytest.raises(InputError, match=remedy):
        api.collect(choices=1, **options, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
