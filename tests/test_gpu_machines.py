"""A machine with a GPU, as far as stand-ins for its driver and its memory can show one."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lerobot_reference import as_observation, recorded_frame

from afterglare.attacks.patch.ascent import Budget, SignedAscent, Slope
from afterglare.attacks.patch.canvas import PatchCanvas
from afterglare.attacks.patch.painter import LOSSES
from afterglare.commands import Kept
from afterglare.errors import SetupError
from afterglare.perturbations.patch import Patch
from afterglare.policies import hardware, lora
from afterglare.policies.loading import load_policy
from afterglare.policies.tensors import as_tensors
from afterglare.studies.recover.study import Recover
from afterglare.training.adapter_training import AdapterTraining, Regimen, patching
from afterglare.training.frames import Frames
from afterglare.training.loop import take_step

ROOT = Path(__file__).parent.parent
# One GPU, behind a driver that runs CUDA 12.8 at most.
OLD_DRIVER = """
#include <string.h>
int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
"""
ON_THAT_DRIVER = """
import sys, torch
from afterglare.policies.loading import load_policy
from afterglare.policies.source import PolicySource
from afterglare.training.loop import take_step
import run

class Work:
    def update(self, step):
        torch.ones(1, requires_grad=True).sum().backward()
        return 0.5

print(run.fitting_builds(), take_step(Work(), 0, 0))
print(load_policy(PolicySource(sys.argv[1], device="cpu")).spec.hardware)
load_policy(sys.argv[1])
"""
ONLY_THE_CORE = """
import importlib.metadata as metadata, runpy, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name as plain

allowed, left = set(), ["torch", "transformers", "timm", "peft"]
while left:
    if (name := plain(left.pop())) not in allowed:
        allowed.add(name)
        found = next(iter(metadata.distributions(name=name)), None)
        needs = map(Requirement, (found and found.requires) or [])
        left += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
for module, owners in metadata.packages_distributions().items():
    if not allowed & set(map(plain, owners)) and module not in (*sys.modules, "afterglare"):
        sys.modules[module] = None
