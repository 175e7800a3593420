"""Every command of every recipe, on tiny models and the real simulator."""

import itertools
import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import BASE_MODEL

from afterglare.cli.app import app
from afterglare.perturbations.base import UNPERTURBED
from afterglare.policies.checkpoints import POLICY_FILE
from afterglare.policies.source import PolicySource
from afterglare.rollout import Rollout
from afterglare.studies.collect import Collect
from afterglare.studies.estimate import most_queries
from afterglare.studies.train import Train
from afterglare.tools.estimating import read_commands

FOLDER = Path(__file__).parent.parent / "recipes"
RECIPES, LIGHT_RECIPES = sorted(FOLDER.glob("*.sh")), sorted(FOLDER.glob("light-*.sh"))
STAND_INS = {
    "moojink/openvla-7b-oft-finetuned-libero-10": ("oft", {"suites": ("libero_10",)}),
    "moojink/openvla-7b-oft-finetuned-libero-goal": ("oft", {"suites": ("libero_goal",)}),
    "openvla/openvla-7b-finetuned-libero-10": ("openvla", {"suites": ("libero_10",)}),
    "HuggingFaceVLA/smolvla_libero": ("smolvla", {"side": 64}),
    "builtin:smolvla": ("smolvla", {"side": 64}),
    "lerobot/smolvla_base": ("smolvla", BASE_MODEL),
    "lerobot/pi05_base": ("pi05", BASE_MODEL),
}
DATASETS = ("lerobot/libero", "lerobot/libero_10_image", "lerobot/libero_goal_image")
# Appended to each command: the last value of an option wins.
RUN = "--tasks colour_dependent:0 --episodes 1 --quality draft"
FIT = "--steps 1 --batch-size 2"
SMALL = {
    "collect": f"{RUN} --image-size 64",
    "patch": f"{RUN} {FIT}",
    "train": FIT,
    "harden": f"{RUN} {FIT}",
    "eval": RUN,
    "colour": RUN,
    "persist": f"{RUN} --calibration-episodes 1",
    "spotlight": f"{RUN} --trials 1 --subsets 1 --search-episodes 1 --curve-episodes 0",
    "ablate": f"{RUN} {FIT}",
    "recover": f"{RUN} {FIT} --patch-steps 1 --training-episodes 1 --seeds 1 --false-alarms 0.9",
    "compare": "",
}


def commands(recipe):
    """What bash would run, with every loop and variable worked out."""
    listed = subprocess.check_output(
        ["bash", recipe], env=os.environ | {"LIST_ONLY": "1"}, text=True
    )
    return [shlex.split(line)[1:] for line in listed.splitlines()]


def options_of(recipe, name):
    """For each `name` command, every option with the word after it."""
    return [
        {word: after for word, after in itertools.pairwise(words) if word.startswith("--")}
        for command, *words in commands(recipe)
        if command == name
    ]


@pytest.mark.parametrize("recipe", LIGHT_RECIPES, ids=lambda path: path.stem)
def test_models_that_are_compared_have_the_same_training_and_the_same_search(recipe):
    trainings = options_of(recipe, "train") + options_of(recipe, "ablate")
    own = ("--policy", "--augment", "--out", "--spotlight", "--episodes")
    budgets = [{key: each[key] for key in each if key not in own} for each in trainings]
    assert budgets == [budgets[0]] * len(budgets)

    def policies(*names):
        return {each["--policy"] for name in names for each in options_of(recipe, name)}

    trained = {each["--out"] for each in options_of(recipe, "train")}
    assert policies("spotlight") == policies("spotlight", "eval", "colour") == trained


