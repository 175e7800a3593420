"""Where time and memory go as an `exact` scene opens, draws and steps."""

import cProfile
import pstats
import sys

from common import median_seconds, status_gb

from afterglare.rollout import Rollout
from afterglare.sim import gl
from afterglare.sim.robot import PANDA
from afterglare.sim.simulator import Simulator
from afterglare.sim.state import View
from afterglare.sim.tasks import find_task
from afterglare.training.expert import Expert
from afterglare.world import Episode


def open_scene():
    sim = Simulator(find_task(sys.argv[1] if sys.argv[1:] else "libero_object:0"))
    sim.reset(sim.layouts.benchmark(0))
    physics = status_gb("RssAnon")
    sim.observe(View())
    return sim, physics


gl.configure_worker(None, may_load_torch=False)
sim, physics = open_scene()
print(f"Libraries {status_gb('RssFile'):.2f} GB, Python and physics {physics:.2f} GB, ", end="")
print(f"pictures {status_gb('RssAnon') - physics:.2f} GB")
sim.close()
with cProfile.Profile() as profile:
    sim, _ = open_scene()
pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(14)

cameras = sim._cameras["exact"]
for label, hidden in {"all meshes": [], "no meshes": cameras._culling._meshes}.items():
    cameras._camera.fixedcamid = cameras._model.camera("agentview").id
    cameras._arrange(hidden)
    print(f"A frame with {label}: {1000 * median_seconds(lambda: cameras._render(256)):.0f} ms")

rollout = Rollout(sim, PANDA, Episode(sim.task.id, 0, 0), Expert(sim))
start = rollout.start()
actions = rollout.run(start).actions
sim.restore(start.snapshot)
with cProfile.Profile() as profile:
    for action in actions:
        sim.step(action)
pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(14)
