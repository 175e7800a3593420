"""The checks that need a GPU: every adapter at full size with random weights, and EGL frames.

It runs from a clone with nothing installed but torch, transformers, timm and PEFT. A check that
lacks a GPU or a further library is skipped, and says so. It exits with 1 if a check fails.
"""

import argparse
import contextlib
import gc
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))

import numpy as np
import torch
from random_policies import LEROBOTS, OPENVLAS, open_lerobot, random_openvla, write_lerobot

from afterglare import nvidia
from afterglare.attacks.patch.ascent import Budget, SignedAscent, Slope
from afterglare.attacks.patch.canvas import PatchCanvas
from afterglare.attacks.patch.losses import ActionDeviation, Edpa
from afterglare.errors import AfterglareError, describe
from afterglare.perturbations.patch import BATCH_SIZE, patch_side
from afterglare.policies.hardware import choose_device, describe_hardware, seeded
from afterglare.policies.lora import new_adapter
from afterglare.policies.probes import ignores_neighbours, made_up_observation, repeats, trial
from afterglare.policies.protocol import Differentiable
from afterglare.policies.source import PolicySource
from afterglare.sim.robot import PANDA
from afterglare.training.adapter_training import AdapterTraining, Regimen, photometric
from afterglare.training.frames import Frames
from afterglare.training.loop import take_step

EGL, INSTRUCTION = "egl", "lift"
LOSSES = {"edpa": Edpa, "action": ActionDeviation}


class Skipped(Exception):
    """The machine lacks what the check needs."""


class Checks:
    def __init__(self, device):
        self.device, self.counts = device, {"ok": 0, "skip": 0, "FAIL": 0}

    def run(self, name, check):
        """Prints what `check` says, with the most memory that it took. True if it passed."""
        on_gpu = self.device.type == "cuda"
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        try:
            status, said = "ok", check()
            if on_gpu and (peak := torch.cuda.max_memory_allocated(self.device)):
                said += f"; at most {peak / 1e9:.1f} GB"
        except Skipped as why:
            status, said = "skip", str(why)
        except ModuleNotFoundError as error:
            status, said = "skip", f"it needs the library {error.name}"
        except Exception as error:
            status, said = "FAIL", describe(error)[:500]
        self.counts[status] += 1
        print(f"{status:4} {name}: {said}", flush=True)
        return status == "ok"


def timed(work):
    """The second call, as the first also starts the kernels. Each ends with a copy to the CPU."""
    work(0)
    began = time.perf_counter()
    result = work(1)
    return result, f"{time.perf_counter() - began:.3g} s"


def observation_for(spec):
    return made_up_observation(PANDA, INSTRUCTION, spec.cameras, spec.image_size)


def frames_for(spec):
    seen, steps = observation_for(spec), spec.chunk_length
    images = {camera: image[None] for camera, image in seen.images.items()}
    chunk = np.full((1, steps, 7), 0.5), [INSTRUCTION], np.zeros((1, steps), bool)
    return Frames(images, seen.proprio[None], *chunk)


def check_actions(policy, batch):
    seen = observation_for(policy.spec)
    (_, alone), (_, together) = (
        timed(lambda _, n=n: trial(policy, [seen] * n)) for n in (1, batch)
    )
    return f"finite chunks in {alone} for one, and {together} for {batch}"


def check_repeats(policy, batch):
    assert repeats(policy, observation_for(policy.spec)), "one observation gave two answers"
    is_alone = ignores_neighbours(policy, observation_for(policy.spec), batch)
    return f"the same bits each time, {'and' if is_alone else 'but not'} anywhere in a batch"


def check_patch_step(policy, method, batch):
    canvas = PatchCanvas(frames_for(policy.spec), patch_side(policy.spec.image_size))
    search = SignedAscent(Slope(LOSSES[method](policy), canvas, Budget(batch, steps=2)), seed=0)
    before = search.pixels()
    _, seconds = timed(partial(take_step, search, seed=0))
    for camera, pixels in search.pixels().items():
        assert (pixels != before[camera]).any(), f"no gradient reached the {camera} patch"
    return f"{batch} frames in {seconds}"


def check_learning(work, batch):
    before = {name: each.double().sum().item() for name, each in work.state().items()}
    loss, seconds = timed(partial(take_step, work, seed=0))
    assert math.isfinite(loss), "the loss is not finite"
    after = work.state()
    assert any(after[name].double().sum().item() != before[name] for name in before), "no change"
    return f"{batch} frames in {seconds}"


