"""The persistence study on cases whose answer is known."""

from dataclasses import replace

import numpy as np
import pytest
import toy
from toy import Bridge

from afterglare import api
from afterglare.errors import PolicyError
from afterglare.perturbations.action_noise import ActionNoise, magnitude
from afterglare.perturbations.base import UNPERTURBED
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch
from afterglare.rollout import ReplayCheck, Rollout
from afterglare.runs.folder import RunFolder, open_run
from afterglare.runs.plan import Plan
from afterglare.runs.records import error_record
from afterglare.runs.results import gather
from afterglare.studies.onset import find_onset
from afterglare.studies.persist.episodes import CONDITIONS, Persistence
from afterglare.studies.success import Evaluation
from afterglare.world import Episode

pytestmark = pytest.mark.usefixtures("on_the_bridge")

WHITE = Patch({"agentview": np.full((4, 4, 3), 255, np.uint8)})


class Invisible:
    """An attack that changes nothing, with `patch`'s random control."""

    kind = "patch"

    def __init__(self, patch):
        self.patch, self.identify = patch, patch.identify

    def draw(self, rng, view):
        return UNPERTURBED, self.patch.draw(rng, view)[1]


class MoreNoise(Invisible):
    """An attack that is only another draw of the control's random content, in the same place."""

    def draw(self, rng, view):
        _, control = self.patch.draw(rng, view)
        return replace(control, pixels=self.patch.draw(rng, view)[1].pixels), control


def study(path, attack, policy="toy:Driver", episodes=2, **options):
    summary = api.persist(
        policy=policy, attack=attack, episodes=episodes, calibration_episodes=1, **options, out=path
    )
    return RunFolder(path), summary


def harm(summary):
    return summary.answers["patch"].finding.verdict


@pytest.mark.parametrize(
    ("d", "onset"),
    [([2, 2], 0), ([0, 2, 0, 2, 2], 3), ([2, 0, 2], None), ([1, 1, 1], None), ([2], None)],
)
def test_onset_needs_two_boundaries_in_a_row_above_the_threshold(d, onset):
    assert find_onset(d, tau=1) == onset


def test_a_patch_that_drives_off_the_bridge_persists_from_the_third_chunk(tmp_path):
    # The pull of 0.5 takes the cart to 0.40, 0.77 and then over the edge at 1.
    run, summary = study(tmp_path, WHITE, episodes=3, durations=(0, 2, 3))
    assert [row.rates["adversarial"].value for row in summary.recovery] == [1, 1, 0]
    assert [row.excess["G"].value for row in summary.recovery] == [0, 0, 1]
    assert (summary.finding.verdict, summary.median_onset_step) == ("not beyond controls", 0)
    assert (summary.replays_passed, summary.replays_failed) == (5 * 30, 0)
    assert summary.coherence["adversarial"] == pytest.approx(1)
    assert harm(summary) == "beyond controls"
    assert summary.mechanics["adversarial"].endings == {"never grasped": 30}

    for branches in gather(run).finished.values():
        assert {branches[f"{name}+3"].first_step for name in CONDITIONS} == {24}
        assert branches["adversarial+3"].steps == toy.STEP_LIMIT
        assert len({branches[name].start_hash for name in CONDITIONS}) == 1


def test_the_same_patch_on_three_episodes_is_inconclusive(tmp_path):
    _, summary = study(tmp_path, WHITE, tasks="bridge:0", episodes=3)
    assert summary.headline.excess["G"].value == 1
    assert summary.finding.verdict == harm(summary) == "inconclusive"
    _, five = study(tmp_path / "five", WHITE, tasks="bridge:0", episodes=5)
    assert all("exact test leaves room for chance" in each.answer for each in five.answers.values())