def test_table_3_replays_the_demonstrations_of_each_checkpoints_own_suite():
    runs = options_of(FOLDER / "persistence-table-3.sh", "recover")
    assert {each["--policy"]: each.get("--data") for each in runs} == {
        "moojink/openvla-7b-oft-finetuned-libero-10": "lerobot/libero_10_image",
        "moojink/openvla-7b-oft-finetuned-libero-goal": "lerobot/libero_goal_image",
    }


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_the_recipe_states_its_queries_and_gradient_steps(recipe, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = "\n".join(shlex.join(["afterglare", *each]) for each in commands(recipe))
    queries, steps, trained, collected, plans = 0, 0, {}, {}, {}
    for command in read_commands(listed.encode()):
        if isinstance(command, Collect):
            collected[str(command.home)] = command.tasks
        elif isinstance(command, Train):
            steps += command.steps
            # What it makes is asked as often as these are, and on these tasks.
            like = "builtin" + ":smolvla" * (command.policy.name != "builtin")
            trained[str(command.home)] = like, collected.get(command.data)
        else:
            name, tasks = trained.get(command.policy.name, (command.policy.name, None))
            command.tasks = command.tasks or tasks
            if name in STAND_INS:
                name = str(tiny(STAND_INS[name][0], **STAND_INS[name][1]))
            alone = {
                "policy": PolicySource(name),
                "defence": None,
                "defence_args": {},
                "dtype": None,
            }
            if (key := (type(command), name, command.tasks)) not in plans:
                plans[key] = command.model_copy(update=alone).plan()
            works = command.works_left(plan := plans[key])
            queries += most_queries(plan, works)
            steps += sum(each.gradient_steps for each in works)
    stated = f"up to about {float(f'{queries:.2g}'):,.0f} queries, and {steps:,} gradient steps."
    assert stated in recipe.read_text()


def test_a_recipe_is_estimated_before_it_starts(tmp_path):
    fake = tmp_path / "afterglare"
    fake.write_text('#!/bin/sh\necho "$1"\nif [ "$1" = estimate ]; then wc -l; fi')
    fake.chmod(0o700)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    for recipe in RECIPES:
        ran = subprocess.check_output(["bash", recipe], env=os.environ | path, text=True)
        names = [each[0] for each in commands(recipe)]
        assert ran.split() == ["estimate", str(len(names)), *names]


def run(*arguments):
    app([str(each) for each in arguments], standalone_mode=False)


@pytest.fixture
def brief_episodes(monkeypatch, libero_here):
    """A random network never succeeds, so all but the expert's episodes are cut to two chunks."""
    from afterglare.sim.simulator import Simulator

    def briefly(method):
        def limited(sim, episode):
            limit = 200 if episode.layouts == "demonstration" else 9
            monkeypatch.setattr(sim, "task", replace(sim.task, step_limit=limit))
            return method(sim, episode)

        return limited

    for name in ("begin", "demonstration"):
        monkeypatch.setattr(Simulator, name, briefly(getattr(Simulator, name)))


def judge_by_the_attack(monkeypatch):
    """`recover` needs successes and onsets, which a random network never has."""
    run = Rollout.run

    def judged(rollout, origin, perturbation=UNPERTURBED, **options):
        trajectory = run(rollout, origin, perturbation, **options)
        return replace(trajectory, success=perturbation is UNPERTURBED)

    monkeypatch.setattr(Rollout, "run", judged)
    monkeypatch.setattr("afterglare.studies.recover.episodes.find_onset", lambda *_: 0)
    for count in ("_FOR_A_PATCH", "_FOR_THE_THRESHOLD", "_FOR_THE_RANGE"):
        monkeypatch.setattr(f"afterglare.studies.recover.stages.{count}", 1)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_episodes", "unsaved_figures")
@pytest.mark.parametrize(
    "recipe",
    # These two repeat the others' commands for more models.
    [
        pytest.param(
            each, marks=[pytest.mark.sweep] * (each.stem in ("leaderboard", "light-colour-tasks"))
        )
        for each in RECIPES
    ],
    ids=lambda path: path.stem,
)
def test_the_recipe_runs_to_its_reports(recipe, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Other tests film, but none a patch that is pasted after the policy's resize.
    if recipe.stem != "persistence-table-2":
        monkeypatch.setattr("afterglare.studies.running.film_examples", lambda *_: None)
    listed = commands(recipe)
    assert len(listed) >= 2
    for command, *options in listed:
        for index, word in enumerate(options):
            if word in STAND_INS:
                kind, shape = STAND_INS[word]
                options[index] = tiny(kind, **shape)
            elif word in DATASETS:
                run("collect", "--lerobot", *SMALL["collect"].split(), "--out", "libero")
                options[index] = "libero/lerobot"
        if command == "recover":
            judge_by_the_attack(monkeypatch)
        if "--queries" in options:  # FLARE stands in for the race.
            del options[(at := options.index("--queries")) : at + 2]
        run(command, *options, *SMALL[command].split())

        out = Path(options[options.index("--out") + 1])
        product = {
            "collect": "lerobot/meta/info.json" if "--lerobot" in options else "run.json",
            "harden": "encoder.safetensors",
            "patch": "patch.safetensors",
            "train": "pretrained_model/model.safetensors" if "--policy" in options else POLICY_FILE,
        }.get(command, "report.html")
        assert (out / product).exists()
        if command in ("eval", "colour", "persist", "spotlight", "recover"):
            summary = json.loads((out / "summary.json").read_text())
            assert (summary["finished"], summary["errors"]) == (1, {})
