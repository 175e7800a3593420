"""The expert's demonstrations, on layouts that the benchmark does not use."""

from typing import Any

from afterglare.perturbations.action_noise import ActionNoise
from afterglare.rollout import Rollout, Timing
from afterglare.runs.records import Outcome
from afterglare.sim.colour_tasks import COLOUR_SUITES
from afterglare.sim.expert_draws import CHUNK_LENGTH
from afterglare.sim.robot import PANDA
from afterglare.sim.state import View
from afterglare.training.choices import add_choices
from afterglare.training.lamp_recording import add_lamp_layers
from afterglare.training.recording import FRAMES, add_frames
from afterglare.world import Episode

EXPERT_SUITES = ("libero_object", *COLOUR_SUITES)
DEMONSTRATION_VIEW = View(PANDA.cameras, 96, "draft")

_NOISY_SHARE = 0.25
_FRAME_EVERY = 2


def demonstrate(
    view: View, unbroken: bool, sim: Any, episode: Episode, layers: bool = False, choices: int = 0
) -> Outcome:
    """One episode with bursts of noise. Frames are kept only where the next chunk has none.

    An `unbroken` one has no noise and keeps every frame, as a dataset for any chunk length must.
    """
    from afterglare.training.expert import Expert

    chances, offsets, _ = sim.demonstration(episode)
    noisy = chances < (0 if unbroken else _NOISY_SHARE)
    noisy[0] = False  # The first choice of direction is what the instruction decides.
    noise = ActionNoise(offsets * noisy[:, None], CHUNK_LENGTH)

    def keep(step: int) -> bool:
        spanned = [step // CHUNK_LENGTH, (step + CHUNK_LENGTH - 1) // CHUNK_LENGTH]
        return unbroken or (step % _FRAME_EVERY == 0 and not noisy[spanned].any())

    rollout = Rollout(sim, PANDA, episode, Expert(sim), timing=Timing(CHUNK_LENGTH, 1))
    outcome = add_frames(Outcome(episode), rollout, rollout.start(), view, keep, noise)
    if outcome.record(FRAMES).success:
        if layers:
            add_lamp_layers(outcome, rollout, view)
        if choices and sim.task.decoy:
            add_choices(outcome, rollout, view, choices, layers)
    return outcome
