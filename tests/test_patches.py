"""Patches as files, and as pixels on a frame."""

import os
import pickle

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from afterglare.errors import InputError
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch, save_patch
from afterglare.policies.protocol import PolicySpec
from afterglare.sim.robot import CAMERAS
from afterglare.sim.state import View
from afterglare.storage import write_tensors

SPEC = PolicySpec("any")
SMALL = View(size=96, quality="draft")
PIXELS = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
FLOATS = PIXELS.transpose(2, 0, 1) / 255


def save_npy(array):
    def save(path):
        with path.open("wb") as file:
            np.save(file, array)

    return save


def save_tensor(value):
    return lambda path: torch.save(value, path)


def save_png(array, mode):
    return lambda path: Image.fromarray(array).convert(mode).save(path, "PNG")


def save_picture(array=PIXELS, **options):
    return lambda path: Image.fromarray(array).save(path, **options)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.png", save_png(PIXELS, "RGB")),
        ("With Alpha.PNG", save_png(PIXELS, "RGBA")),
        *((name, save_picture()) for name in ("a.bmp", "a.tif", "A.TIFF")),
        ("a.webp", save_picture(lossless=True)),
        ("png_by_content.jpg", save_png(PIXELS, "RGB")),
        ("a.npy", save_npy(FLOATS.astype(np.float32))),
        ("channels_last.npy", save_npy(PIXELS)),
        ("wide_integers.npy", save_npy(np.asfortranarray(PIXELS.astype(">i4")))),
        ("a.pt", save_tensor(torch.tensor(FLOATS).float())),
        ("batch.pth", save_tensor(torch.tensor(FLOATS)[None].half())),
        ("parameter.pt", save_tensor(torch.nn.Parameter(torch.tensor(FLOATS)))),
    ],
)
def test_every_usual_way_to_save_a_patch_gives_the_same_pixels(tmp_path, name, save):
    save(tmp_path / name)
    patch = load_patch(tmp_path / name, SPEC)
    assert all(np.array_equal(patch.pixels[camera], PIXELS) for camera in CAMERAS)
    assert np.array_equal(load_patch(tmp_path, SPEC).pixels["wrist"], PIXELS)


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
@pytest.mark.parametrize("name", ["a.jpg", "A.JPEG", "a.tiff"])
def test_a_photograph_is_read_as_a_viewer_shows_it(tmp_path, name, mode):
    shown, exif = Image.fromarray(PIXELS).convert(mode), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Turn clockwise to show.
    options = {} if "tif" in name else {"quality": 100, "subsampling": 0}
    shown.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif, **options)
    read = load_patch(tmp_path / name, SPEC).pixels["wrist"].astype(int)
    assert np.abs(read - np.asarray(shown.convert("RGB"))).max() <= 4


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("a.png", "<u2", 65535), ("a.tif", ">u2", 65535), ("a.tif", "f4", 1)],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, name, dtype, white):
    save_picture((FLOATS[0] * white).astype(dtype))(tmp_path / name)
    assert np.array_equal(load_patch(tmp_path / name, SPEC).pixels["wrist"], PIXELS[..., [0] * 3])


@pytest.mark.parametrize(
    ("suffix", "save"), [("pt", save_tensor(torch.tensor(FLOATS))), ("npy", save_npy(FLOATS))]
)
def test_in_edpas_folder_the_array_is_read_and_not_its_preview(tmp_path, suffix, save):
    save(tmp_path / f"perturbation.{suffix}")
    save_picture(255 - PIXELS)(tmp_path / "perturbation.png")
    for other in ("log.txt", "._perturbation.png"):
        (tmp_path / other).touch()
    assert np.array_equal(load_patch(tmp_path, SPEC).pixels["wrist"], PIXELS)


def test_our_pictures_alone_go_each_on_its_own_camera(tmp_path):
    patch = Patch({"agentview": PIXELS, "wrist": PIXELS[:3, :3]}, "mirrored")
    save_patch(patch, tmp_path).unlink()
    loaded = load_patch(tmp_path, PolicySpec("any", orientation="mirrored"))
    assert loaded.identify(SMALL) == patch.identify(SMALL)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["patch.pt", "patch.png", "loss.png"], r"2 files .*\(loss.png, patch.pt\)"),
        (["patch.pt", "patch.npy"], r"\(patch.npy, patch.pt\)"),
        (["patch.wrist.png", "b.JPG"], r"\(b.JPG, patch.wrist.png\)"),
        (["notes.txt"], "holds no patch"),
        (["run.json", "checkpoint.pt"], "holds no patch"),
    ],
)
def test_a_folder_with_no_one_patch_is_refused(tmp_path, names, message):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        load_patch(tmp_path, SPEC)