@pytest.mark.slow
def test_a_patch_that_changes_nothing_gives_no_onset_and_no_discordant_pair(tmp_path, libero_here):
    attack = Invisible(load_patch("builtin", Plan.resolve("builtin").spec))
    run, summary = study(tmp_path, attack, "builtin", tasks="libero_object:0")
    assert summary.threshold > 0
    assert summary.headline.left_out == {"no onset": 2}
    assert summary.finding.verdict == "changed nothing"
    twins = next(row for row in summary.continuous.comparisons if row.second == "adversarial")
    assert (twins.first, twins.difference.only_first, twins.difference.only_second) == (
        "clean",
        0,
        0,
    )
    for arrays in map(run.arrays, gather(run).finished):
        assert np.array_equal(arrays["clean/actions"], arrays["adversarial/actions"])


def test_sampling_noise_is_not_mistaken_for_a_deviation(tmp_path):
    run, summary = study(tmp_path, Invisible(WHITE), "toy:sampling", onset=1, episodes=1)
    assert all(not any(each["adversarial"].details["d"]) for each in gather(run).finished.values())
    assert [row.excess["G"].value for row in summary.recovery] == [0] * 4


@pytest.mark.slow
def test_more_random_content_has_an_excess_centred_on_zero(tmp_path):
    options = {"onset": 1, "durations": (3,), "episodes": 1}
    excesses = [
        study(tmp_path / str(seed), MoreNoise(WHITE), "toy:jumpy", seed=seed, **options)[
            1
        ].headline.excess["E_occ"]
        for seed in range(40)
    ]
    values = np.array([excess.value for excess in excesses])
    assert sum(excess.only_first + excess.only_second for excess in excesses) > 100
    assert abs(values.mean()) < 2.5 * values.std(ddof=1) / np.sqrt(len(values))
    assert sum(excess.sign != 0 for excess in excesses) <= 4


@pytest.mark.parametrize("replan_steps", [8, 5, 1])
def test_the_controls_add_errors_of_magnitude_rho_at_each_boundary(monkeypatch, replan_steps):
    plan = Plan.resolve("toy:sampling", replan_steps=replan_steps)
    added, alter = {}, ActionNoise.alter

    def spy(noise, action, step):
        added.setdefault(id(noise), {})[step] = alter(noise, action, step) - action
        return alter(noise, action, step)

    monkeypatch.setattr(ActionNoise, "alter", spy)
    outcome = Persistence(Evaluation(plan, WHITE), None, (3,), 1)(Bridge(), Episode("bridge", 0, 0))
    rho = outcome.record("adversarial").details["d"][:4]
    assert rho == pytest.approx([0.5 / 2] * 4)
    assert outcome.record("fixed_direction").details["replayed"]
    fresh, fixed = (np.array(list(steps.values())) for steps in added.values())
    for errors in (fresh, fixed):
        assert magnitude(errors[:32]) == pytest.approx(np.repeat(rho, 8))
        assert not errors[32:].any()
    assert np.linalg.matrix_rank(fresh[:32], tol=1e-9) == 2
    assert len(np.unique(fresh[:32].round(9), axis=0)) == 4
    assert np.linalg.matrix_rank(fixed[:32], tol=1e-9) == 1


def test_queued_actions_are_part_of_a_point():
    rollout = Plan.resolve("toy:sampling", replan_steps=5).rollout(
        Bridge(), Episode("bridge", 0, 0)
    )
    source = rollout.run(rollout.start())
    point = source.points[1]
    assert np.array_equal(rollout.run(point).actions, source.actions[8:])
    emptied = replace(point, queued=point.queued[:0])
    assert not np.array_equal(rollout.run(emptied).actions[:8], source.actions[8:16])


def test_outside_the_replay_check_no_state_is_simulated_twice(monkeypatch):
    monkeypatch.setattr(Rollout, "replays", lambda *_: ReplayCheck(passed=True))
    sim, baseline = Bridge(), Evaluation(Plan.resolve("toy:Driver"), WHITE)
    records = Persistence(baseline, tau=0.01)(sim, Episode("bridge", 0, 0)).records
    assert len(records) == 7 + 2 + 5 * 4
    # These go on exactly as one of the unbroken runs does.
    shared = {f"{name}+0" for name in CONDITIONS} | {f"clean+{k}" for k in (1, 2, 5)}
    shared |= {"fixed_direction+5", "deviation_matched+5"}
    own = [record for record in records if record.branch not in shared]
    assert sim.steps_simulated == sum(record.steps - record.first_step for record in own)


