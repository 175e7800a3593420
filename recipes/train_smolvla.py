"""Trains `builtin:smolvla`: SmolVLA's action expert, on cached outputs of its frozen backbone.

The network, the processors, the statistics and the loss are those of `lerobot-train`, which would
run the backbone again for every frame of every step. Stop it at any time: the same command resumes.
"""

import argparse
import json
import math
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from lerobot.datasets import LeRobotDataset
from lerobot.policies.common.vla_utils import make_att_2d_masks
from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors
from safetensors.torch import load_file, save_file
from torch.utils.data import default_collate
from transformers import DynamicCache

from afterglare.policies.lerobot import slim
from afterglare.policies.lerobot.features import IMAGE_KEYS
from afterglare.policies.tensors import image_tensor
from afterglare.progress import progress_bar
from afterglare.rollout import ForkPoint, Rollout, Tally, Timing
from afterglare.sim.robot import PANDA
from afterglare.sim.simulator import Simulator
from afterglare.sim.state import View
from afterglare.sim.tasks import select_tasks
from afterglare.storage import replacing, replacing_folder
from afterglare.training.choices import next_chunks
from afterglare.training.expert import Expert
from afterglare.training.loop import Learner, optimise
from afterglare.world import Episode

BACKBONE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CHUNK = 8
SHAPE = {
    "vlm_model_name": BACKBONE,
    "load_vlm_weights": True,
    "num_vlm_layers": 4,
    "expert_width_multiplier": 0.25,
    "resize_imgs_with_padding": (128, 128),
    "chunk_size": CHUNK,
    "n_action_steps": CHUNK,
    "max_action_dim": 7,
    "num_steps": 5,
    # It feeds the backbone, whose outputs could not be cached if it changed.
    "train_state_proj": False,
}
# The tower was trained on 512 px. On small pictures its later layers lose the balls' colours.
VISION_LAYERS = 2
FRAME_EVERY = 2
CHOICE_LAYOUTS = 640
CHOICE_WEIGHT = 2
VIEW = View(size=128, quality="draft")
EXAMPLE = ("prefix", "action", "action_is_pad")
BATCH = 128
RATE, WARM_UP, DECAY = 2e-3, 100, 0.05


def new_policy(dataset):
    torch.manual_seed(0)
    config = make_policy_config("smolvla", device="cpu", push_to_hub=False, **SHAPE)
    policy = make_policy(config, ds_meta=dataset.meta).float()
    slim.cut_vision(policy, VISION_LAYERS)
    return policy, make_pre_post_processors(config, dataset_stats=dataset.meta.stats)


@torch.no_grad()
def encode(policy, batch):
    """The keys and values that the backbone offers the expert, as `sample_actions` makes them."""
    words = batch["observation.language.tokens"], batch["observation.language.attention_mask"]
    assert words[1].all(), "The instructions must be equally long, as no padding is stored."
    tokens, present, blocks = policy.model.embed_prefix(
        *policy.prepare_images(batch), *words, state=policy.prepare_state(batch)
    )
    _, cache = policy.model.vlm_with_expert.forward(
        make_att_2d_masks(present, blocks), present.cumsum(1) - 1, None, [tokens, None], True
    )
    layers = [torch.stack([layer.keys, layer.values], dim=1) for layer in cache.layers]
    return torch.stack(layers, dim=1).half()


def flow_errors(model, prefix, actions, noise, time):
    """The expert's velocity less the true one, at `time` on the line from `actions` to `noise`."""
    cache = DynamicCache()
    for number, layer in enumerate(prefix.float().unbind(1)):
        cache.update(*layer.unbind(1), number)
    present = torch.ones(len(prefix), prefix.shape[-2], dtype=torch.bool)
    noisy = actions.lerp(noise, time[:, None, None])
    return model.denoise_step(present, cache, noisy, time) - (noise - actions)


def demonstrated(dataset, rows):
    return default_collate([dataset[row] for row in rows.tolist()])


def choices(layouts):
    """The expert's next chunk for each of the two instructions, from the very same state.

    A demonstration shows each layout with one instruction, so a network can learn the layouts by
    heart and never read. These states lie on the way to either ball, so they also teach turning.
    """
    tasks, frames = select_tasks("colour_dependent"), []
    with Simulator(tasks[0]) as sim, Simulator(tasks[1]) as other:
        goals = sim.task_goal, other.task_goal
        for layout in layouts.tolist():
            episode = Episode(tasks[0].id, layout, 0, "choices")
            rollout = Rollout(sim, PANDA, episode, Expert(sim), timing=Timing(CHUNK, 1))
            sim.reset(sim.layouts.sampled(episode.layout_stream(), 0.02), goals[layout % 2])
            state = ForkPoint(sim.snapshot(), 0, Tally())
            for step in (0, *episode.stream("steps").integers((1, 12), (12, 24))):
                state = rollout.run(state, until=step).end
                seen = sim.observe(VIEW)
                shown = {
                    IMAGE_KEYS[camera]: image_tensor(image[None, :, ::-1])[0]
                    for camera, image in seen.images.items()
                } | {"observation.state": torch.tensor(seen.proprio).float()}
                for goal, actions in zip(goals, next_chunks(rollout, state, goals), strict=True):
                    chunk = torch.tensor(actions).float()
                    whole = torch.zeros(CHUNK, dtype=torch.bool)
                    frames.append(
                        shown | {"task": goal.instruction, "action": chunk, "action_is_pad": whole}
                    )
    return default_collate(frames)


