import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from afterglare import plugins
from afterglare.errors import InputError, PolicyError, SetupError
from afterglare.policies.loading import load_policy
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan
from afterglare.sim.robot import PANDA
from afterglare.sim.state import View
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.success import Evaluation
from afterglare.tools.policy_checks import check_policy, first_observation
from afterglare.world import Episode


def test_new_weights_behind_the_same_factory_are_another_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def settings(weight):
        Path("weights.txt").write_text(weight)
        return Plan.resolve("faulty:FromFile").settings()

    with pytest.raises(PolicyError, match=r"trial observation .*weights\.txt"):
        Plan.resolve("faulty:FromFile")
    assert settings("0.1") == settings("0.1") != settings("0.2")
    with pytest.raises(PolicyError, match="returned NaN"):
        settings("nan")


def test_a_policy_with_noise_of_its_own_can_still_resume():
    assert Plan.resolve("toy:unseeded").settings() == Plan.resolve("toy:unseeded").settings()


def test_what_is_no_policy_is_refused(tmp_path):
    with pytest.raises(PolicyError, match="returned a dict, which is not a policy"):
        Plan.resolve("builtins:dict")
    with pytest.raises(InputError, match=r"asks for the cameras \('front',\).* another --world"):
        Plan.resolve("my_world:Keeper", world="libero")
    (tmp_path / "policy.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        Plan.resolve(str(tmp_path))


def test_more_actions_than_a_chunk_holds_are_refused():
    with pytest.raises(InputError, match="--replan-steps must be from 1 to 8, not 9"):
        Plan.resolve("faulty:Idle", replan_steps=9)


def test_an_entry_point_names_a_policy(tmp_path, monkeypatch):
    about = tmp_path / "lab_policies-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-policies\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[afterglare.policies]\nour-vla = faulty:Idle\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_entry_points", plugins._entry_points.__wrapped__)
    assert Plan.resolve("our-vla").settings() == Plan.resolve("faulty:Idle").settings()
    with pytest.raises(InputError, match=r"Unknown policy 'our-vl'\. Give builtin, .*our-vla"):
        Plan.resolve("our-vl")


def test_a_folder_that_is_no_checkpoint_is_refused(tmp_path):
    for content in (None, '{"model_type": "llama"}'):
        if content:
            (tmp_path / "config.json").write_text(content)
        with pytest.raises(InputError, match=r"is no checkpoint of a policy\. Name a folder"):
            Plan.resolve(str(tmp_path))


@pytest.mark.parametrize(
    ("config", "extra"),
    [('{"type": "smolvla"}', "lerobot"), ('{"model_type": "openvla"}', "openvla")],
)
def test_a_missing_extra_is_named_before_any_weight_is_fetched(
    tmp_path, monkeypatch, config, extra
):
    fetched = []

    def download(repository, allow_patterns, **_):
        fetched.extend(allow_patterns)
        return tmp_path

    (tmp_path / "config.json").write_text(config)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SetupError, match=rf'some/model needs .* pip install "\.\[{extra}\]"'):
        Plan.resolve("some/model")
    assert fetched == ["config.json"]


def test_a_hub_id_opens_as_its_folder_does(tiny, monkeypatch):
    folder = tiny("openvla")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: folder)
    spec = Plan.resolve("openvla/openvla-7b-finetuned-libero-goal").spec
    assert spec.fingerprint == Plan.resolve(str(folder)).spec.fingerprint
    assert spec.published == {"libero_goal": 0.792}


def test_hardware_that_is_not_there_or_not_for_this_policy_is_refused(tiny):
    with pytest.raises(InputError, match="cannot use --device cuda:99"):
        Plan.resolve(PolicySource(str(tiny("oft")), device="cuda:99"))
    with pytest.raises(InputError, match="--device and --dtype are for"):
        Plan.resolve(PolicySource("builtin", dtype="bfloat16"))


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        (lambda chunks: chunks, []),
        (lambda chunks: chunks * [1, 1, 1, 1, 1, 1, -1], ["Gripper"]),
        (lambda chunks: np.concatenate([chunks[..., :6], chunks[..., 6:] > 0], -1), ["Gripper"]),
        (lambda chunks: chunks * [50, 50, 50, 1, 1, 1, 1], ["Actions"]),
        (lambda chunks: chunks + np.random.normal(0, 1e-4, chunks.shape), ["Repeats"]),
        (lambda chunks: np.full_like(chunks, -1), ["Camera agentview", "Camera wrist"]),
    ],
)
def test_the_doctor_names_each_broken_convention(simulator, change, failed):
    builtin, sim = load_policy("builtin"), simulator("libero_object:0")
    start = first_observation(View(size=96, quality="draft"), sim, Episode(sim.task.id, 0, 0))
    policy = SimpleNamespace(spec=builtin.spec, act=lambda *given: change(builtin.act(*given)))
    assert [
        check.name for check in check_policy(policy, PANDA, [start]) if not check.passed
    ] == failed


@pytest.mark.slow
def test_the_doctor_passes_the_example_and_saves_what_it_sees(cli, tmp_path):
    examples = Path(__file__).parent.parent / "examples"
    options = "--policy", "my_policy:TowardsRed", "--tasks", "colour_invariant:0"
    result = cli("doctor", *options, PYTHONPATH=str(examples))
    assert result.returncode == 0, result.stdout + result.stderr
    assert Image.open(tmp_path / "runs/doctor/wrist.png").size == (64, 64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "attack"), [("libero_object:0,1", "patch"), ("colour_dependent", "spotlight")]
)
def test_the_bundled_attacks_harm_the_bundled_policy(simulator, tasks, attack):
    plan = Plan.resolve("builtin", tasks)
    study = Evaluation(plan, *Evaluate(**{attack: "builtin"}).attacks(plan.spec))

    def breaks(episode):
        rollout = plan.rollout(sim := simulator(episode.task), episode)
        start, shown = rollout.start(), study.conditions(sim, episode)["adversarial"]
        return not rollout.run(start, shown).success and rollout.run(start).success

    # It stops at six, the fewest broken episodes that can be conclusive.
    in_turn = sorted(plan.episodes(20), key=lambda episode: episode.init_state)
    assert len(list(islice(filter(breaks, in_turn), 6))) == 6