sys.path.insert(0, "benchmarks")
runpy.run_path("benchmarks/gpu.py", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
def test_an_old_driver_stops_a_checkpoint_and_nothing_else(tiny, tmp_path):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / name]
        subprocess.run(compiler, input=OLD_DRIVER, text=True, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    script = f"import tiny_openvla\n{ON_THAT_DRIVER}"
    ran = subprocess.run(
        [sys.executable, "-c", script, tiny("openvla")],
        env=environment | {"PYTHONPATH": str(ROOT / "tests")},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert ran.stdout.splitlines() == ["['cu126', 'cu129'] 0.5", "cpu with 1 threads, float32"]
    message = ran.stderr.splitlines()[-1]
    assert "SetupError: This machine has an NVIDIA GPU, and torch" in message
    assert ("runs CUDA 12.8 at most" if torch.version.cuda else "CPUs alone") in message
    assert "python3 run.py doctor" in message


@pytest.fixture
def launcher(monkeypatch, tmp_path):
    """run.py on a machine of a given driver and GPU. Returns the build that it would install."""
    spec = importlib.util.spec_from_file_location("launcher", ROOT / "run.py")
    run = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(run)
    monkeypatch.setattr(run, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(run, "which", str)
    version_file = tmp_path / "lib/python3.12/site-packages/torch/version.py"

    def start(installed, driver, capability):
        commands = []

        class Driver:
            def __init__(self, _):
                if driver is None:
                    raise OSError

            def cuDriverGetVersion(self, version):
                version._obj.value = driver

        def execute(command, **_):
            commands.append(list(command))
            return subprocess.CompletedProcess(command, 0, f"{capability}\n")

        if installed:
            version_file.parent.mkdir(parents=True)
            cuda = None if installed == "cpu" else installed
            version_file.write_text(f"__all__ = ['cuda']\ncuda: Optional[str] = {cuda!r}\n")
        monkeypatch.setattr(run, "CDLL", Driver)
        monkeypatch.setattr(subprocess, "run", execute)
        run.install_torch()
        for install in (each for each in commands if "install" in each):
            has_index = "--torch-backend" in install
            return install[install.index("--torch-backend") + 1] if has_index else "PyPI"
        return None

    return start


@pytest.mark.parametrize(
    ("installed", "driver", "capability", "wanted"),
    [
        (None, None, "", "cpu"),
        (None, 13000, "9.0", "PyPI"),
        (None, 12080, "8.0", "cu126"),
        (None, 12080, "12.0", "cu129"),
        (None, 13000, "7.0", "cu126"),
        ("cpu", 13000, "9.0", "PyPI"),  # Set up on a login node, and now on a GPU node.
        ("13.0", 12040, "8.0", "cu126"),
        ("13.0", None, "", None),  # Back on the login node.
        ("12.6", 13000, "9.0", None),
    ],
)
def test_run_py_installs_the_torch_that_fits(launcher, installed, driver, capability, wanted):
    assert launcher(installed, driver, capability) == wanted


@pytest.fixture(scope="module")
def frames():
    seen = as_observation(recorded_frame(), "pick up the alphabet soup and place it in the basket")
    images = {
        camera: np.stack([image[:96, :96], image[96:192, :96]])
        for camera, image in seen.images.items()
    }
    beyond_end = np.arange(8) >= np.array([[8], [3]])
    actions = np.random.default_rng(0).normal(size=(2, 8, 7))
    return Frames(images, np.stack([seen.proprio] * 2), actions, [seen.instruction] * 2, beyond_end)


def with_room_for(policy, most):
    """The policy runs out of memory on more than `most` frames, in its backward pass."""

    def check(_, given, result):
        def fill(_):
            if len(given[0]) > most * len(policy.spec.cameras):
                raise torch.OutOfMemoryError("CUDA out of memory.")

        if result.requires_grad:
            result.register_hook(fill)

    policy.backbone["encoder"].register_forward_hook(check)
    return policy


def patch_after_two_steps(policy, frames):
    search = SignedAscent(
        Slope(LOSSES.find("action")(policy), PatchCanvas(frames, 20), Budget(7, 2)), 0
    )
    return [take_step(search, step, 0) for step in range(2)], search.state()["wrist"].float()


def adapter_after_two_steps(policy, frames):
    patch = Patch(dict.fromkeys(frames.images, np.zeros((20, 20, 3), np.uint8)), "upright", {})
    given = frames, [0, 1], patching([patch]), frames, Regimen(2, 7, 7, 1e-4, 1.0)
    with hardware.seeded(0), lora.new_adapter(policy) as adapter:
        work = AdapterTraining(policy, adapter, *given)
        figures = [take_step(work, step, 0) for step in range(2)]
        return figures, torch.cat([w.grad.ravel() for w in adapter.parameters() if w.requires_grad])


@pytest.mark.parametrize("work", [patch_after_two_steps, adapter_after_two_steps])
@pytest.mark.slow
def test_a_full_gpu_halves_the_micro_batch_and_changes_no_result(frames, capfd, work):
    figures, result = work(load_policy("builtin"), frames)
    cramped_figures, cramped = work(with_room_for(load_policy("builtin"), 2), frames)
    said = capfd.readouterr().err
    assert [line[-2] for line in said.splitlines()] == ["4", "2"]
    assert cramped_figures == pytest.approx(figures, rel=1e-4)
    assert (cramped - result).norm() < 2e-3 * result.norm()
    with pytest.raises(SetupError, match="even one frame at a time"):
        work(with_room_for(load_policy("builtin"), 0), frames)


def test_the_micro_batch_is_no_part_of_a_runs_identity():
    def identity(**settings):
        return Recover(**settings).kept(Kept.SETTING)

    assert identity(batch_size=8, micro_batch=8) == identity(batch_size=8, micro_batch=2)
    assert identity(batch_size=8, micro_batch=2) != identity(batch_size=4, micro_batch=2)


@pytest.mark.parametrize("method", ["loss", "predict"])
@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_a_pi_model_keeps_less_for_its_backward_pass(tiny, monkeypatch, kind, method):
    policy = load_policy(str(tiny(kind)))
    images, *rest = as_tensors([as_observation(recorded_frame(), "open the drawer")])
    targets = [[0]] if method == "predict" else [torch.zeros(1, 50, 7), torch.zeros(1, 50) > 0]

    def gradient_and_bytes():
        kept, picture = [], images["wrist"].clone().requires_grad_()
        saving = torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.nbytes) or tensor, lambda tensor: tensor
        )
        with hardware.seeded(0), saving:
            result = getattr(policy, method)(images | {"wrist": picture}, *rest, *targets)
        result.sum().backward()
        return picture.grad, sum(kept)

    gradient, kept = gradient_and_bytes()
    assert not any(module.training for module in policy.network.modules())
    plainly = lambda *_, **__: contextlib.nullcontext()  # noqa: E731
    monkeypatch.setattr("afterglare.policies.lerobot.policy.recomputing", plainly)
    plain_gradient, plainly_kept = gradient_and_bytes()
    assert gradient.any()
    assert torch.allclose(gradient, plain_gradient, atol=1e-7)
    assert kept < (0.25 if method == "loss" else 1) * plainly_kept


@pytest.mark.slow
def test_the_gpu_checks_need_only_their_core_and_say_what_they_skip():
    options = "--device", "cpu", "--small", "--batch", "2", "--only", "openvla-oft", "pi05"
    command = [sys.executable, "-c", ONLY_THE_CORE, *options]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skip pi05, loading: it needs the library lerobot" in ran.stdout
    assert ran.stdout.splitlines()[-1] == "6 passed, 0 failed and 1 were skipped."


@pytest.fixture
def gpu_checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.slow
def test_the_gpu_checks_skip_without_one_and_fail_on_a_fault(gpu_checks, monkeypatch, capsys):
    assert gpu_checks.main([]) == 0
    assert capsys.readouterr().out.count(": there is no GPU") == 7
    monkeypatch.setattr("afterglare.policies.openvla.network.ActionHead.forward", drifting)
    assert gpu_checks.main(["--device", "cpu", "--small", "--batch=1", "--only", "openvla-oft"])
    assert "FAIL openvla-oft, repeatability" in capsys.readouterr().out


def drifting(_, states):
    return torch.rand(len(states), 8, 7)
