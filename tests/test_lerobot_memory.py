"""LeRobot's policies with a memory, against LeRobot's own loop on the simulator."""

import importlib.util
import json
import shutil
from dataclasses import replace

import lerobot_reference
import numpy as np
import pytest

from afterglare.errors import InputError, SetupError
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import Stateful, query_batch, reset
from afterglare.runs.plan import Plan

pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")

TASK, STEPS = "libero_object:0", 26
ENSEMBLING = {"chunk_size": 10, "n_action_steps": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "chunk_history_shared"),
    [
        ("diffusion", {"n_obs_steps": 3}, (6, 3, True)),
        ("vqbet", {"cameras": ("image",), "action_chunk_size": 3}, (3, 5, True)),
        ("act", ENSEMBLING | {"temporal_ensemble_coeff": 0.01}, (1, 1, False)),
    ],
    ids=["diffusion", "vqbet", "act"],
)
def test_an_episode_equals_lerobots_and_a_fork_has_its_bits(
    tiny, simulator, kind, options, chunk_history_shared
):
    folder, sim = tiny(kind, side=64, **options), simulator(TASK)
    plan = Plan.resolve(str(folder), TASK, quality="draft")
    assert (plan.spec.chunk_length, plan.spec.history, plan.spec.shared) == chunk_history_shared
    (episode,) = plan.episodes(1)
    rollout = plan.rollout(sim, episode)
    run = rollout.run(rollout.start(), until=STEPS)
    for boundary in (2, 1):
        fork = rollout.run(run.points[boundary], until=STEPS)
        assert np.array_equal(fork.actions, run.actions[8 * boundary :])
    theirs = lerobot_reference.closed_loop(folder, sim, episode, plan.view, STEPS)
    assert np.array_equal(run.actions, theirs)

    step = 18
    seen = run.queries[step].observation
    reset(plan.policy)
    lone = replace(seen, earlier=())
    forgetful = query_batch(plan.policy, [lone], [episode.policy_seed(step)])[0, 0]
    assert np.abs(forgetful - theirs[step]).max() > 1e-6


def edited(folder, copy, **changes):
    config = shutil.copytree(folder, copy) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return str(copy)


def test_a_coefficient_of_zero_still_ensembles_on_known_hardware(tiny):
    policy = load_policy(str(tiny("act", side=64, temporal_ensemble_coeff=0.0, **ENSEMBLING)))
    assert isinstance(policy, Stateful)
    assert policy.spec.hardware == "cpu, float32"


def test_imagenets_weights_are_not_fetched(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", None)
    folder, weights = tiny("diffusion", side=64, n_obs_steps=3), "ResNet18_Weights.IMAGENET1K_V1"
    assert load_policy(edited(folder, tmp_path / "copy", pretrained_backbone_weights=weights))


def test_a_memory_that_n_obs_steps_does_not_show_is_refused(tiny, tmp_path):
    from lerobot.policies.factory import make_policy_config

    folder = shutil.copytree(tiny("diffusion", side=64, n_obs_steps=3), tmp_path / "tdmpc")
    make_policy_config("tdmpc", device="cpu").save_pretrained(folder)
    with pytest.raises(InputError, match=r"tdmpc policy that remembers.*`reset`"):
        load_policy(str(folder))


def test_without_diffusers_only_diffusion_is_refused(tiny, monkeypatch):
    diffusion = tiny("diffusion", side=64, n_obs_steps=3)
    act = tiny("act", side=64, temporal_ensemble_coeff=0.0, **ENSEMBLING)
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "diffusers" and find(name, *rest)
    )
    assert load_policy(str(act))
    with pytest.raises(SetupError, match=r'needs diffusers.*pip install "\.\[lerobot\]"'):
        load_policy(str(diffusion))
