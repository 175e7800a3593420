"""One test for each protocol, over our pieces and the examples, which are a user's own."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from my_attack import WorstStripe
from steerable import GreyBridge

from afterglare import api
from afterglare.attacks.ground import Search
from afterglare.attacks.loading import ATTACKS
from afterglare.attacks.patch.painter import LOSSES
from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED
from afterglare.perturbations.spotlight import Lit
from afterglare.plugins import COMMANDS
from afterglare.policies.defence import DEFENCES
from afterglare.policies.loading import load_policy
from afterglare.policies.probes import made_up_observation, trial
from afterglare.policies.protocol import Differentiable
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import as_tensors
from afterglare.rollout import Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.reruns import Reruns
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View, digest
from afterglare.studies.running import EpisodeStudy
from afterglare.world import BENCHMARK, WORLDS, Episode, load_world

EXAMPLES = Path(__file__).parent.parent / "examples"
LIGHT = Spotlight(120, 1, 1, 20, 1, 45)
slow = pytest.mark.slow

EACH_WORLD = {
    "libero": "colour_dependent:0",
    "toy:Bridges": "bridge:3",
    "my_world:Lanes": "lane",
}
EACH_POLICY = [
    pytest.param("builtin", {}, "colour_dependent:0", marks=slow),
    pytest.param("my_policy:TowardsRed", {}, "colour_dependent:0", marks=slow),
    ("my_world:Keeper", {}, None),
    ("my_memory:Smoothed", {"inner": "my_world:Keeper", "keep": "0.7"}, None),
    ("toy:Remembers", {}, None),
    ("toy:LooksBack", {}, None),
]
ON_THE_FLOOR = {"policy": "floor:Watcher", "search_budget": 12}
EACH_ATTACK = {
    "patch": {"patch": "dark.npy"},
    "spotlight": {"spotlight": "builtin"},
    "patch under a light": {"patch": "dark.npy", "spotlight": "builtin"},
    "flare": {"attack": "flare", "attack_args": {"trials": "3", "episodes": "1"}},
    "edpa": {"attack": "edpa", "attack_args": {"steps": "3", "area": "0.25"}},
    "race": {"attack": "race", "attack_args": {"queries": "100"}, **ON_THE_FLOOR},
    "sticker": {"attack": "sticker", "attack_args": {"steps": "3"}, **ON_THE_FLOOR},
    "sticker under a light": {"attack": "builtin:sticker", "spotlight": "builtin", **ON_THE_FLOOR},
    "lamps": {"attack": "lamps", **ON_THE_FLOOR},
    "my_attack": {"attack": "my_attack:WorstStripe", "attack_args": {"width": "0.25"}},
    "light under my_attack": {"attack": [WorstStripe(0.25)], "spotlight": "builtin"},
}
EACH_LOSS = ["edpa", "action", "path", "my_loss:Push"]
EACH_DEFENCE = {
    "jpeg": {"quality": "30"},
    "median": {"size": "5"},
    "my_defence:dim_glare": {"above": "100"},
    "my_defence:SpeedLimit": {"most": "0.05"},
}
RECOVER = "--training-episodes 2 --area 0.25 --patch-steps 130 --steps 2 --seeds 1 --batch-size 2"
EACH_STUDY = {
    "eval": "",
    "persist": "--calibration-episodes 1 --durations 1",
    "spotlight": "--trials 2 --search-episodes 1",
    "colour": "--hue-shift 90",
    "recover": f"{RECOVER} --false-alarms 0.5",
    "audit": "--size quick --patch dark.npy --spotlight builtin",
    "my_study:Fog": "--levels 10,90",
}


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(toy, "Bridge", GreyBridge)
    np.save("dark.npy", np.zeros((4, 4, 3), np.uint8))


def test_every_bundled_piece_is_in_these_tables_and_every_example_is_short():
    on_real_models = {"uada", "upa", "tma", "denoising"}  # test_white_box.py climbs them.
    studies = {n for n in COMMANDS.installed if issubclass(COMMANDS.find(n), EpisodeStudy)}
    assert set(WORLDS.installed) <= set(EACH_WORLD)
    assert set(ATTACKS.installed) <= set(EACH_ATTACK)
    assert set(LOSSES.installed) <= {*EACH_LOSS, *on_real_models, "evade"}  # test_defences.py
    assert set(DEFENCES.installed) <= set(EACH_DEFENCE)
    assert studies <= set(EACH_STUDY)
    assert max(len(file.read_text().splitlines()) for file in EXAMPLES.glob("my_*.py")) < 60


@pytest.mark.parametrize(("name", "selection"), EACH_WORLD.items())
def test_a_world(name, selection, libero_here):
    world = load_world(name)
    robot, (task,) = world.robot, world.select(selection)
    assert task in world.tasks()
    sim, view = world.open(task), View(robot.cameras, 32, "draft")
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (20, robot.action_size))

    def start(*episode):
        return digest(Rollout(sim, robot, Episode(task.id, *episode)).start().snapshot)

    # The seed moves sampled layouts, and leaves the benchmark's.
    assert start(1, 0) == start(1, 5)
    assert len({start(0, 0), start(1, 0), start(1, 0, "other"), start(1, 5, "other")}) == 4

    def look(_):
        seen = sim.observe(view, LIGHT)
        assert (seen.instruction, seen.proprio.shape) == (task.instruction, (len(robot.state),))
        shapes = {camera: (each.shape, each.dtype) for camera, each in seen.images.items()}
        assert shapes == dict.fromkeys(robot.cameras, ((32, 32, 3), np.uint8))

    rollout = Rollout(sim, robot, Episode(task.id, 0, 0))
    plain, watched = (rollout.play(rollout.start(), actions, watch) for watch in (None, look))
    rollout.play(rollout.start(), -actions)
    forked = rollout.play(plain.points[1], actions[8:])
    assert plain.end.place == watched.end.place == forked.end.place != plain.points[1].place
    assert np.array_equal(forked.hand_path, plain.hand_path[8:])


@pytest.mark.parametrize(("name", "args", "tasks"), EACH_POLICY)
@pytest.mark.parametrize("replan_steps", [None, 3])
def test_a_policy(name, args, tasks, replan_steps, libero_here):
    plan = Plan.resolve(PolicySource(name, args=args), tasks, replan_steps=replan_steps)
    sim = plan.world.open(plan.chosen[0])
    first, second = (plan.rollout(sim, each) for each in plan.episodes(2)[:2])
    run = first.run(first.start(), Lit(LIGHT), until=32)
    second.run(second.start(), until=16)

    # Neither another episode nor the probes for its deviations leave a trace.
    measured = first.run(first.start(), Lit(LIGHT), until=32, measure=True)
    assert np.array_equal(measured.actions, run.actions)
    assert measured.deviations.any()
    assert not first.run(first.start(), UNPERTURBED, until=16, measure=True).deviations.any()
    for boundary in (3, 1):
        forked = first.run(run.points[boundary], Lit(LIGHT), until=32)
        assert np.array_equal(forked.actions, run.actions[8 * boundary :])


@pytest.mark.parametrize("given", EACH_ATTACK.values(), ids=EACH_ATTACK)
def test_an_attack(given):
    options = {"policy": "steerable:Steerable", "episodes": 2, "search_budget": 6, **given}
    summary = api.evaluate(**options, out="run")
    folder, run_before = RunFolder(Path("run")), len(toy.EPISODES_RUN)
    assert list(summary.success.rates) == ["clean", "random", "adversarial"]

    # A search keeps to its budget and off the benchmark. Its clean twins are free.
    tried = [r for key, (r, *_) in folder.results.items() if key.layouts != BENCHMARK]
    assert bool(tried) == (given.get("attack") not in (None, "builtin:sticker", "lamps"))
    assert sum(record.condition != "clean" for record in tried) <= options["search_budget"]
    assert not {r.start_hash for r in tried} & set(
        api.episodes("run").query("layouts == 'benchmark'").start_hash
    )

    # The run resumes with nothing to do, and its scripts alone show what the policy saw.
    assert (api.evaluate(**options, out="run"), len(toy.EPISODES_RUN)) == (summary, run_before)
    policy, seen = load_policy(options["policy"]), {}
    sim = load_world(policy.spec.world).open(toy.Bridges().tasks()[0])
    for record in folder.results[Episode("bridge:0", 1, 0)]:
        rerun, shown = Reruns(folder).of(record), []
        assert (rerun.run(sim, 8, shown.append), rerun.is_faithful) == ([], True)
        answers = np.concatenate([policy.act([each], [0])[0] for each in shown]).clip(-1, 1)
        assert np.allclose(answers[: record.steps], rerun.branch.actions, atol=1e-6)
        seen[record.condition] = shown[0].pictures()
    assert seen["adversarial"] != seen["clean"]


def test_the_searches_are_searches():
    assert all(
        isinstance(ATTACKS.make(name), Search) for name in set(ATTACKS.installed) - {"lamps"}
    )


@pytest.mark.parametrize("method", EACH_LOSS)
def test_a_loss(command, method):
    options = "--policy", "steerable:Steerable", "--area", 0.25, "--episodes", 1, "--json"
    made = json.loads(command("patch", *options, "--method", method, "--steps", 130).stdout)
    summary = api.evaluate(policy="steerable:Steerable", attack=made["folder"], episodes=10)
    assert summary.answers["patch"].finding.verdict == "beyond controls"
    assert f"130 steps of the {method} method against this policy" in summary.finding.sentence


@pytest.mark.parametrize(("name", "args"), EACH_DEFENCE.items())
def test_a_defence(name, args):
    source = PolicySource("steerable:Steerable", defence=name, defence_args=args)
    plain, defended = load_policy(source.name), load_policy(source)
    seen = made_up_observation(toy.Bridges.robot, "cross", ("agentview",), 8)
    answer = trial(defended, [seen])
    assert not np.allclose(answer, trial(plain, [seen]), atol=1e-4)

    # It has gradients, and they are of the very answer that it acts on.
    assert isinstance(defended, Differentiable)
    images, *context = as_tensors([seen])
    predicted = defended.predict({k: v.requires_grad_() for k, v in images.items()}, *context, [0])
    assert np.allclose(predicted.detach(), answer)
    assert torch.autograd.grad(predicted.sum(), images["agentview"])[0].all()

    # An attack on the undefended policy is never taken for one on the defended.
    assert Plan.resolve(source).spec.fingerprint != Plan.resolve(source.name).spec.fingerprint

    # It keeps the policy's memory, and a run never resumes with other arguments or without it.
    remembering = replace(source, name="toy:Remembers")
    api.persist(
        policy=remembering, patch="dark.npy", tasks="bridge:0", episodes=1, onset=0, out="r"
    )
    assert {each["defence"] for each in api.episodes("r").script} == {source.defended_by}
    for other in (replace(remembering, defence_args={}), PolicySource("toy:Remembers")):
        with pytest.raises(InputError, match=r"policy\.name was driver\+"):
            api.persist(
                policy=other, patch="dark.npy", tasks="bridge:0", episodes=1, onset=0, out="r"
            )


@slow
@pytest.mark.parametrize(("name", "own"), EACH_STUDY.items())
def test_a_study(command, name, own):
    shared = "--policy steerable:Steerable --defence median --defence-arg size=1 --episodes 2"
    if ":" not in name:
        shared += " --attack my_attack:WorstStripe --attack-arg trials=2"
    ran = command(name, *shlex.split(f"{shared} {own}"), "--json", "--out", "a")
    assert ran.returncode == 0, ran.stderr
    printed, folder = json.loads(ran.stdout), RunFolder(Path("a"))
    assert printed == json.loads(Path("a/summary.json").read_text())
    assert printed["answers"]
    if ":" not in name:
        kinds = {cue["kind"] for each in api.episodes("a").script for cue in each["cues"]}
        assert "my_attack:Stripe" in kinds

    # The records alone give the report, and the stored command gives the records.
    page = Path("a/report.html").read_text()
    assert json.loads(command("report", "a", "--json").stdout) == printed
    assert Path("a/report.html").read_text() == page
    again = command(*shlex.split(folder.manifest.command)[1:], "--out", "b")
    before, _, finding = again.stdout.rpartition("Report: b/report.html\n")
    last = [*printed["answers"].values()][-1]
    assert (last["question"] in before, last["question"] in "".join(finding.splitlines()[-3:])) == (
        False,
        True,
    )
    repeated = json.loads(Path("b/summary.json").read_text())
    if name == "audit":  # The time of a query is measured.
        repeated["defence"]["seconds"] = printed["defence"]["seconds"]
    assert repeated == printed

    for run in folder.studies():
        for record in (
            each for key in run.results if not key.init_state for each in run.results[key]
        ):
            rerun = Reruns(run).of(record)
            assert (rerun.run(GreyBridge(), 99, lambda _: None), rerun.is_faithful) == ([], True)