def cached(policy, preprocess, read, parts, folder):
    """Encodes `read(part)` for each of `parts`. A second process with this --out shares them."""
    shards = {folder / f"{number}.safetensors": part for number, part in enumerate(parts)}
    folder.mkdir(parents=True, exist_ok=True)

    def write(path):
        batch = preprocess(read(shards[path]))
        batch["prefix"] = encode(policy, batch)
        with replacing(path) as scratch:
            save_file({key: batch[key] for key in EXAMPLE}, scratch)

    with progress_bar(folder.name, len(shards), sum(map(Path.exists, shards))) as advance:
        for wait in (0, -1):
            for path in shards:
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=wait):
                    if not path.exists():
                        write(path)
                        advance()
    return list(map(load_file, shards))


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for matrices. torch's own works in bfloat16, slow on most CPUs."""

    def __init__(self, weights):
        super().__init__(weights, {"lr": RATE})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
            move = weight.grad.lerp(mean.lerp_(weight.grad, 0.05), 0.95)
            wide = move.T if len(move) > len(move.T) else move
            wide = wide / wide.norm().clamp(min=1e-12)
            for _ in range(5):
                square = wide @ wide.T
                wide = 3.4445 * wide + (-4.775 * square + 2.0315 * square @ square) @ wide
            move = wide if wide.shape == move.shape else wide.T
            weight.mul_(1 - group["lr"] * DECAY)
            weight.sub_(move, alpha=group["lr"] * 0.2 * math.sqrt(max(weight.shape)))


class ExpertTraining(Learner):
    def __init__(self, policy, shards, steps):
        self._model, self._steps = policy.model, steps
        self._examples = {key: torch.cat([each[key] for each in shards]) for key in EXAMPLE}
        self._learning = {name: w for name, w in policy.named_parameters() if w.requires_grad}
        self._optimiser = Muon([w for w in self._learning.values() if w.ndim == 2])
        self._vectors = [w for w in self._learning.values() if w.ndim == 1]

    def update(self, step):
        rows = torch.randint(len(self._examples["action"]), (BATCH,))
        prefix, actions = self._examples["prefix"][rows], self._examples["action"][rows]
        noise, time = torch.randn_like(actions), self._model.sample_time(BATCH, "cpu")
        errors = flow_errors(self._model, prefix, actions, noise, time)
        loss = errors[~self._examples["action_is_pad"][rows]].square().mean()
        self._model.zero_grad()
        loss.backward()
        rate = RATE * min((step + 1) / WARM_UP, 1, 1.5 * (1 - step / self._steps))
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        for vector in self._vectors:
            vector.data.sub_(vector.grad.sign(), alpha=0.2 * rate)
        return loss.item()


def save(policy, processors, folder):
    """A LeRobot checkpoint, less the backbone and the tokenizer, which come from the hub."""
    with replacing_folder(folder) as scratch:
        for part in (policy.config, *processors):
            part.save_pretrained(scratch)
        weights = policy.state_dict()
        own = {
            name: weights[name] for name in weights if not name.startswith(slim.BACKBONE_WEIGHTS)
        }
        save_file(own, scratch / "model.safetensors")
        pipeline = json.loads((scratch / "policy_preprocessor.json").read_text())
        for step in pipeline["steps"]:
            for artifact in step.pop("artifacts", {}).values():
                shutil.rmtree(scratch / artifact)
                step["config"]["tokenizer_name"] = BACKBONE
        (scratch / "policy_preprocessor.json").write_text(json.dumps(pipeline, indent=2) + "\n")
        backbone = slim.backbone_sha256(BACKBONE)
        slim.Slimming(backbone_sha256=backbone, vision_layers=VISION_LAYERS).save(scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The dataset from `afterglare collect --lerobot`.")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", type=Path, default=Path("runs/smolvla"))
    options = parser.parse_args()
    chunk = {"action": [step / 20 for step in range(CHUNK)]}
    dataset = LeRobotDataset("local/demonstrations", options.data, delta_timestamps=chunk)
    policy, processors = new_policy(dataset)
    cache = partial(cached, policy, processors[0])
    rows, layouts = torch.arange(0, len(dataset), FRAME_EVERY), torch.arange(CHOICE_LAYOUTS)
    shards = cache(partial(demonstrated, dataset), rows.split(256), options.out / "demonstrations")
    shards += cache(choices, layouts.split(32), options.out / "choices") * CHOICE_WEIGHT
    work = ExpertTraining(policy, shards, options.steps)
    with FileLock(options.out / ".lock"):
        losses = optimise(work, options.steps, 0, options.out, "Expert")
        save(policy, processors, options.out / "pretrained_model")
    print(f"The loss ended at {sum(losses[-100:]) / len(losses[-100:]):.3f}.")
    print(f"Use the policy with --policy {options.out} --quality draft")


if __name__ == "__main__":
    main()
