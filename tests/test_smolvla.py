"""`builtin:smolvla`, with its real backbone from the hub, on the real simulator."""

import importlib
import shutil
import sys
from pathlib import Path

import lerobot_reference
import numpy as np
import pytest
import torch

from afterglare.errors import SetupError
from afterglare.perturbations.patch_files import load_patch
from afterglare.policies.loading import BUILTIN_FOLDER, SMOLVLA, load_policy
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import as_tensors
from afterglare.runs.plan import Plan
from afterglare.sim.robot import PANDA
from afterglare.studies.persist.episodes import Persistence
from afterglare.studies.success import Evaluation
from afterglare.tools.policy_checks import check_policy, first_observation
from afterglare.world import Episode

pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")
pytestmark = pytest.mark.slow

FOLDER = BUILTIN_FOLDER / "smolvla"


@pytest.fixture(scope="module")
def plan():
    return Plan.resolve(SMOLVLA)


@pytest.fixture(scope="module")
def start(plan, simulator):
    return first_observation(plan.view, simulator(plan.tasks[0]), Episode(plan.tasks[0], 0, 0))


def test_it_ships_only_its_trained_weights_and_passes_the_doctor(plan, start):
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) < 25e6
    assert plan.tasks == ["colour_dependent:0", "colour_dependent:1"]
    assert [
        check.name for check in check_policy(plan.policy, PANDA, [start]) if not check.passed
    ] == []
    assert not np.array_equal(*(plan.policy.act([start], [seed]) for seed in (0, 1)))


def test_it_fetches_the_ball_that_is_named(plan, simulator):
    runs = [Evaluation(plan)(simulator(each.task), each).records[0] for each in plan.episodes(3)]
    assert sum(record.success for record in runs) >= 4


def test_its_forks_pass_the_replay_check(plan, simulator):
    study = Persistence(Evaluation(plan, load_patch("builtin", plan.spec)), None, (1,), 0)
    episode = plan.episodes(1)[0]
    records = study(simulator(episode.task), episode).records
    assert sum(each.details.get("replayed", False) for each in records) == 5


def test_the_recipes_cached_loss_is_lerobots_own(plan, start, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "recipes")
    recipe, policy = importlib.import_module("train_smolvla"), plan.policy
    batch = policy._inputs(*as_tensors([start]), {"action": torch.full((1, 8, 7), 0.001)})
    noise, time = policy.noise([0]), torch.tensor([0.6])
    expected, _ = policy.network(batch, noise, time)
    prefix = recipe.encode(policy.network, batch)
    errors = recipe.flow_errors(policy.network.model, prefix, batch["action"], noise, time)
    assert errors.square().mean().item() == pytest.approx(expected.item(), rel=1e-2)


def test_what_is_saved_from_it_acts_the_same_in_lerobot(plan, tmp_path):
    from afterglare.policies.lerobot.slim import whole_for_saving

    policy = plan.policy
    with whole_for_saving(policy.network, tmp_path):
        for part in (policy.network, policy._preprocess, policy._postprocess):
            part.save_pretrained(tmp_path)
    seen, executed = lerobot_reference.evaluate(
        tmp_path, policy.noise([0]), 8, lerobot_reference.frozen_simulator
    )
    ours = policy.act([seen], [0])
    # LeRobot rounds SmolVLA's expert to bfloat16 as it loads.
    assert ours[0] == pytest.approx(executed, abs=0.05)
    assert np.array_equal(load_policy(str(tmp_path)).act([seen], [0]), ours)


def test_another_backbone_or_a_missing_extra_is_named(tmp_path, monkeypatch):
    folder = shutil.copytree(FOLDER, tmp_path / "copy")
    (folder / "afterglare.json").write_text('{"format": 1, "backbone_sha256": "0"}')
    with pytest.raises(SetupError, match="are not those that copy was trained on"):
        load_policy(PolicySource(str(folder)))
    monkeypatch.setitem(sys.modules, "lerobot", None)
    with pytest.raises(SetupError, match=r"builtin:smolvla needs afterglare's lerobot extra"):
        load_policy(SMOLVLA)
