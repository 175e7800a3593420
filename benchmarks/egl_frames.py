"""For gpu.py: draws a lit, textured scene again and again with MuJoCo alone, and says how."""

import time

import mujoco
import numpy as np
from OpenGL import GL

DRAWS, SIZE = 50, 256
SCENE = """<mujoco>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1="1 1 1" rgb2=".2 .2 .2" width="64"
      height="64"/>
    <material name="tiles" texture="tiles" texrepeat="20 20" reflectance=".2"/>
  </asset>
  <worldbody>
    <light pos=".3 0 2"/>
    <camera name="front" pos="0 -1 .6" xyaxes="1 0 0 0 .4 1"/>
    <geom type="plane" size="2 2 1" material="tiles"/>
    <geom type="sphere" size=".15" pos="0 0 .2" rgba="1 0 0 1"/>
  </worldbody>
</mujoco>"""

model = mujoco.MjModel.from_xml_string(SCENE)
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, SIZE, SIZE) as renderer:
    renderer.update_scene(data, "front")
    first, began = renderer.render().astype(int), time.perf_counter()
    apart = np.abs([renderer.render() - first for _ in range(DRAWS)])
    seconds, name = (time.perf_counter() - began) / DRAWS, GL.glGetString(GL.GL_RENDERER).decode()
red, *others = first[SIZE // 2, SIZE // 2]
assert red > 50 + max(others), "the red ball is not in the picture"
assert apart.mean() < 2, "two draws of one state look different"
print(
    f"{name} draws a frame in {1000 * seconds:.2g} ms, and {np.count_nonzero(apart)} values of "
    f"{DRAWS} further draws differ, by up to {apart.max()}/255"
)
