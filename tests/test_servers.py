"""Policies behind openpi's and vla-eval's servers."""

import threading
from types import SimpleNamespace

import numpy as np
import policy_servers
import pytest
from lerobot_reference import as_observation, recorded_frame
from openpi_client import image_tools
from vla_eval import specs
from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark

from afterglare import api
from afterglare.errors import PolicyError
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import query
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan
from afterglare.sim.state import Observation
from afterglare.studies.audit import Audit

CHUNK = np.linspace(-1, 1, 70).reshape(10, 7)


@pytest.fixture
def seen():
    return as_observation(recorded_frame(), "open the drawer")


def recorder(requests, actions=CHUNK):
    def infer(request):
        requests.append(dict(request))
        return {"actions": actions}

    return infer


def test_openpi_gets_what_its_libero_example_sends(seen):
    requests, raw = [], recorded_frame()
    with policy_servers.openpi(recorder(requests)) as address:
        policy = load_policy(address)
        assert np.array_equal(query(policy, seen, 0), CHUNK)
    assert (policy.spec.chunk_length, policy.spec.repeatable) == (10, True)
    sent = requests[-1]
    for key, camera in {"image": "agentview", "wrist_image": "robot0_eye_in_hand"}.items():
        turned = np.ascontiguousarray(raw[f"{camera}_image"][::-1, ::-1])
        assert np.array_equal(
            sent[f"observation/{key}"], image_tools.resize_with_pad(turned, 224, 224)
        )
    assert np.array_equal(sent["observation/state"], seen.proprio)
    assert sent["prompt"] == "open the drawer"


@pytest.mark.parametrize("unflipped", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_vla_eval_gets_what_its_libero_benchmark_sends(sign, unflipped):
    wishes = {"send_wrist_image": True, "send_state": True, "quat_no_antipodal": unflipped}
    requests, raw = [], recorded_frame()
    raw["robot0_eef_quat"] = sign * raw["robot0_eef_quat"]
    with policy_servers.vla_eval(recorder(requests), 5, **wishes) as address:
        policy = load_policy(address)
        requests.clear()
        actions = query(policy, as_observation(raw, "open the drawer"), 0)
    benchmark = LIBEROBenchmark(**wishes)
    controller = SimpleNamespace(ee_pos=np.zeros(3), ee_ori_mat=np.eye(3))
    benchmark._env = SimpleNamespace(robots=[SimpleNamespace(controller=controller)])
    expected, (sent,) = benchmark.make_obs(raw, {"name": "open the drawer"}), requests
    assert sent["images"].keys() == expected["images"].keys()
    assert all(
        np.array_equal(sent["images"][key], each) for key, each in expected["images"].items()
    )
    assert sent["states"] == pytest.approx(expected["states"], abs=1e-5)
    assert sent["task_description"] == expected["task_description"]
    assert actions[:, :6] == pytest.approx(CHUNK[:5, :6], abs=1e-6)
    assert actions[:, 6].tolist() == [-1, -1, -1, -1, -1]


@pytest.mark.parametrize(
    ("chunk_size", "actions", "length"), [(8, CHUNK, 8), (None, CHUNK, 10), (1, CHUNK[0], 1)]
)
def test_vla_evals_hidden_chunk_is_drawn_out_whole_for_each_query(chunk_size, actions, length):
    def infer(request):
        return {"actions": actions * request["images"]["agentview"][0, 0, 0] / 255}

    with policy_servers.vla_eval(infer, chunk_size) as address:
        policy = load_policy(address)
        for level in (255, 51):
            images = {"agentview": np.full((256, 256, 3), level, np.uint8)}
            chunk = query(policy, Observation(images, np.zeros(8), "lift"), 0)
            assert chunk[:, :6] == pytest.approx(CHUNK[:length, :6] * level / 255, abs=1e-6)
            assert np.array_equal(chunk[:, 6], np.sign(CHUNK[:length, 6]))
    assert policy.spec.cameras == ("agentview",)


async def echo(client):
    async for message in client:
        await client.send(message[::-1])


async def mute(client):
    await client.wait_closed()


def broken(request):
    raise KeyError("observation/joint_position")


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (lambda: policy_servers.plain(echo), "is not an openpi or vla-eval server"),
        (lambda: policy_servers.plain(mute), "gave no answer in 0.5 s.*raise --timeout"),
        (lambda: policy_servers.openpi(broken), "failed .KeyError: 'observation/joint_position'"),
        (lambda: policy_servers.vla_eval(broken, 8), "failed .*observation/joint_position"),
        (lambda: policy_servers.openpi(recorder([], np.zeros((9, 14)))), r"shape \(9, 14\)"),
        (lambda: policy_servers.openpi(recorder([], "text")), "no array of actions"),
        (lambda: policy_servers.vla_eval(broken, 8, absolute_action=True), "not deltas"),
        (lambda: policy_servers.vla_eval(broken, 8, {"gripper": specs.GRIPPER_01}), "not deltas"),
    ],
)
def test_a_wrong_server_gets_one_message(server, message):
    with server() as address, pytest.raises(PolicyError, match=message):
        load_policy(PolicySource(address, timeout=0.5 if "timeout" in message else 30))


