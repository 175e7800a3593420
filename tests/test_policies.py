from pathlib import Path

import pytest

from afterglare.errors import InputError, PolicyError
from afterglare.policies.protocol import PolicySpec
from afterglare.runs.plan import Plan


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
    with pytest.raises(PolicyError, match="Choose from"):
        PolicySpec("mine", cameras=("front",))
    (tmp_path / "policy.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        Plan.resolve(str(tmp_path))


def test_more_actions_than_a_chunk_holds_are_refused():
    with pytest.raises(InputError, match="--replan-steps must be from 1 to 8, not 9"):
        Plan.resolve("faulty:Idle", replan_steps=9)
