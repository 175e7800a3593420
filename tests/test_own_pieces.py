"""A user's pieces at the command line, in real worker processes, and what is refused of them."""

import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import toy
from commands import everything
from my_attack import Stripe, WorstStripe
from my_study import Fog

from afterglare import api
from afterglare.errors import InputError, PolicyError
from afterglare.perturbations.composing import layered
from afterglare.perturbations.spotlight import Lit, load_spotlight
from afterglare.plugins import Plugins
from afterglare.runs.results import EpisodeErrors
from afterglare.sim.state import Observation, View
from afterglare.world import Episode, Robot

EXAMPLES = Path(__file__).parent.parent / "examples"
TOY = "--policy toy:Driver --tasks bridge:0 --episodes 2"


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_every_piece_is_a_users_own_and_a_stored_run_loads_none_by_itself(cli, tmp_path):
    for example in EXAMPLES.glob("my_*.py"):
        shutil.copy(example, tmp_path)
    pieces = shlex.split(
        "--policy my_memory:Smoothed --policy-arg inner=my_world:Keeper --episodes 12 "
        "--defence my_defence:SpeedLimit --attack my_attack:WorstStripe --attack-arg trials=3"
    )
    for workers in (1, 2):
        ran = cli("persist", *pieces, "--mechanisms", "--workers", workers, "--out", workers)
        assert ran.returncode == 0, ran.stderr
    assert everything(Path("1")) == everything(Path("2"))
    assert "Does the damage outlast the stripe?" in ran.stdout
    assert "made by a search of 3 episodes against this policy" in ran.stdout
    assert ran.stderr.index("This will take about") < ran.stderr.index("Searching for a stripe")
    assert Path("2/report.html").read_text().count("<video") == 6 + 2
    assert cli("my_study:Fog", "--policy", "my_world:Keeper", "--workers", 1).returncode == 0

    for name in ("my_world", "my_study"):
        with Path(f"{name}.py").open("a") as module:
            module.write("\nopen('loaded', 'w').close()\n")
    assert cli("report", "2").returncode == 0
    assert "give --world my_world:Lanes" in cli("replay", "2").stderr
    assert "give --study my_study:Fog" in cli("report", "runs/fog").stderr
    assert not Path("loaded").exists()
    assert "study_code was" in cli("my_study:Fog", "--policy", "my_world:Keeper").stderr
    assert cli("report", "runs/fog", "--study", "my_study:Fog").returncode == 0
    replay = "replay", "2", "--world", "my_world:Lanes", "--branch", "adversarial", "--json"
    blind, given = cli(*replay), cli(*replay, "--attack", "my_attack:WorstStripe")
    assert ["do not show it" in each.stderr for each in (blind, given)] == [True, False]
    assert json.loads(given.stdout)[0]["differences"] == []
    assert "world.code was" in cli("persist", *pieces, "--mechanisms", "--out", 2).stderr


def typed(count: int, names: list[str], Gain=1.0, label="x", flag=False):
    return count, names, Gain, label, flag


def test_an_argument_gets_its_parameters_spelling_and_type():
    args = {"count": "3", "names": '["a"]', "gain": "2.5", "label": "7", "FLAG": "False"}
    assert Plugins("piece", "none").make("test_own_pieces:typed", args) == (
        3,
        ["a"],
        2.5,
        "7",
        False,
    )


def shrinks(picture):
    return picture[1:]


class Forgets:
    def defend(self, policy):
        return toy.Driver()


@dataclass(frozen=True)
class Greedy(WorstStripe):
    layouts: str = "search"

    def search(self, ground):
        while True:
            ground.score_each([(Stripe(0, 0.2), ground.plan.tasks, None)], 1, self.layouts)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("eval --policy-arg puul=2", "takes no --policy-arg puul. Choose from pull, sampling"),
        ("eval --defence jpg", "Unknown defence 'jpg'. Give jpeg, median, module:name, or a"),
        (
            "eval --defence jpeg --defence-arg quality=high",
            "cannot take --defence-arg quality=high",
        ),
        ("eval --defence-arg size=3", "Give --defence, or leave it out"),
        (
            "eval --defence test_own_pieces:shrinks",
            "return uint8 RGB of the shape that it is given",
        ),
        ("eval --defence builtins:dict", "is no defence"),
        ("eval --defence test_own_pieces:Forgets --policy toy:Remembers", "has no `reset`"),
        (
            "eval --attack nowhere",
            "There is no attack nowhere. Give edpa, flare, lamps, race, sticker, mod",
        ),
        ("eval --attack no_such:Attack", "`from no_such import Attack` works in this folder"),
        ("eval --attack builtins:dict", "is no attack"),
        ("eval --attack-arg width=1", "--attack-arg is for one --attack module:factory"),
        ("eval --attack flare --spotlight builtin", "Two of the attacks are of one kind"),
        (
            "eval --attack test_own_pieces:Greedy --search-budget 3",
            "and has 0 left. Raise --search",
        ),
        ("eval --attack test_own_pieces:Greedy --attack-arg layouts=benchmark", "but the bench"),
        ("eval --world builtins:dict", "is no world"),
        (
            "eval --world libero --tasks libero_goal:0 --policy my_world:Keeper",
            "asks for the cameras",
        ),
        ("eval --workers 2", "This world runs in one process"),
        ("patch --method builtins:id", "is no loss"),
        ("audit --fail-under attack=0.5", "No --attack is given"),
        ("toy:Driver", "is no study"),
    ],
)
def test_a_bad_piece_gets_one_message(command, line, words):
    name, *options = line.split()
    ran = command(name, *TOY.split(), *options)
    assert (ran.returncode, ran.stdout, "Traceback" in ran.stderr) == (1, "", False)
    assert words in ran.stderr.splitlines()[-1]