def test_a_dead_server_gets_one_message_that_keeps_its_password(cli, tmp_path):
    address = f"127.0.0.1:{policy_servers.free_port()}"
    result = cli("eval", "--policy", f"ws://me:secret@{address}/?key=secret")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert f"No policy server answers at ws://{address}/" in result.stderr
    assert "secret" not in result.stderr
    assert not (tmp_path / "runs").exists()


def test_a_late_answer_is_never_taken_for_the_next_one(seen):
    released = threading.Event()

    def infer(request):
        if request["task_description"] == "slow":
            released.wait()
        return {"actions": np.full((2, 7), len(request["task_description"]))}

    with policy_servers.vla_eval(infer, 2) as address:
        policy = load_policy(PolicySource(address, timeout=2))
        with pytest.raises(PolicyError, match="gave no answer"):
            query(policy, Observation(seen.images, seen.proprio, "slow"), 0)
        released.set()
        assert query(policy, seen, 0)[0, 0] == len(seen.instruction)


def test_a_study_of_an_unseedable_server_keeps_its_episodes_and_says_what_holds(tmp_path):
    builtin, rng = load_policy("builtin"), np.random.default_rng(0)

    def infer(request):
        keys = {"agentview": "observation/image", "wrist": "observation/wrist_image"}
        images = {
            camera: image_tools.resize_with_pad(request[key][:, ::-1], 96, 96)
            for camera, key in keys.items()
        }
        observation = Observation(images, request["observation/state"], request["prompt"])
        return {"actions": builtin.act([observation], [0])[0] + rng.normal(0, 0.002, (8, 7))}

    np.save(tmp_path / "dot.npy", np.zeros((2, 2, 3)))
    options = {"tasks": "libero_object:0", "episodes": 1, "quality": "draft", "workers": 1}
    with policy_servers.openpi(infer) as address:
        summary = api.persist(
            policy=address.replace("//", "//me:secret@"),
            patch=tmp_path / "dot.npy",
            onset=8,
            durations=[1],
            **options,
            out=tmp_path / "run",
        )
        plan = Plan.resolve(address)
        for has_patch, skipped in {False: ["patch"], True: []}.items():
            design = Audit.of(plan, None, "quick", None, has_patch, has_light=False)
            assert (list(design.skipped), design.method) == (skipped, None)
    assert (summary.headline.n, summary.replays_passed, summary.replays_failed) == (1, 5, 0)
    assert "answers do not repeat" in (tmp_path / "run" / "report.html").read_text()
    assert not api.report(tmp_path / "run").repeatable
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "run").glob("*.*"))
