"""Records the layers of a few frames of an episode, and reads them back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome
from afterglare.sim.layers import LayeredScene
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View
from afterglare.training.frames import Frames, chunks_from
from afterglare.training.recording import FRAMES, Told
from afterglare.world import Episode, Scene

if TYPE_CHECKING:
    from afterglare.training.layered import LayeredFrames

_STEPS, _PROPRIO = f"{FRAMES}/steps", f"{FRAMES}/proprio"


@dataclass(frozen=True)
class LayerRecorder:
    """Keeps `before` frames up to the grasp, and `after` frames of the rest.

    It keeps the layers for lights if it has `lamps`, and otherwise those for sheets. A `lean`
    above 1 moves its frames towards the start, where a policy chooses what to go for.
    """

    plan: Plan
    before: int
    after: int
    lamps: Sequence[Spotlight] = ()
    lean: float = 1

    def __call__(self, sim: Scene, episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        run = rollout.run(start := rollout.start())
        grasps = (point.step for point in run.points.values() if point.tally.has_grasped)
        grasp, rng = next(grasps, run.steps), episode.stream("frames")
        spans = (0, grasp, self.before), (grasp, run.steps, self.after)
        steps = {
            min(
                int(first + (last - first) * ((at + rng.random()) / count) ** self.lean),
                run.steps - 1,
            )
            for first, last, count in spans
            for at in range(count)
        }
        layers, senses = [], []

        def watch(step: int) -> None:
            if step in steps:
                layers.append(cast(LayeredScene, sim).layers(self.plan.view, self.lamps))
                senses.append(sim.observe(View(cameras=())))

        rollout.play(start, run.actions[: max(steps) + 1], watch)
        Told(instruction=senses[0].instruction).add_to(outcome.add(FRAMES, run))
        outcome.arrays[_STEPS] = np.array(sorted(steps))
        outcome.arrays[_PROPRIO] = np.array([each.proprio for each in senses])
        for camera in self.plan.view.cameras:
            for name in self._kept:
                stack = np.array([getattr(each[camera], name) for each in layers])
                outcome.arrays[f"{FRAMES}/{camera}/{name}"] = stack
        return outcome

    def load(self, folder: RunFolder, episodes: Sequence[Episode]) -> "LayeredFrames":
        from afterglare.training.layered import LayeredFrames

        stored, view = [folder.arrays(episode) for episode in episodes], self.plan.view
        chunks = [chunks_from(each[f"{FRAMES}/actions"], each[_STEPS], 1) for each in stored]
        actions, beyond_end = map(np.concatenate, zip(*chunks, strict=True))
        told = [
            Told.of(folder.results[episode][0]).instruction
            for episode, each in zip(episodes, stored, strict=True)
            for _ in each[_STEPS]
        ]

        def joined(key: str) -> np.ndarray:
            return np.concatenate([each.pop(key) for each in stored])

        layers = {c: {n: joined(f"{FRAMES}/{c}/{n}") for n in self._kept} for c in view.cameras}
        frames = Frames({}, joined(_PROPRIO), actions, told, beyond_end)
        stands = np.array([lamp.position for lamp in self.lamps])
        return LayeredFrames(frames, layers, stands, view.auto_exposure)

    @property
    def _kept(self) -> tuple[str, ...]:
        return ("plain", "points", "lamps") if self.lamps else ("plain", "surface", "sheets")