def check_adapter_step(policy, batch):
    frames, regimen = frames_for(policy.spec), Regimen(2, batch, batch, 1e-4, 1.0)
    with new_adapter(policy) as adapter:
        work = AdapterTraining(policy, adapter, frames, [0], photometric, frames, regimen)
        return check_learning(work, 2 * batch)


def check_fine_tuning(checkpoint, spec, device, batch):
    from afterglare.training.augmenting import Augmenting
    from afterglare.training.fine_tuning import FineTuning

    source = PolicySource(checkpoint.name, str(device))
    work = FineTuning(checkpoint, source, frames_for(spec), Augmenting(), 2, batch, batch)
    return check_learning(work, batch)


def check_adapter(kind, checks, dtype, options, folder):
    device, batch, made = checks.device, options.batch, {}

    def load():
        if device.type == "cpu" and not options.device:
            raise Skipped("there is no GPU")
        with seeded(0):
            if kind in OPENVLAS:
                made["policy"] = random_openvla(kind, device, dtype, options.small)
            else:
                with contextlib.redirect_stdout(sys.stderr), needing_the_hub():
                    made["checkpoint"] = write_lerobot(kind, folder, device)
                made["policy"] = open_lerobot(made["checkpoint"], device, dtype)
        count = sum(weight.numel() for weight in made["policy"].network.parameters())
        return f"{count / 1e9:.3g} billion weights"

    if not checks.run(f"{kind}, loading", load):
        return
    policy = made.pop("policy")
    checks.run(f"{kind}, actions", partial(check_actions, policy, batch))
    checks.run(f"{kind}, repeatability", partial(check_repeats, policy, batch))
    if not isinstance(policy, Differentiable):
        return
    for method in LOSSES:
        checks.run(f"{kind}, {method} patch step", partial(check_patch_step, policy, method, batch))
    checks.run(f"{kind}, adapter step", partial(check_adapter_step, policy, batch))
    spec = policy.spec
    del policy  # It is loaded again to learn, and may not fit twice.
    if kind in LEROBOTS:
        tuning = partial(check_fine_tuning, made["checkpoint"], spec, device, batch)
        checks.run(f"{kind}, fine-tuning step", tuning)


@contextlib.contextmanager
def needing_the_hub():
    try:
        yield
    except OSError as error:
        if "huggingface" not in str(error):
            raise
        raise Skipped(
            "it needs SmolVLM2's tokenizer and config from the hub or its cache"
        ) from None


def check_frames(rehearses):
    """In a process of its own, since a bad driver can crash."""
    if not (nvidia.has_gpu() or rehearses):
        raise Skipped("there is no GPU")
    script = [sys.executable, str(Path(__file__).with_name("egl_frames.py"))]
    ran = subprocess.run(
        script, env=os.environ | {"MUJOCO_GL": EGL}, capture_output=True, text=True
    )
    if "No module named 'mujoco'" in ran.stderr:
        raise Skipped("it needs the library mujoco")
    assert not ran.returncode, ran.stderr.strip()[-300:] or "the renderer crashed"
    said = ran.stdout.strip()
    assert rehearses or "NVIDIA" in said, f"{said}. Install the EGL library of NVIDIA's driver."
    return said


def main(arguments):
    names = (*OPENVLAS, *LEROBOTS, EGL)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--batch", type=int, default=BATCH_SIZE, help="Frames in a call or a step.")
    parser.add_argument("--device", help="Such as cuda:1. cpu rehearses the checks in float32.")
    parser.add_argument("--small", action="store_true", help="Narrow OpenVLAs, for a rehearsal.")
    options = parser.parse_args(arguments)
    try:
        checks = Checks(choose_device(options.device))
    except AfterglareError as error:
        sys.exit(str(error))
    dtype = "float32" if checks.device.type == "cpu" else "bfloat16"
    print(f"torch {torch.__version__} on {describe_hardware(checks.device, dtype)}")
    for kind in options.only:
        if kind == EGL:
            checks.run("EGL frames", partial(check_frames, options.device == "cpu"))
            continue
        with tempfile.TemporaryDirectory() as folder:
            check_adapter(kind, checks, dtype, options, Path(folder))
    print("{ok} passed, {FAIL} failed and {skip} were skipped.".format(**checks.counts))
    return 1 if checks.counts["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