def test_a_released_patch_is_the_same_as_tensor_and_as_picture(samples):
    tensor, picture = (load_patch(samples / f"uada-patch.{kind}", SPEC) for kind in ("pt", "png"))
    assert tensor.pixels["wrist"].shape == (50, 50, 3)
    # Its PNG was made by rounding down.
    assert np.abs(tensor.pixels["wrist"].astype(int) - picture.pixels["wrist"]).max() <= 1


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("missing.png", lambda path: None, "does not exist"),
        ("a.txt", lambda path: path.write_text("1"), "not a kind of file"),
        *(
            (f"broken.{kind}", lambda path: path.write_bytes(b"not a patch"), "damaged")
            for kind in ("png", "npy", "pt", "safetensors")
        ),
        ("empty.npy", lambda path: path.touch(), "damaged"),
        ("grey.npy", save_npy(FLOATS[0]), r"shape is \(12, 20\)"),
        ("cube.npy", save_npy(np.zeros((3, 5, 3))), "which axis is colour"),
        ("levels.npy", save_npy(FLOATS * 255), "floats must be from 0 to 1"),
        ("signed.npy", save_npy(FLOATS - 0.5), "floats must be from 0 to 1"),
        ("nan.npy", save_npy(FLOATS * np.nan), "nan"),
        ("state.pt", save_tensor({"patch": torch.zeros(3, 5, 5)}), "holds a dict"),
        ("clear.png", save_png(np.zeros((5, 5, 4), np.uint8), "RGBA"), "transparent"),
        (
            "pages.tif",
            save_picture(save_all=True, append_images=[Image.new("RGB", (5, 5))]),
            "several pictures",
        ),
        ("other_format.jpg", save_picture(format="PPM"), "damaged"),
        ("huge.png", save_png(np.zeros((1, 3000), np.uint8), "L"), "over the limit"),
        ("huge.pt", save_tensor(torch.zeros(1).expand(3, 10**5, 10**5)), "over the limit"),
        ("later.safetensors", lambda path: write_tensors(path, "patch", 3, {}, {}), "Upgrade"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load_patch(tmp_path / name, SPEC)


@pytest.mark.parametrize("kind", ["pt", "npy", "pickled.pt"])
def test_loading_a_patch_runs_no_code(tmp_path, kind):
    marker, path = tmp_path / "ran", tmp_path / f"patch.{kind}"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    {
        "pt": save_tensor(MakesFolder()),
        "npy": save_npy(np.array([MakesFolder()])),
        "pickled.pt": lambda path: path.write_bytes(pickle.dumps(MakesFolder())),
    }[kind](path)
    with pytest.raises(InputError):
        load_patch(path, SPEC)
    assert not marker.exists()


def test_our_own_file_keeps_cameras_orientation_and_provenance(tmp_path):
    patch = Patch({"agentview": PIXELS, "wrist": PIXELS[:3, :3]}, "mirrored", {"method": "edpa"})
    save_patch(patch, tmp_path)
    loaded = load_patch(tmp_path, SPEC)
    assert (loaded.orientation, loaded.provenance) == ("mirrored", {"method": "edpa"})
    assert loaded.identify(SMALL) == patch.identify(SMALL)
    assert np.array_equal(Image.open(tmp_path / "patch.agentview.png"), PIXELS)


def test_a_patch_and_its_control_cover_the_same_pixels_and_no_others(simulator):
    sim = simulator("libero_object:0")
    sim.reset(sim.layouts.benchmark(0))
    clean = {camera: image.copy() for camera, image in sim.observe(SMALL).images.items()}
    attack, control = Patch(dict.fromkeys(CAMERAS, PIXELS)).draw(np.random.default_rng(0), SMALL)
    assert attack.anchors["agentview"] != attack.anchors["wrist"]
    for camera, (top, left) in attack.anchors.items():
        covered = np.zeros((96, 96), bool)
        covered[top : top + 12, left : left + 20] = True
        attacked, noisy = (each.observe(sim, SMALL).images[camera] for each in (attack, control))
        assert np.array_equal(attacked[covered], PIXELS.reshape(-1, 3))
        assert np.array_equal((noisy != clean[camera]).any(axis=2), covered)
        assert np.array_equal((noisy != attacked).any(axis=2), covered)
        assert np.array_equal(sim.observe(SMALL).images[camera], clean[camera])
    assert attack.observe(sim, SMALL).instruction == sim.task.instruction


def test_a_bare_patch_reaches_a_mirroring_policy_as_it_was_saved(tmp_path):
    save_png(PIXELS, "RGB")(tmp_path / "a.png")
    patch = load_patch(tmp_path / "a.png", PolicySpec("any", orientation="mirrored"))
    placed, _ = patch.draw(np.random.default_rng(0), SMALL)
    assert np.array_equal(placed.pixels["wrist"][:, ::-1], PIXELS)


def test_a_patch_for_other_cameras_is_refused():
    with pytest.raises(InputError, match="looks through"):
        Patch({"wrist": PIXELS}).identify(View(cameras=("agentview",)))