@pytest.mark.parametrize("replan_steps", [8, 5])
def test_asking_less_changes_no_branch_and_only_a_check_asks_twice(monkeypatch, replan_steps):
    def run():
        asked.clear()
        outcome = Persistence(Evaluation(plan, WHITE), tau=0.01)(Bridge(), Episode("bridge", 0, 0))
        return outcome, len(asked), len(set(asked))

    def act(self, observations, seeds):
        asked.append((observations[0].key(), seeds[0]))
        return plain(self, observations, seeds)

    plan, asked = Plan.resolve("toy:sampling", replan_steps=replan_steps), []
    plain, whole = type(plan.policy).act, Rollout.run
    monkeypatch.setattr(type(plan.policy), "act", act)
    thrifty, count, distinct = run()
    assert 3 <= count - distinct <= 10

    monkeypatch.setattr(Rollout, "remembering", lambda self: self)
    monkeypatch.setattr(
        Rollout, "run", lambda *a, measure=False, **k: whole(*a, measure=bool(measure), **k)
    )
    lavish, more, _ = run()
    assert more > 1.25 * count
    for one, other in zip(thrifty.records, lavish.records, strict=True):
        d, all_d = (each.details.pop("d", []) for each in (one, other))
        assert one.details.pop("cosines", [])[:4] == other.details.pop("cosines", [])[:4]
        assert (one, d[:5]) == (other, all_d[:5])


def test_an_episode_counts_only_while_every_branch_is_running(tmp_path):
    _, summary = study(tmp_path, WHITE, episodes=1, durations=(1, 9))
    assert [(row.n, row.left_out) for row in summary.recovery] == [
        (10, {}),
        (0, {"a branch had already ended": 10}),
    ]
    assert summary.headline.duration == 1


def test_a_policy_that_never_succeeds_makes_the_attack_uninformative(tmp_path, monkeypatch):
    monkeypatch.setattr(toy, "STEP_LIMIT", 40)
    _, summary = study(tmp_path, WHITE)
    assert summary.headline.left_out == {"clean run failed": 20}
    assert summary.finding.verdict == harm(summary) == "uninformative"


@pytest.mark.slow
def test_an_error_is_in_no_rate_and_its_text_stays_text_in_the_report(tmp_path):
    run, _ = study(tmp_path, WHITE, episodes=1)
    run.manifest.episodes = 2
    with open_run(tmp_path, run.manifest) as run:
        run.save(
            [error_record(Episode("bridge:0", 1, 0), PolicyError("<script>boom()</script>"))],
            None,
        )
    summary = api.report(tmp_path)
    assert summary.continuous.rates["clean"].successes == summary.continuous.rates["clean"].n == 10
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;boom()" in page
    assert "<script>boom()" not in page
    assert "9 episodes have not run" in page


@pytest.mark.parametrize(("limit", "duration", "more_time"), [(96, 3, 0), (64, 1, 1)])
def test_mechanisms_tell_a_stuck_cart_from_a_late_one(
    tmp_path, monkeypatch, limit, duration, more_time
):
    class Stalling(Bridge):
        """While it is pulled aside, the cart makes no headway."""

        def step(self, action):
            return super().step(action * [action[1] < 0.3, 1])

        def with_arm_of(self, snapshot, donor):
            return donor

    monkeypatch.setattr(toy, "STEP_LIMIT", limit)
    monkeypatch.setattr(toy, "Bridge", Stalling)
    options = {"onset": 0, "episodes": 1, "mechanisms": True}
    _, summary = study(tmp_path, WHITE, durations=(0, duration), **options)
    assert {name: (saved.value, saved.n) for name, saved in summary.rescued.items()} == {
        "more_time": (more_time, 10),
        "arm_back": (1, 10),
    }
    assert summary.reaction.seconds == 0
