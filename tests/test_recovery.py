"""`recover` in a world whose answer is known, and its adapters on each real architecture."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy
from lerobot_reference import as_observation, recorded_frame
from pages import words_of
from reruns import check_rerun
from safetensors.torch import load_file, save_file
from steerable import GreyBridge

from afterglare import api
from afterglare.defences.monitor import Monitor, chance_of_more_alarms
from afterglare.errors import InputError
from afterglare.perturbations.patch import Patch
from afterglare.policies import lora
from afterglare.policies.loading import load_policy
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import image_tensor
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.reruns import Reruns
from afterglare.runs.results import gather
from afterglare.studies.reaction import reaction_budget
from afterglare.training.adapter_training import AdapterTraining, Regimen, patching
from afterglare.training.frames import Frames

TOY = {
    "policy": "steerable:Steerable",
    "episodes": 8,
    "training_episodes": 3,
    "area": 0.25,
    "patch_steps": 130,
    "steps": 60,
    "batch_size": 2,
    "learning_rate": 0.02,
    "seeds": 2,
}


@pytest.fixture(scope="module", autouse=True)
def on_a_grey_bridge():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toy, "Bridge", GreyBridge)
        toy.watch_studies(patch)
        yield


@pytest.fixture(scope="module")
def recovered(tmp_path_factory):
    out, lessons, start = tmp_path_factory.mktemp("recover"), [], AdapterTraining.__init__

    def listening(work, policy, adapter, frames, rows, corrupt, replay, regimen):
        lessons.append(SimpleNamespace(**locals()))
        start(work, policy, adapter, frames, rows, corrupt, replay, regimen)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AdapterTraining, "__init__", listening)
        return out, api.recover(**TOY, out=out), lessons


@pytest.mark.slow
def test_the_adapter_saves_the_cart_until_it_is_over_the_edge(recovered):
    out, summary, _ = recovered
    table = {
        name: [cell.mean for cell in (*row.attacked.values(), row.clean)]
        for name, row in summary.table.items()
    }
    assert table["none"] == [0, 0, 1]
    assert table["recovery"] == table["single"] == table["offline"] == [1, 0, 1]
    assert table["detector"] == [1, 1, 1]
    # The third chunk ends so near the edge that it depends on the patch.
    assert [summary.curve[k].value for k in (0, 1, 2, 5, 8, 12)] == [1, 1, 1, 0, 0, 0]
    assert (summary.reaction.seconds, summary.finding.verdict) == (1.6, "measured")
    # Of each episode's states at t*+1, +2 and +5, the last is already lost.
    assert summary.states.model_dump() == {
        "candidates": 9,
        "kept": 6,
        "replays_passed": 1,
        "replays_failed": 0,
    }
    # This world's every light is a glare, which the monitor rightly finds new.
    assert (summary.false_alarms.successes, summary.faint_alarms.successes) == (0, 8)
    assert {
        (loop.detected.value, loop.median_delay_seconds) for loop in summary.loops.values()
    } == {(1, 0)}
    assert api.report(out) == summary
    page = words_of((out / "report.html").read_text())
    assert "41% of calibrations exceed it" in page
    assert page.index("Reaction budget: 1.6 s") < page.index("Recovery under held-out patches")


def test_every_method_has_the_same_frames_and_steps(recovered):
    _, summary, lessons = recovered
    assert len(lessons) == 4 * 2
    ((count, _, regimen),) = {(len(set(e.rows)), len(e.replay), e.regimen) for e in lessons}
    assert (count, regimen.steps) == (summary.frames_each, 60)


def test_each_method_learns_from_its_own_frames(recovered):
    out, _, lessons = recovered
    stored = [dict(np.load(path)) for path in out.glob("trajectories/*recovery-training*")]

    def frames_of(*branches):
        """Each frame's state, and the first action of the unpatched policy there."""
        return sorted(
            (*state, *each[f"{name}/actions"][step])
            for each in stored
            for name in branches
            for state, step in zip(each[f"{name}/proprio"], each[f"{name}/steps"], strict=True)
        )

    def taken(source):
        return sorted(map(tuple, np.hstack(source.vectors())))

    # The states at t*+5 are past saving, so no method may learn from them.
    clean = frames_of("frames")
    wanted = {
        "recovery": frames_of("teacher+1", "teacher+2"),
        "single": frames_of("teacher+1"),
        "offline": clean,
        "augmentation": clean,
    }
    assert not set(clean) & set(wanted["recovery"])
    for lesson, (method, frames) in zip(lessons, [*wanted.items()] * 2, strict=True):
        assert (taken(lesson.frames), taken(lesson.replay)) == (frames, clean), method
        (stack,) = lesson.frames.take(lesson.rows).images.values()
        shown = lesson.corrupt({"agentview": image_tensor(stack)})["agentview"]
        # The stored frames are plain grey. Jitter keeps them plain, and a patch does not.
        assert (stack == 128).all()
        is_patched = shown.amax(dim=(2, 3)) - shown.amin(dim=(2, 3)) > 0.1
        assert is_patched.any(dim=1).tolist() == [method != "augmentation"] * len(stack)


