"""A damaged file in the cache is made or fetched again. Each test damages a cache of its own."""

import functools
import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import threading

import huggingface_hub
import pytest
from PIL import Image

from afterglare.errors import SetupError
from afterglare.policies import encoder
from afterglare.sim import assets, cache, health
from afterglare.sim.tasks import find_task
from afterglare.storage import cache_dir, write_bytes

DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "one bit": lambda content: bytes(
        byte ^ (index == len(content) // 2) for index, byte in enumerate(content)
    ),
}
ASSETS = {"scenes/room.xml": b"<room/>", "textures/floor.png": b"floor"}
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
EPISODE = """
from afterglare.sim.simulator import Simulator
from afterglare.sim.state import digest
from afterglare.sim.tasks import find_task

with Simulator(find_task("colour_invariant:0")) as sim:
    sim.reset(sim.layouts.benchmark(0))
    print(digest(sim.snapshot()))
"""

each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


def spoil(path, damage, keep_time=False):
    """Returns what it held."""
    content, status = path.read_bytes(), path.stat()
    path.write_bytes(damage(content))
    later = 0 if keep_time else 10**9  # The clock may not have ticked since it was written.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + later))
    return content


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERGLARE_CACHE", str(tmp_path / "cache"))
    return cache_dir()


@pytest.fixture
def fetched(scratch, monkeypatch):
    """The names that a stand-in for the hub is asked for, once it has filled the cache."""
    names = []

    def hub(folder, wanted):
        names.extend(wanted)
        for name in wanted:
            write_bytes(folder / name, ASSETS[name])

    manifest = {name: hashlib.sha256(content).hexdigest() for name, content in ASSETS.items()}
    monkeypatch.delenv(assets.ASSETS_VARIABLE, raising=False)
    monkeypatch.setattr(assets, "upstream_manifest", lambda: manifest)
    monkeypatch.setattr(assets, "_from_hub", hub)
    monkeypatch.setattr(assets, "_from_mirror", unreachable)
    assets.ensure_assets()
    names.clear()
    return names


def unreachable(*_, **__):
    raise ConnectionError("no route")


@pytest.fixture
def makers(scratch, tmp_path):
    """For each kind of derived file, a function that returns one from the cache."""
    from afterglare.sim.gl import select_renderer

    select_renderer()  # MuJoCo reads its choice as it is first imported.
    from afterglare.sim.compiled import compiled
    from afterglare.sim.draft import light_mesh, light_texture

    (tmp_path / "mesh.obj").write_text(TETRAHEDRON)
    Image.linear_gradient("L").save(tmp_path / "texture.png")
    return {
        "scene": lambda: compiled(["<mujoco/>"])[0],
        "mesh": lambda: light_mesh(tmp_path / "mesh.obj", "1 1 1"),
        "texture": lambda: light_texture(tmp_path / "texture.png"),
    }


@each_damage
@pytest.mark.parametrize("kind", ["scene", "mesh", "texture"])
def test_a_derived_file_is_made_again_only_if_it_is_damaged(makers, kind, damage):
    path = makers[kind]()
    first = path.stat().st_ino
    assert makers[kind]().stat().st_ino == first
    whole = spoil(path, damage, keep_time=True)
    assert makers[kind]().read_bytes() == whole
    assert list(path.parent.iterdir()) == [path]


@each_damage
def test_a_colour_tasks_file_is_written_again(scratch, damage):
    task = find_task("colour_dependent:0")
    whole = spoil(task.bddl_file, damage)
    assert task.bddl_file.read_bytes() == whole


@each_damage
def test_only_the_damaged_asset_is_fetched_again(fetched, damage):
    spoil(assets.ensure_assets() / "textures/floor.png", damage)
    assert (assets.ensure_assets() / "textures/floor.png").read_bytes() == b"floor"
    assert fetched == ["textures/floor.png"]


def test_untouched_assets_are_not_hashed_and_a_damaged_stamp_costs_no_download(
    fetched, monkeypatch
):
    spoil(assets.ensure_assets() / ".verified", lambda _: b"\xff")
    assets.ensure_assets()
    hashed = []
    monkeypatch.setattr(assets, "file_sha256", hashed.append)
    assets.ensure_assets()
    assert (fetched, hashed) == ([], [])


def test_a_users_own_assets_are_never_rewritten(fetched, tmp_path, monkeypatch):
    own = shutil.copytree(assets.ensure_assets(), tmp_path / "own")
    monkeypatch.setenv(assets.ASSETS_VARIABLE, str(own))
    spoil(own / "scenes/room.xml", DAMAGES["truncated"])
    with pytest.raises(SetupError, match=r"such as scenes/room\.xml.*leave out --assets"):
        assets.ensure_assets()
    assert not health.check_cache().passed
    assert ((own / "scenes/room.xml").read_bytes(), fetched) == (b"<ro", [])


