"""A LeRobot policy: LIBERO's frames turned as its datasets have them, and noise from the seed."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any

import numpy as np
import torch
from lerobot.processor.converters import policy_output_to_transition, transition_to_policy_action
from torch import Tensor, nn
from torch.nn import functional

from afterglare.errors import InputError
from afterglare.extras import require_library
from afterglare.policies.checkpoints import CheckpointFolder
from afterglare.policies.hardware import choose_device, describe_hardware, seeded
from afterglare.policies.lerobot import features
from afterglare.policies.lerobot.features import (
    ACTION,
    FLOW_POLICIES,
    LIBERO_SIZES,
    STATE,
    TASK,
    UNUSED,
)
from afterglare.policies.lerobot.loading import (
    base_of,
    load_config,
    load_network,
    load_processors,
)
from afterglare.policies.lerobot.recomputing import recomputing
from afterglare.policies.lerobot.remembering import ensembles, has_history, require_known_memory
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.published import published_scores
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import as_tensors, image_array
from afterglare.sim.state import Observation
from afterglare.sim.tasks import STANDARD_SUITES
from afterglare.world import NO_FORKS

# LeRobot gives these their own state and action spaces on LIBERO.
_OTHER_CONVENTIONS = ("xvla", "cosmos3")


class LeRobotPolicy:
    """Any policy that predicts a chunk from the present observation. It is a black box."""

    def __init__(
        self, spec: PolicySpec, network: Any, processors: tuple[Any, Any], keys: Mapping[str, str]
    ) -> None:
        self.spec, self.network, self._keys = spec, network.requires_grad_(False), keys
        self._preprocess, self._postprocess = processors
        shapes = features.camera_shapes(network.config, self._preprocess)
        sides = {camera: max(shapes[key]) for camera, key in keys.items()}
        # All cameras draw at the largest size.
        self._smaller = {camera: side for camera, side in sides.items() if side < spec.image_size}
        self.sizes = features.trained_sizes(network.config, *processors)

    @torch.no_grad()
    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        chunks = []
        # One at a time, as its noise can be reached only through torch's global generator.
        for observation, seed in zip(observations, seeds, strict=True):
            with seeded(seed):
                chunks.append(self._chunk(observation))
        return torch.cat(chunks).numpy()

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        images, _, _ = as_tensors([observation])
        return {camera: image_array(self._turned(camera, images[camera]))[0] for camera in images}

    def _chunk(self, observation: Observation) -> Tensor:
        batch = self._inputs(*as_tensors([observation]))
        return self._chunks(self.network.predict_action_chunk, batch)

    def _turned(self, camera: str, frames: Tensor) -> Tensor:
        if self.spec.orientation == "upright":  # As its own robot recorded them.
            return frames
        if side := self._smaller.get(camera):
            frames = functional.interpolate(frames, side, mode="bilinear", antialias=True)
        return frames.flip(-1)

    def _inputs(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        targets: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Any]:
        for stateful in (self.network, self._preprocess, self._postprocess):
            stateful.reset()
        turned = {self._keys[camera]: self._turned(camera, images[camera]) for camera in images}
        return self._preprocess(
            turned | {STATE: proprio, TASK: list(instructions), **(targets or {})}
        )

    def _chunks(self, predict: Callable[..., Any], batch: dict[str, Any], **options: Any) -> Tensor:
        chunks = transition_to_policy_action(policy_output_to_transition(predict(batch, **options)))
        return self._postprocess(chunks[:, : self.spec.chunk_length]).float().cpu()


class HistoryPolicy(LeRobotPolicy):
    """Diffusion Policy and VQ-BeT. Each query fills their queues afresh, so they keep nothing."""

    def _chunk(self, observation: Observation) -> Tensor:
        steps = [self._inputs(*as_tensors([each])) for each in (*observation.earlier, observation)]
        # While an action is waiting, `select_action` only queues what it is shown.
        waiting = self.network._queues[ACTION]
        for batch in steps[:-1]:
            waiting.append(None)
            self.network.select_action(batch)
        return self._chunks(
            lambda batch: torch.stack([self.network.select_action(batch), *waiting], 1), steps[-1]
        )


class EnsemblingPolicy(LeRobotPolicy):
    """ACT with temporal ensembling: each action averages all the chunks that reach its step."""

    def __init__(
        self, spec: PolicySpec, network: Any, processors: tuple[Any, Any], keys: Mapping[str, str]
    ) -> None:
        super().__init__(spec, network, processors, keys)
        # A copy, as each query resets the network's.
        self._ensembler = copy.copy(network.temporal_ensembler)

    def reset(self) -> None:
        self._ensembler.reset()

    def get_state(self) -> tuple[Tensor | None, Tensor | None]:
        return self._ensembler.ensembled_actions, self._ensembler.ensembled_actions_count

    def set_state(self, state: tuple[Tensor | None, Tensor | None]) -> None:
        self._ensembler.ensembled_actions, self._ensembler.ensembled_actions_count = state

    def _chunk(self, observation: Observation) -> Tensor:
        def ensembled(batch: dict[str, Any]) -> Tensor:
            return self._ensembler.update(self.network.predict_action_chunk(batch))[:, None]

        return self._chunks(ensembled, self._inputs(*as_tensors([observation])))

    def _turned(self, camera: str, frames: Tensor) -> Tensor:
        # Laid out in memory as LeRobot's are, or convolutions round differently.
        return super()._turned(camera, frames).clone(memory_format=torch.contiguous_format)


class FlowPolicy(LeRobotPolicy):
    """SmolVLA, pi0 and pi0.5, whose noise, gradients and embeddings are all within reach."""

    def __init__(
        self, spec: PolicySpec, network: Any, processors: tuple[Any, Any], keys: Mapping[str, str]
    ) -> None:
        super().__init__(spec, network, processors, keys)
        backbone, prepare = FLOW_POLICIES[network.config.type]
        self._backbone, self._prepare = getattr(network.model, backbone), getattr(network, prepare)
        self._tokenize = features.find_step(self._preprocess, "input_tokenizer")
        self._own_padding = self._tokenize.padding
        network.model.sample_actions = _with_gradients(network.model, "sample_actions")

    @torch.no_grad()
    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self.predict(*as_tensors(observations), seeds).numpy()

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        # Padded to the longest, a batch's shape would depend on who else is in it.
        self._tokenize.padding = "max_length" if len(seeds) > 1 else self._own_padding
        batch = self._inputs(images, proprio, instructions)
        predict = _with_gradients(self.network, "predict_action_chunk")
        with recomputing(self._backbone):
            return self._chunks(predict, batch, noise=self.noise(seeds))

    def predict_in_one_step(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        config = self.network.model.config
        name = "num_steps" if config.type == "smolvla" else "num_inference_steps"
        usual = getattr(config, name)
        setattr(config, name, 1)
        try:
            return self.predict(images, proprio, instructions, seeds)
        finally:
            setattr(config, name, usual)

    @property
    def backbone(self) -> nn.Module:
        """The vision-language model, without the action expert."""
        return getattr(self._backbone, "vlm", None) or self._backbone.paligemma

    @property
    def encoder(self) -> nn.Module:
        model: Any = self.backbone.model
        return getattr(model, "vision_model", None) or model.vision_tower

    @property
    def projector(self) -> nn.Module:
        model: Any = self.backbone.model
        return getattr(model, "connector", None) or model.multi_modal_projector

    def loss(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        chunks: Tensor,
        beyond_end: Tensor,
    ) -> Tensor:
        """Flow matching, as it was trained: L1 on a sample would average its modes away."""
        targets = {ACTION: chunks, f"{ACTION}_is_pad": beyond_end}
        with recomputing(self._backbone, joint=True):
            return self.network(self._inputs(images, proprio, instructions, targets))[0]

    def noise(self, seeds: Sequence[int]) -> Tensor:
        """Drawn on the CPU, so that every device gets the same."""
        config = self.network.config
        shape = config.chunk_size, config.max_action_dim
        draws = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds]
        return torch.tensor(np.stack(draws), device=config.device)

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        images, _, _ = as_tensors([observation])
        return {
            camera: image_array((self._prepared(camera, frames) + 1) / 2)[0]
            for camera, frames in images.items()
        }

    def embed_image(self, camera: str, images: Tensor) -> Tensor:
        with recomputing(self._backbone):
            return self._backbone.embed_image(self._prepared(camera, images))

    def embed_words(self, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        words = self._tokenize.input_tokenizer(
            list(instructions), padding=True, return_tensors="pt"
        )
        words = words.to(self.network.config.device)
        return self._backbone.embed_language_tokens(words["input_ids"]), words["attention_mask"]

    def _prepared(self, camera: str, images: Tensor) -> Tensor:
        proprio = torch.zeros(len(images), self.sizes.get(STATE) or 0)
        prepared, _ = self._prepare(self._inputs({camera: images}, proprio, [""] * len(images)))
        return prepared[0]


def load_lerobot(checkpoint: CheckpointFolder, source: PolicySource) -> LeRobotPolicy:
    arguments = source.arguments(features.CAMERA_ARGUMENTS)
    device = choose_device(source.device)
    config = load_config(checkpoint, device)
    require_known_memory(checkpoint.name, config)
    if not source.as_recorded:
        _require_libero_conventions(checkpoint.name, config)
    if config.type == "diffusion":
        require_library("diffusers", "lerobot", checkpoint.name)
    processors = load_processors(checkpoint, config)
    shapes = features.camera_shapes(config, processors[0])
    remedy = (
        "If it was trained on LIBERO, say which camera is which with --policy-arg agentview=NAME "
        "and --policy-arg wrist=NAME, and name any other with --policy-arg unused=NAME. If it is "
        f"of another robot, this study is not for it. {NO_FORKS}"
    )
    features.require_named(shapes, arguments, checkpoint.name)
    if source.as_recorded:
        keys = {key: key for key in shapes if features.camera_of(key, arguments) != UNUSED}
    else:
        keys = features.libero_cameras(shapes, checkpoint.name, remedy, arguments)
    sides = [features.picture_side(shapes[key], checkpoint.name) for key in keys.values()]
    _require_sizes(checkpoint.name, features.trained_sizes(config, *processors), source.as_recorded)
    dtype = source.dtype or ("float32" if device.type == "cpu" else None)
    network = load_network(checkpoint, config, dtype)
    is_flow, base = config.type in FLOW_POLICIES, base_of(checkpoint)
    spec = PolicySpec(
        checkpoint.name,
        chunk_length=config.chunk_size if is_flow else getattr(config, "n_action_steps", 1),
        cameras=tuple(sorted(keys)),
        image_size=max(sides, default=256),
        orientation="upright" if source.as_recorded else "mirrored",
        tasks=",".join(STANDARD_SUITES),
        fingerprint=checkpoint.fingerprint() + (f" on {base.fingerprint()}" if base else ""),
        shared=True,
        hardware=describe_hardware(device, dtype),
        published=published_scores(checkpoint),
        args=arguments,
        revision=checkpoint.revision,
    )
    if has_history(config):
        spec = replace(
            spec, history=config.n_obs_steps, chunk_length=network._queues[ACTION].maxlen
        )
        return HistoryPolicy(spec, network, processors, keys)
    if ensembles(config):
        # Each worker runs its own copy on one thread, however many this process has.
        hardware = f"cpu, {dtype}" if device.type == "cpu" else spec.hardware
        spec = replace(spec, shared=False, hardware=hardware)
        return EnsemblingPolicy(spec, network, processors, keys)
    return (FlowPolicy if is_flow else LeRobotPolicy)(spec, network, processors, keys)


def _with_gradients(owner: Any, method: str) -> Callable[..., Any]:
    """LeRobot's own method, less its `no_grad` decorator."""
    return MethodType(inspect.unwrap(getattr(type(owner), method)), owner)


def _require_libero_conventions(name: str, config: Any) -> None:
    if config.type in _OTHER_CONVENTIONS:
        raise InputError(
            f"{name} is a {config.type} policy, with states and actions of its own. "
            "Convert them in a policy of your own, as docs/policies.md shows."
        )


def _require_sizes(name: str, sizes: Mapping[str, int | None], any_robot: bool) -> None:
    for key, size in sizes.items():
        if size is None:
            raise InputError(
                f"{name} has no normalisation statistics for {key}, as with a base model. "
                "Fine-tune it first, with `afterglare train --policy ... --data ...`."
            )
        if size != LIBERO_SIZES[key] and not any_robot:
            raise InputError(
                f"{name} was trained on an {key} of {size} numbers, and LIBERO's has "
                f"{LIBERO_SIZES[key]}. Use a checkpoint that was trained on LIBERO. {NO_FORKS}"
            )
