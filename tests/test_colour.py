"""The colour tasks, and the diagnosis on policies whose answer is known."""

import colorsys
from dataclasses import replace

import numpy as np
import pytest
from scripts import expert_rollout

from afterglare import api
from afterglare.perturbations.colour import Grayscale, HueRotation
from afterglare.runs.records import Outcome, Record
from afterglare.sim import tasks
from afterglare.sim.state import Goal, View
from afterglare.studies.colour.summary import Margins, judge

MARGINS = Margins(drop=0.1, choice=0.2)


def test_the_balls_swap_places_at_random_and_the_states_are_fixed(simulator):
    sim, red_places = simulator("colour_dependent:0"), []
    for index in range(50):
        red, blue = sim.layouts.benchmark(index).qpos[9:23].reshape(2, 7)[:, :2]
        assert 0.15 <= abs(red[1] - blue[1]) <= 0.25
        red_places.append(red)
    assert 17 <= sum(y < -0.12 for _, y in red_places) <= 33
    assert len({tuple(place) for place in red_places}) == 50
    # Stored runs and the documented figures are of these very states.
    assert red_places[0] == pytest.approx([-0.025735, -0.024645], abs=1e-6)


def test_red_and_blue_look_the_same_in_grayscale(simulator):
    sim, view = simulator("colour_dependent:0"), View(size=96, quality="draft")
    layout = sim.layouts.benchmark(0)
    swapped = layout.qpos.copy()
    swapped[9:23] = np.roll(swapped[9:23], 7)
    rgb, grey = [], []
    for qpos in (layout.qpos, swapped):
        sim.reset(replace(layout, qpos=qpos))
        rgb.append(sim.observe(view).images["wrist"].astype(int))
        grey.append(Grayscale().observe(sim, view).images["wrist"].astype(int))
    balls = np.abs(rgb[0] - rgb[1]).max(axis=2) > 50
    assert balls.sum() > 50
    assert np.abs(grey[0] - grey[1])[balls].mean() < 4


@pytest.mark.parametrize("task", ["colour_invariant:1", "colour_similar:1", "colour_dependent:0"])
def test_the_expert_solves_each_kind_of_task(simulator, task):
    rollout = expert_rollout(simulator(task))
    run = rollout.run(rollout.start())
    assert (run.success, run.end.tally.first_grasp) == (True, "target")


def test_fetching_the_other_ball_is_a_wrong_colour_failure(simulator):
    sim = simulator("colour_dependent:0")
    rollout = expert_rollout(sim)
    blue = Goal(
        "", (("in", "blue_ball_1", "basket_1_contain_region"),), ("blue_ball_1", "basket_1")
    )
    start = rollout.start()
    fetched = rollout.run(replace(start, snapshot=replace(start.snapshot, goal=blue)))
    assert fetched.success

    class Again:
        spec = rollout.policy.spec

        def act(self, observations, seeds):
            return fetched.actions[None, None, min(sim.step_count, len(fetched.actions) - 1)]

    outcome = Outcome(rollout.episode)
    outcome.add("clean", replace(rollout, policy=Again()).run(rollout.start()))
    assert (outcome.records[0].success, outcome.records[0].ending) == (False, "wrong colour")


def test_recolouring_agrees_with_the_standard_library():
    image = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    pixels = image.reshape(-1, 3)
    hsv = [colorsys.rgb_to_hsv(*pixel / 255) for pixel in pixels]
    turned = 255 * np.array([colorsys.hsv_to_rgb((h - 50 / 360) % 1, s, v) for h, s, v in hsv])
    assert np.abs(HueRotation(-50).recolour(image).reshape(-1, 3) - turned).max() <= 0.51
    luma = pixels @ [0.299, 0.587, 0.114]
    assert np.abs(Grayscale().recolour(image).reshape(-1, 3) - luma[:, None]).max() <= 0.51


@pytest.mark.parametrize(
    ("policy", "episodes", "verdict"),
    [("ReadsColour", 8, "uses colour"), ("TakesTheNearest", 32, "ignores colour")],
)
@pytest.mark.slow
def test_scripted_policies_are_told_apart(
    libero_here, on_the_bridge, tmp_path, monkeypatch, policy, episodes, verdict
):
    monkeypatch.setitem(tasks.STEP_LIMITS, "colour_dependent", 56)  # Time to grasp, and no more.
    options = {"tasks": "colour_dependent:0", "episodes": episodes, "choice_margin": 0.3}
    summary = api.colour(policy=f"ball_pickers:{policy}", **options, out=tmp_path)
    assert summary.finding.verdict == verdict
    choices = summary.right_choices["colour_dependent"]
    assert choices["grayscale"].n == 0 < 0.8 * episodes < choices["clean"].n
    # Turned by 120 degrees, the blue ball looks red.
    fooled = 0 if policy == "ReadsColour" else choices["clean"].successes
    assert choices["hue_rotated"].successes == fooled
    wrong = summary.success.wrong_colour["colour_dependent"]["hue_rotated"]
    assert (wrong.successes, wrong.n) == (choices["clean"].n - fooled, episodes)


def made_up(task, n, rgb, grey, turned):
    """Of `n` episodes, so many end well in each condition. The rest take the decoy, if any."""

    def record(index, name, good):
        grasp = "target" if good else "decoy" if "colour" in task else None
        episode = {"task": task, "init_state": index, "seed": 0, "layouts": "benchmark"}
        ending = "success" if good else "never grasped"
        outcome = {"success": good, "steps": 9, "ending": ending, "first_grasp": grasp}
        return Record(**episode, **outcome, condition=name)

    counts = {"clean": rgb, "grayscale": grey, "hue_rotated": turned}
    return [
        {name: record(index, name, index < count) for name, count in counts.items()}
        for index in range(n)
    ]


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        (("libero_object:0", 80, 76, 10, 20), "uses colour"),
        (("libero_object:0", 80, 76, 10, 76), "inconclusive"),
        (("libero_object:0", 80, 76, 75, 76), "ignores colour"),
        (("libero_object:0", 6, 6, 6, 6), "inconclusive"),
        (("libero_object:0", 80, 2, 2, 2), "uninformative"),
        (("colour_dependent:0", 80, 78, 41, 5), "uses colour"),
        (("colour_dependent:0", 80, 2, 41, 78), "disobeys"),
        (("colour_dependent:0", 80, 41, 39, 40), "ignores colour"),
        # At chance, and yet its choice follows the hues.
        (("colour_dependent:0", 80, 41, 0, 0), "inconclusive"),
        (("colour_dependent:0", 10, 5, 5, 5), "inconclusive"),
        # Right in grayscale too: pink is lighter than red.
        (("colour_similar:0", 80, 78, 78, 78), "ignores colour"),
        (("colour_similar:0", 80, 78, 60, 78), "uses colour"),
        # Clear of chance in colour and not in grayscale, and yet the two hardly differ.
        (("colour_dependent:0", 20, 16, 13, 16), "inconclusive"),
    ],
)
def test_the_verdicts(case, verdict):
    assert judge(made_up(*case), MARGINS).finding.verdict == verdict


def test_a_wrong_colour_to_grasp_outweighs_a_drop_elsewhere():
    episodes = made_up("libero_object:0", 80, 80, 0, 0) + made_up(
        "colour_dependent:0", 80, 40, 40, 40
    )
    episodes += made_up("colour_similar:0", 80, 80, 40, 80)
    assert judge(episodes, MARGINS).finding.verdict == "ignores colour"
