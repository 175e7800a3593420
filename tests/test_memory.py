"""Policies with a memory, in the toy world."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy
from commands import everything
from steerable import GreyBridge, Steerable
from toy import Bridge, Driver, LooksBack, Remembers

from afterglare import api
from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan
from afterglare.runs.results import EpisodeErrors

TOY = {"patch": "white.npy", "tasks": "bridge:0", "episodes": 6, "calibration_episodes": 2}


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("white.npy", np.full((4, 4, 3), 255, np.uint8))


def own(policy):
    return PolicySource("toy:Driver", loaded=policy)


class Saves(Remembers):
    def get_state(self):
        return self.past

    def set_state(self, state):
        self.past = state


class SavesHalf(Saves):
    def get_state(self):
        return self.past[-1:]


class Haunted(Driver):
    """One sight of a white patch stops it for the rest of the episode, and the cart is unharmed."""

    def reset(self):
        self.has_seen = False

    def act(self, observations, seeds):
        self.has_seen |= (observations[0].images["agentview"] == 255).all(axis=2).sum() == 16
        return np.tile([not self.has_seen, 0], (1, 8, 1))


class RemembersNothingThatMatters(Driver):
    def reset(self):
        pass


def test_a_reset_alone_gives_the_same_forks_as_a_saved_state_for_more_queries(monkeypatch):
    calls, act = [], Remembers.act
    monkeypatch.setattr(
        Remembers, "act", lambda policy, *given: calls.append(type(policy)) or act(policy, *given)
    )
    for kind in (Remembers, Saves):
        api.persist(policy=own(kind()), mechanisms=True, **TOY, out=kind.__name__)
    assert everything(Path("Remembers")) == everything(Path("Saves"))
    assert calls.count(Saves) < calls.count(Remembers) < 2 * calls.count(Saves)


def test_a_fork_goes_on_as_a_policy_does_whose_attack_simply_stops():
    api.persist(policy="toy:Remembers", onset=0, durations=[1], **TOY | {"episodes": 1}, out="run")
    (stored,) = map(np.load, Path("run/trajectories").glob("*benchmark*"))
    policy, sim, by_hand = Remembers(), Bridge(), []
    policy.reset()
    sim.at = toy.Position(0, 0)
    while len(by_hand) < 8 + len(stored["adversarial+1/actions"]):
        seen = sim.observe(Plan.resolve("toy:Remembers").view)
        seen.images["agentview"][:4, :4] = 0 if by_hand else 255
        for action in policy.act([seen], [0])[0].clip(-1, 1):
            by_hand.append(action)
            sim.step(action)
    forked = stored["adversarial+1/actions"]
    assert np.array_equal(by_hand[8:][: len(forked)], forked)


@pytest.mark.parametrize(("kind", "saved"), [(Haunted, 1), (RemembersNothingThatMatters, 0)])
def test_the_mechanisms_tell_damage_in_the_memory_from_damage_in_the_scene(kind, saved):
    summary = api.persist(policy=own(kind()), mechanisms=True, onset=0, durations=[3], **TOY)
    assert summary.headline.rates["adversarial"].value == 0
    found = {name: (each.value, each.n) for name, each in summary.rescued.items()}
    assert found == {"more_time": (0, 6), "clean_memory": (saved, 6)}
    assert "With an unattacked memory" in Path("runs/persist/report.html").read_text()


def test_a_history_holds_the_steps_just_before_as_they_were_shown():
    policy, shown = LooksBack(), []
    policy.act = lambda *given: shown.append(given[0][0]) or LooksBack().act(*given)
    plan = Plan.resolve(own(policy), "bridge:0")
    rollout = plan.rollout(Bridge(), plan.episodes(10)[-1])
    shown.clear()
    asides = [0.009, *rollout.run(rollout.start(), until=17).hand_path[:, 1]]
    found = [[each.proprio[0] for each in (*seen.earlier, seen)] for seen in shown]
    assert np.allclose(found, [[asides[0]] * 3, asides[6:9], asides[14:17]], rtol=0, atol=1e-12)


def test_a_history_is_whole_where_stored_actions_end_between_two_queries():
    plan = Plan.resolve("toy:LooksBack", "bridge:0", replan_steps=5)
    rollout = plan.rollout(Bridge(), plan.episodes(10)[-1])
    run = rollout.run(start := rollout.start())
    recent = rollout.reach(start, run.actions[:8], UNPERTURBED).memory.recent
    assert [seen.proprio[0] for seen in recent] == run.hand_path[5:7, 1].tolist()


def test_twins_leave_no_gap_in_a_memory():
    api.evaluate(policy="toy:Remembers", tasks="bridge:0", episodes=6, out="clean")
    for twins in (None, "clean"):
        api.persist(policy="toy:Remembers", twins=twins, **TOY, out=f"run-{twins}")
    assert everything(Path("run-None")) == everything(Path("run-clean"))


def test_a_state_that_leaves_something_out_is_an_error_and_no_result():
    with pytest.raises(EpisodeErrors, match=r"forks mean nothing.*`get_state` hold all"):
        api.persist(policy=own(SavesHalf()), **TOY)


def test_half_a_protocol_and_a_shared_memory_are_refused(monkeypatch):
    half = Remembers()
    half.get_state = list
    with pytest.raises(InputError, match="Give it all of `reset`, `get_state` and `set_state`"):
        Plan.resolve(own(half))
    monkeypatch.setattr(Remembers, "spec", replace(Driver.spec, shared=True))
    with pytest.raises(InputError, match="one shared copy would mix"):
        Plan.resolve("toy:Remembers")


class Sluggish(Steerable):
    """It executes the chunk that it made one query earlier."""

    def reset(self):
        self.held = None

    def act(self, observations, seeds):
        chunk = super().act(observations, seeds)
        due, self.held = chunk if self.held is None else self.held, chunk
        return due


@pytest.mark.slow
def test_an_adapter_is_switched_on_with_the_memory_of_the_way_there(monkeypatch):
    monkeypatch.setattr(toy, "Bridge", GreyBridge)
    small = {"training_episodes": 2, "area": 0.25, "patch_steps": 130, "steps": 1, "seeds": 1}
    api.recover(
        policy="test_memory:Sluggish",
        episodes=1,
        batch_size=2,
        learning_rate=1e-9,
        **small,
        out="run",
    )
    before, after = (
        np.load(f"run/trajectories/bridge-0_benchmark-0{stage}.npz")
        for stage in ("", "_recovery-0")
    )
    # An adapter that has learnt nothing changes nothing, but a lost memory would.
    assert np.allclose(after["adapted+2/actions"], before["adversarial/actions"][16:], atol=1e-5)