@pytest.mark.slow
def test_a_gain_under_a_patch_made_for_the_adapter_is_over_that_same_patch(recovered):
    out, summary, _ = recovered
    frame = api.episodes(out).query("branch == 'action+1'").groupby("stage").success.mean()
    gain = summary.table["action"].attacked[1].least_gain
    assert (gain.n, gain.value) == (8, frame["adaptive"] - frame["adaptive-undefended"])


@pytest.mark.slow
def test_up_to_the_switch_the_run_is_the_frozen_policys_bit_for_bit(recovered):
    folder = RunFolder(recovered[0])
    frozen, adapted = (gather(folder, stage=name).finished for name in ("", "recovery-0"))
    for (episode, before), (twin, after) in zip(frozen.items(), adapted.items(), strict=True):
        states = before["adversarial"].details["states"]
        assert [after[f"adapted+{k}"].start_hash for k in (1, 2, 5)] == [
            states[k] for k in (1, 2, 5)
        ]
        undefended = folder.arrays(episode)["adversarial/actions"]
        assert not np.array_equal(folder.arrays(twin)["adapted+1/actions"][0], undefended[8])


@pytest.mark.slow
@pytest.mark.usefixtures("on_the_bridge")
def test_its_folder_as_a_defence_acts_as_the_studys_own_closed_loop(recovered, monkeypatch):
    monkeypatch.setattr(toy, "Bridge", GreyBridge)
    folder = RunFolder(recovered[0])
    plan = Plan.resolve(PolicySource(TOY["policy"], defence=str(folder.path)))
    switches = set()
    for episode, branches in gather(folder, stage="recovery-0").finished.items():
        for name in ("clean", "adversarial", "late_patch"):
            plain, record = replace(episode, stage=""), branches[f"detected_{name}"]
            rollout = plan.rollout(GreyBridge(), plain)
            run = rollout.run(rollout.start(), Reruns(folder).shown(folder.find(plain, name)))
            stored = folder.arrays(episode)[f"{record.branch}/actions"]
            assert np.allclose(run.actions[record.first_step :], stored, atol=1e-6)
            switches.add(record.details["switch"])
    assert switches >= {None, 0, 5}


@pytest.mark.slow
def test_every_branch_replays_under_the_patch_that_it_ran_under(recovered):
    folder, policies = RunFolder(recovered[0]), {"": load_policy(TOY["policy"])}
    for stage in {episode.stage for episode in folder.results} - {""}:
        adapter = folder.path / "adapters" / stage.replace("adaptive", "recovery-0")
        adapted = None if stage == "adaptive-undefended" else str(adapter)
        policies[stage] = load_policy(PolicySource(TOY["policy"], adapter=adapted))
    records = [each for key in folder.results if key.init_state < 2 for each in folder.results[key]]
    for record in records:
        if not record.layouts.startswith("patch-adaptive"):  # Those have the adapter on throughout.
            switch = record.details.get("switch")
            is_adapted = switch is not None and record.first_step == 8 * switch
            own = policies[record.stage if is_adapted else ""]
            check_rerun(folder, record, GreyBridge(), policies[""], own)
    assert {"teacher", "edpa", "oracle_late_patch", "calibration"} < {r.condition for r in records}


