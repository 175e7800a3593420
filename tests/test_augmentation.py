import colorsys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.colors import rgb_to_hsv

from afterglare.errors import InputError
from afterglare.training.augmentation import ABLATIONS, CHROMAGUARD, NAIVE, ColourJitter

NOTHING = dict.fromkeys(("saturation", "brightness", "contrast", "sharpness"), (1, 1))
GLARING = ColourJitter(saturation=(5, 10), brightness=(5, 10), contrast=(2, 3), sharpness=(2, 3))
IMAGES = torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def hsv(images):
    return rgb_to_hsv(images.movedim(-3, -1).double().numpy())


def turn(before, after):
    return 360 * ((hsv(after)[..., 0] - hsv(before)[..., 0] + 0.5) % 1 - 0.5)


@given(
    arrays(
        np.uint8, (2, 3, 5, 5), elements=st.sampled_from([0, 1, 254, 255]) | st.integers(0, 255)
    ),
    st.sampled_from([CHROMAGUARD, GLARING, *ABLATIONS.values()]),
    st.integers(0, 2**32),
)
def test_hue_survives_chromaguard_even_where_it_clips(pixels, jitter, seed):
    before = torch.tensor(pixels) / 255
    after = jitter({"camera": before}, seed)["camera"]
    assert 0 <= after.min() <= after.max() <= 1
    coloured = hsv(before)[..., 1] > 0
    assert np.array_equal(hsv(after)[..., 1] > 0, coloured)
    assert (np.abs(turn(before, after)[coloured]) < 0.05).all()


def test_that_measure_catches_the_usual_brightness_clip():
    assert np.abs(turn(IMAGES, (2 * IMAGES).clamp(max=1))).max() > 20


def test_a_hue_shift_agrees_with_the_standard_library():
    after = ColourJitter(hue=(-70, -70), **NOTHING)({"camera": IMAGES}, 0)["camera"]
    pixels = (
        colorsys.rgb_to_hsv(*pixel) for pixel in IMAGES.movedim(1, -1).reshape(-1, 3).tolist()
    )
    expected = [colorsys.hsv_to_rgb((h - 70 / 360) % 1, s, v) for h, s, v in pixels]
    assert np.allclose(after.movedim(1, -1).reshape(-1, 3), expected, atol=1e-5)


def test_each_property_does_what_it_says():
    dull = 0.3 + 0.2 * IMAGES

    def doubled(name):
        return hsv(ColourJitter(**NOTHING | {name: (2, 2)})({"camera": dull}, 0)["camera"])

    _, saturation, value = np.moveaxis(hsv(dull), -1, 0)
    assert np.allclose(doubled("saturation")[..., 1:], np.stack([2 * saturation, value], -1))
    assert np.allclose(doubled("brightness")[..., 1:], np.stack([saturation, 2 * value], -1))
    for name in ("contrast", "sharpness"):
        assert 1.7 < doubled(name)[..., 2].std() / value.std() < 2.1
    # Shading that is smooth has contrast, and nothing to sharpen.
    dull = torch.linspace(0.3, 0.5, 8).expand(1, 3, 8, 8)
    assert np.allclose(doubled("sharpness")[:, :, 1:-1], hsv(dull)[:, :, 1:-1])
    assert not np.allclose(doubled("contrast"), hsv(dull), atol=0.05)


def test_a_sample_has_one_draw_for_all_its_cameras_and_frames():
    clips = IMAGES[:, None].expand(-1, 2, -1, -1, -1)
    state = torch.get_rng_state()
    first = NAIVE({"agentview": IMAGES, "wrist": IMAGES.clone(), "history": clips}, seed=1)
    assert torch.equal(first["agentview"], first["wrist"])
    assert torch.allclose(first["history"], first["wrist"][:, None], atol=1e-6)
    turns = turn(IMAGES, first["wrist"]).reshape(6, -1)
    assert np.ptp(turns, axis=1).max() < 0.1 < np.diff(np.sort(turns[:, 0])).min()
    assert torch.equal(NAIVE({"wrist": IMAGES}, seed=1)["wrist"], first["wrist"])
    assert not torch.equal(NAIVE({"wrist": IMAGES}, seed=2)["wrist"], first["wrist"])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "images", [(255 * IMAGES).byte(), IMAGES.movedim(1, -1), IMAGES[0], 255 * IMAGES, IMAGES - 0.5]
)
def test_images_in_another_form_are_refused(images):
    with pytest.raises(InputError, match="floats from 0 to 1"):
        CHROMAGUARD({"camera": images}, 0)