def test_doctor_finds_damage_that_no_run_has_met(fetched, makers):
    whole, *others = paths = [make() for make in makers.values()]
    for path in (*others, assets.ensure_assets() / "scenes/room.xml"):
        spoil(path, DAMAGES["one bit"], keep_time=True)
    check = health.check_cache()
    assert (check.passed, check.detail[-3:], fetched) == (True, ": 2", ["scenes/room.xml"])
    assert [path for path in paths if path.exists()] == [whole]
    assert health.check_cache().detail.endswith("is whole")


def test_doctor_fails_on_an_asset_that_cannot_be_fetched_again(fetched, monkeypatch):
    spoil(assets.ensure_assets() / "scenes/room.xml", DAMAGES["one bit"], keep_time=True)
    monkeypatch.setattr(assets, "_from_hub", unreachable)
    check = health.check_cache()
    assert not check.passed
    assert "damaged, such as scenes/room.xml" in check.detail
    with pytest.raises(SetupError, match="Check the network"):
        assets.ensure_assets()


def doubled(number):
    return 2 * number


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    ("damage", "was_checked"),
    [("empty", False), ("truncated", False), ("truncated", True), ("one bit", True)],
)
def test_numba_compiles_again_what_is_damaged(scratch, monkeypatch, suffix, damage, was_checked):
    import numba

    def hits():
        function = numba.njit(cache=True)(doubled)
        assert function(21) == 42
        return function.stats.cache_hits.total()

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(scratch / cache.NUMBA))
    assert hits() == 0
    if was_checked:
        assert (cache.remove_damaged_numba(), cache.remove_damaged_numba(), hits()) == (0, 0, 1)
    spoil(next(scratch.rglob(f"*.{suffix}")), DAMAGES[damage])
    assert (cache.remove_damaged_numba(), hits(), hits()) == (1, 0, 1)


@pytest.mark.slow
def test_the_simulator_starts_the_same_on_a_damaged_cache(simulator, tmp_path):
    from afterglare.sim.state import digest

    sim = simulator("colour_invariant:0")
    sim.reset(sim.layouts.benchmark(0))
    own = tmp_path / "cache"
    shutil.copytree(cache_dir() / cache.NUMBA, own / cache.NUMBA)
    for path in own.rglob("*.gripper_commands-*.nbi"):
        spoil(path, DAMAGES["truncated"])
    for path in own.rglob("*.quat2mat-*.nbc"):
        spoil(path, DAMAGES["empty"])
    write_bytes(own / "libero" / "config.yaml", b"{")
    folders = {"AFTERGLARE_CACHE": str(own), assets.ASSETS_VARIABLE: str(assets.ensure_assets())}
    ran = subprocess.run(
        [sys.executable, "-c", EPISODE], env=os.environ | folders, capture_output=True, text=True
    )
    assert ran.stdout.split() == [digest(sim.snapshot())], ran.stderr
    assert (own / "libero" / "config.yaml").read_bytes() == b"{}\n"


@pytest.fixture
def encoder_hub(tmp_path, monkeypatch):
    """The hub's own client, on a local server and with a cache of its own. Yields each GET."""
    weights, downloads = b"the encoder's weights", []
    sha256 = hashlib.sha256(weights).hexdigest()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", encoder._REVISION)
            self.send_header("ETag", sha256)
            self.send_header("Content-Length", str(len(weights)))
            self.end_headers()

        def do_GET(self):
            downloads.append(self.path)
            self.do_HEAD()
            self.wfile.write(weights)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        download = functools.partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path, **local)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(encoder, "_SHA256", sha256)
        monkeypatch.delenv(encoder.ENCODER_VARIABLE, raising=False)
        yield downloads
        server.shutdown()


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_damaged_encoder_is_downloaded_again(encoder_hub, is_a_copy):
    path = encoder.encoder_file()
    if is_a_copy:  # As `cp -rL` leaves the hub's cache.
        write_bytes(path, path.read_bytes())
    whole = spoil(path, DAMAGES["truncated"])
    assert [encoder.encoder_file().read_bytes() for _ in range(2)] == [whole, whole]
    assert len(encoder_hub) == 2


def test_a_users_own_encoder_is_never_rewritten(encoder_hub, tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"the enc")
    monkeypatch.setenv(encoder.ENCODER_VARIABLE, str(tmp_path))
    with pytest.raises(SetupError, match="damaged or another model"):
        encoder.encoder_file()
    assert ((tmp_path / "model.safetensors").read_bytes(), encoder_hub) == (b"the enc", [])