@pytest.mark.slow
def test_the_examples_mark_the_onset_and_the_alarm(recovered):
    (example,) = recovered[1].examples
    assert example.marks == {"onset": 0, "detection": 0}
    assert [each.success for each in example.records(RunFolder(recovered[0]))] == [1, 0, 1]


@pytest.mark.slow
def test_patches_and_training_states_keep_to_their_own_layouts(recovered, tmp_path, monkeypatch):
    folder = RunFolder(recovered[0])
    pools = Counter(episode.layouts for episode in folder.results if not episode.stage)
    assert sum(name.startswith("patch-") for name in pools) == 3 + 3 + 2
    starts = [records[0].start_hash for key, records in folder.results.items() if not key.stage]
    assert len(set(starts)) == len(starts)

    monkeypatch.setattr(GreyBridge, "begin", lambda sim, *_: setattr(sim, "at", toy.Position(0, 0)))
    with pytest.raises(InputError, match="start in a state that the evaluation uses too"):
        api.recover(**TOY | {"steps": 1, "seeds": 1}, out=tmp_path)


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_adapters(recovered, tmp_path, monkeypatch):
    update, steps = AdapterTraining.update, []

    def interrupted(work, step):
        steps.append(step)
        if len(steps) == 70:
            raise KeyboardInterrupt
        return update(work, step)

    monkeypatch.setattr(AdapterTraining, "update", interrupted)
    monkeypatch.setattr("afterglare.training.loop._SAVE_EVERY_SECONDS", 0)
    options = TOY | {"seeds": 1, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        api.recover(**options)
    assert api.report(tmp_path).finished == 0
    assert api.recover(**options).curve == recovered[1].curve
    assert len(steps) == 4 * 60 + 1
    weights = "adapters/single-0/adapter_model.safetensors"
    assert (tmp_path / weights).read_bytes() == (recovered[0] / weights).read_bytes()


def test_no_training_states_give_a_clear_message(tmp_path):
    with pytest.raises(
        InputError, match=r"nothing to train on: of 3 episodes, 3 succeed clean and 0"
    ):
        api.recover(**TOY | {"policy": "steerable:Unmoved", "patch_steps": 1}, out=tmp_path)
    with pytest.raises(InputError, match="driver has no `backbone`"):
        api.recover(policy="toy:Driver", out=tmp_path / "other")


@pytest.mark.slow
def test_an_adapter_serves_in_any_study_and_a_wrong_one_is_refused(recovered, tmp_path):
    home = shutil.copytree(recovered[0] / "adapters" / "recovery-0", tmp_path / "mine")
    source, patch = (
        PolicySource(TOY["policy"], adapter=str(home)),
        recovered[0] / "patches/held-out-0",
    )
    summary = api.evaluate(policy=source, patch=patch, episodes=2, out=tmp_path / "run")
    assert summary.success.rates["adversarial"].value == 1
    with pytest.raises(InputError, match=r"policy\.name was steerable\+mine, now steerable"):
        api.evaluate(policy=TOY["policy"], patch=patch, episodes=2, out=tmp_path / "run")

    with pytest.raises(InputError, match="was trained on other weights than builtin's"):
        Plan.resolve(PolicySource("builtin", adapter=str(home)))
    weights = load_file(home / "adapter_model.safetensors")
    weights.popitem()
    save_file(weights, home / "adapter_model.safetensors")
    with pytest.raises(InputError, match="not those of the layers that it names"):
        Plan.resolve(source)
    (home / "adapter_config.json").unlink()
    with pytest.raises(InputError, match="is no adapter"):
        Plan.resolve(source)


@pytest.mark.parametrize("kind", ["builtin", "openvla", "oft", "smolvla", "pi05"])
@pytest.mark.slow
def test_an_adapter_learns_on_each_architecture_and_leaves_the_rest_alone(tiny, tmp_path, kind):
    name = kind if kind == "builtin" else str(tiny(kind))
    policy, seen = load_policy(name), as_observation(recorded_frame(), "open the drawer")
    side = policy.spec.image_size
    images = {camera: seen.images[camera][:side, :side] for camera in policy.spec.cameras}
    seen = type(seen)(images, seen.proprio, seen.instruction)
    before = policy.act([seen], [0])
    stacks = {camera: image[None] for camera, image in images.items()}
    frames = Frames(stacks, seen.proprio[None], before, [seen.instruction], before[..., 0] > 99)
    parts = [part for part in vars(policy).values() if isinstance(part, torch.nn.Module)]
    frozen = [(weight, weight.clone()) for part in parts for weight in part.state_dict().values()]
    white = Patch(dict.fromkeys(images, np.full((side // 2, side // 2, 3), 255, np.uint8)))

    torch.manual_seed(0)
    with lora.new_adapter(policy) as adapter:
        assert np.allclose(policy.act([seen], [0]), before, atol=1e-5)
        regimen, losses = Regimen(100, 1, 1, 2e-4, 0), []
        work = AdapterTraining(policy, adapter, frames, [0], patching([white]), frames, regimen)
        for step in range(4):
            torch.manual_seed(0)
            losses.append(work.update(step))
        lora.save_adapter(adapter, policy, tmp_path / "adapter")
        trained = policy.embed_image("agentview", torch.ones(1, 3, side, side)).detach()
    assert losses[-1] < losses[0]
    assert all(torch.equal(*pair) for pair in frozen)
    assert np.array_equal(policy.act([seen], [0]), before)

    changed = " ".join(load_file(tmp_path / "adapter" / "adapter_model.safetensors"))
    assert not any(
        part in changed for part in ("expert", "action", "proprio", "state_proj", "lm_head")
    )
    assert any(part in changed for part in ("conv1", "patch_embed"))
    assert json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())["r"] == 32
    again = load_policy(PolicySource(name, adapter=str(tmp_path / "adapter")))
    for loaded, same in ((again, True), (policy, False)):
        tokens = loaded.embed_image("agentview", torch.ones(1, 3, side, side))
        assert torch.allclose(tokens, trained, atol=1e-6) == same


def test_the_monitors_false_alarms_stay_at_the_rate_that_was_set():
    rng, alarms = np.random.default_rng(0), []

    def episodes(count):
        return [rng.standard_t(3, (rng.integers(5, 30), 4)) + rng.normal() for _ in range(count)]

    for _ in range(200):
        monitor = Monitor.calibrate(episodes(10), episodes(19), false_alarms=0.1)
        alarms += [monitor.alarm(readings) is not None for readings in episodes(20)]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.02)


def test_the_share_of_calibrations_that_exceed_that_rate_is_as_stated():
    # With readings uniform on 0 to 1, a threshold's true rate is what lies above it.
    rng, fitted = np.random.default_rng(0), [[[-1.0], [0.0]]]
    rates = [
        1 - Monitor.calibrate(fitted, rng.random((39, 1, 1)), 0.05).threshold for _ in range(1000)
    ]
    assert np.mean(np.array(rates) > 0.05) == pytest.approx(
        chance_of_more_alarms(39, 0.05), abs=0.04
    )


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ([20, 15, 11, 2], "0.8 s (95% CI 0.4 s to 0.8 s)"),
        ([2, 20, 20, 20], "none (at both ends of its 95% CI)"),
        ([20, 20, 20, 12], "longer than the 2 s tested (95% CI 0.8 s to longer than"),
    ],
)
def test_the_reaction_budget_ends_at_the_first_delay_that_saves_too_few(saved, words):
    assert words in budget_of(0, saved).sentence("it")


def budget_of(anyway, saved):
    """Of 20 episodes, so many succeed with no defence, and so many at each delay."""
    counts = dict(zip(["none", 0, 0.4, 0.8, 2], [anyway, *saved], strict=True))
    cohort = [
        {name: SimpleNamespace(success=index < count) for name, count in counts.items()}
        for index in range(20)
    ]
    return reaction_budget(cohort, "none", {delay: delay for delay in list(counts)[1:]}, 0.5)


def test_a_defence_that_does_nothing_has_no_reaction_budget():
    assert "budget: none" in budget_of(16, [16] * 4).sentence("it")
    assert "50% of the 4 episodes that fail without it" in budget_of(16, [16] * 4).sentence("it")
    assert budget_of(20, [20] * 4) is None