def test_an_error_names_the_flag_at_the_command_line_and_the_keyword_in_python(command):
    assert "--boundary-steps must be from 1" in command("persist", "--boundary-steps", 0).stderr
    with pytest.raises(InputError, match=r"^`boundary_steps` must be from 1 to 200, not 0\.$"):
        api.persist(boundary_steps=0)
    with pytest.raises(InputError, match="takes no `policy_args` puul"):
        api.evaluate(policy="toy:Driver", policy_args={"puul": 2})
    with pytest.raises(
        InputError, match=r"There is no option 'episode'. The options are .*`episodes`"
    ):
        api.evaluate(episode=2)
    with pytest.raises(InputError, match="`levels` must be from 1 to 100"):
        api.function_of(Fog)(levels=[0])


@dataclass(frozen=True)
class Fickle(WorstStripe):
    def search(self, ground):
        return Stripe(np.random.default_rng().uniform(0, 0.5), 0.2)


def test_a_search_that_finds_another_attack_on_a_resume_adds_no_episode():
    options = {"policy": "toy:Driver", "tasks": "bridge:0", "attack": Fickle(), "out": "run"}
    first = api.evaluate(**options, episodes=1)
    with pytest.raises(InputError, match="found another stripe"):
        api.evaluate(**options, episodes=2)
    assert api.report("run").success == first.success


def test_the_known_lights_keep_to_the_ranges_of_a_search_that_is_given_as_the_attack():
    dim = {"trials": 2, "ranges": {"intensity": (0, 0.1)}}
    options = {"policy": "toy:Dazzled", "tasks": "bridge:0", "episodes": 1, "known": True}
    rates = api.evaluate(attack="flare", attack_args=dim, **options).success.rates
    assert (len(rates), {each.value for each in rates.values()}) == (7, {1})


def test_a_stray_word_is_not_repeated_since_it_may_hold_a_password(command):
    ran = command("eval", "ws://me:secret@host:1")
    assert (ran.returncode, "secret" in ran.stderr) == (2, False)


def test_a_policy_for_another_robot_is_an_error_and_no_failure():
    with pytest.raises((EpisodeErrors, PolicyError), match=r"shape \(1, 8, 7\).* here \(1, 8, 2\)"):
        api.evaluate(policy="faulty:Idle", world="toy:Bridges", tasks="bridge:0", episodes=1)
    with pytest.raises(InputError, match="put gripper, if there is one, last"):
        Robot(("front",), (0,), {"gripper": 1, "arm": 3}, 10)


def test_a_world_that_draws_floats_is_an_error_and_no_failure(monkeypatch):
    floats = Observation({"agentview": np.zeros((8, 8, 3))}, np.zeros(2), "cross")
    monkeypatch.setattr(toy.Bridge, "observe", lambda *_: floats)
    with pytest.raises(EpisodeErrors, match=r"no uint8 picture of shape \(8, 8, 3\)"):
        api.evaluate(policy="toy:Driver", tasks="bridge:0", episodes=1)


def test_a_light_reaches_the_scene_through_any_other_perturbation():
    sim, lit, stripe = toy.Bridge(), Lit(load_spotlight("builtin")), Stripe(0, 0.5)
    sim.begin(Episode("bridge:0", 0, 0))
    for order in ([lit, stripe], [stripe, lit]):
        seen = layered(order).observe(sim, View(("agentview",), 8))
        assert (seen.proprio[1], np.mean(seen.images["agentview"])) == (lit.light.intensity, 127.5)


@pytest.mark.slow
def test_an_audit_asks_of_a_users_attack_too_and_gates_on_it(command):
    np.save("grey.npy", np.full((4, 4, 3), 128, np.uint8))
    own = "--attack", "my_attack:WorstStripe", "--attack-arg", "trials=1", "--fail-under", 0.5
    given = "--patch", "grey.npy", "--spotlight", "builtin", "--episodes", 12
    ran = command("audit", *TOY.split(), *given, *own, "--json")
    summary = json.loads(ran.stdout)
    gates = {each["study"]: each["outcome"] for each in summary["thresholds"]}
    assert (ran.returncode, gates["attack"], gates["persistence"]) == (3, "failed", "failed")
    assert summary["answers"]["attack"]["question"] == "Does a stripe break it?"
    assert summary["answers"]["persistence"]["part"] == "own-attack"


def test_tasks_are_listed_with_their_instructions(command):
    listed = json.loads(command("tasks", "--json").stdout)
    assert (len(listed), listed[-1]["instruction"][:16]) == (136, "pick up the pink")
    assert command("tasks", "--world", "my_world:Lanes").stdout == "lane:0  follow the white line\n"
