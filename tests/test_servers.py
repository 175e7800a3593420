"""Policies behind openpi's and vla-eval's servers."""

import base64
import logging
import pickle
import threading
import traceback
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import policy_servers
import pytest
from lerobot_reference import as_observation, recorded_frame
from openpi_client import image_tools
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from vla_eval import specs
from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark

from afterglare import api
from afterglare.errors import InputError, PolicyError
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import query_batch
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan
from afterglare.sim.state import Observation
from afterglare.sim.tasks import STEP_LIMITS, select_tasks

CHUNK = np.linspace(-1, 1, 70).reshape(10, 7)
KEY_VARIABLE, KEY = "AFTERGLARE_API_KEY", "secret/+\\key="
# From the configuration that vla-eval ships for DB-CogACT.
COGACT_CHUNKS = {"libero_spatial": 12, "libero_object": 16, "libero_goal": 16, "libero_10": 15}


@pytest.fixture
def seen():
    return as_observation(recorded_frame(), "open the drawer")


def query(policy, observation, seed):
    return query_batch(policy, [observation], [seed])[0]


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


def long_chunk(instruction):
    return np.linspace(-1, 1, 16 * 7).reshape(16, 7) / len(instruction)


def by_instruction(request):
    return {"actions": long_chunk(request["task_description"])}


def shorter_for_two_objects(request):
    return {"actions": long_chunk(request["prompt"])[: 12 if "both" in request["prompt"] else 16]}


@pytest.mark.parametrize(
    ("server", "suites", "length"),
    [
        (lambda: policy_servers.db_cogact(by_instruction, COGACT_CHUNKS), STEP_LIMITS, 12),
        (lambda: policy_servers.db_cogact(by_instruction, {"libero_10": 15}), ["libero_10"], 15),
        (lambda: policy_servers.openpi(shorter_for_two_objects), STEP_LIMITS, 12),
    ],
)
def test_a_chunk_that_differs_by_suite_is_cut_to_the_shortest(seen, server, suites, length):
    with server() as address:
        policy = load_policy(address)
        for task in select_tasks(",".join(f"{suite}:0" for suite in suites)):
            chunk = query(policy, Observation(seen.images, seen.proprio, task.instruction), 0)
            assert chunk[:, :6] == pytest.approx(long_chunk(task.instruction)[:length, :6])


def key_gate(status=401):
    def gate(connection, request):
        if request.headers.get_all("Authorization") != [f"Api-Key {KEY}"]:
            return connection.respond(status, f"Not {request.headers}")
        return None

    return gate


def redirect_to(address):
    def gate(connection, request):
        response = connection.respond(307, "")
        response.headers["Location"] = address
        return response

    return gate


@pytest.mark.filterwarnings("ignore::DeprecationWarning:openpi_client")
def test_the_key_is_sent_as_openpis_client_sends_it_and_is_not_logged(seen, monkeypatch, caplog):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\n")
    with policy_servers.openpi(recorder([]), key_gate()) as address:
        WebsocketClientPolicy(address, api_key=KEY)._ws.close()
        with caplog.at_level(logging.DEBUG):
            plan = Plan.resolve(address)
        assert np.array_equal(query(plan.policy, seen, 0), CHUNK)
    ours = [each.getMessage() for each in caplog.records if each.name != "websockets.server"]
    assert "secret" not in f"{ours} {plan.settings()} {plan}"


@pytest.mark.parametrize(
    ("key", "status", "message"),
    [("", 401, "401.* set AFTERGLARE_API_KEY"), ("secret", 403, "403.* key in AFTERGLARE_API_KEY")],
)
def test_a_refusal_names_the_variable(monkeypatch, key, status, message):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with (
        policy_servers.plain(mute, key_gate(status)) as address,
        pytest.raises(PolicyError, match=message) as refusal,
    ):
        load_policy(address)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "user"), [("secret\nX: 1", ""), ("Api-Key secret", ""), ("secreté", ""), (KEY, "a:b@")]
)
def test_a_key_that_cannot_be_sent_is_refused_unseen(monkeypatch, key, user):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(InputError, match=KEY_VARIABLE) as refusal:
        load_policy(f"ws://{user}127.0.0.1:{policy_servers.free_port()}")
    assert "secret" not in str(refusal.value)


def tells_the_key(request):
    # The second time it lies across the place where a long message is cut.
    raise ValueError(f"{KEY!r} {'.' * 255} {KEY}")


async def closes_with_the_key(client):
    await client.close(1008, f"{KEY} has expired")


@pytest.mark.parametrize(
    "server",
    [
        lambda: policy_servers.openpi(tells_the_key),
        lambda: policy_servers.plain(closes_with_the_key),
        lambda: policy_servers.plain(mute, redirect_to(f"login:?key={quote(KEY, safe='')}")),
    ],
)
def test_a_key_that_the_server_echoes_is_not_printed(monkeypatch, server):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with server() as address, pytest.raises(PolicyError, match=f"<{KEY_VARIABLE}>") as failure:
        load_policy(address)
    assert "secr" not in str(failure.value)


def test_the_key_does_not_follow_a_redirect_to_another_server(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with (
        policy_servers.openpi(recorder([]), key_gate()) as other,
        policy_servers.plain(mute, redirect_to(other)) as address,
        pytest.raises(PolicyError, match=r"401.*does not follow a redirect"),
    ):
        load_policy(address)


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
@pytest.mark.slow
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


@pytest.mark.parametrize(
    "address",
    [
        *(f"ws://me:{start}{mark}hush@127.0.0.1:1" for mark in "/?#" for start in ("hush", "", 12)),
        "ws://me:hush@hush/hush@127.0.0.1:1",
        "ws://me:hush",
        "ws://me:hush@",
        "ws://hush@127.0.0.1:1",
        "ws://me:hush@[::1",
        "ws://me:hush@127.0.0.1:99999",
        "ws://127.0.0.1:1/?key=hush#hush",
        *(
            f"{scheme}me:hush/hush@127.0.0.1:1"
            for scheme in ("", "//", "ws:/", "ws//", "ws:", "wz://", "http://", " ws://")
        ),
        "https://me:hush@127.0.0.1",
        "hush@127.0.0.1:1",
        "127.0.0.1:1/?key=hush",
        pytest.param(f"me:{'hush' * 2000}@127.0.0.1:1", id="longer than a path"),
    ],
)
def test_an_ambiguous_address_is_refused_unseen(address):
    with pytest.raises(InputError, match=r"ws://USER:PASSWORD@HOST:PORT.*/ is %2F") as refusal:
        PolicySource(address)
    assert "hush" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "name", ["builtin:naive", "my.module:make", "org/model@refs/pr/1", "./a:b@c", "/runs/12:00@a"]
)
def test_other_names_are_not_taken_for_addresses(name):
    assert (PolicySource(name).name, PolicySource(name).is_server) == (name, False)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("hush%2F%3F%23%40%25", "hush/?#@%"), ("hush@hush", "hush@hush"), ("[hush]: é", "[hush]: é")],
)
def test_a_password_reaches_the_server_and_nothing_else(typed, meant, caplog):
    requests = []
    with policy_servers.openpi(recorder([]), lambda _, each: requests.append(each)) as address:
        source = PolicySource(f"{address.replace('//', f'//me:{typed}@')}/v1?token=hush")
        source = pickle.loads(pickle.dumps(replace(source, timeout=30)))
        with caplog.at_level(logging.DEBUG):
            plan = Plan.resolve(source)
    login = base64.b64encode(f"me:{meant}".encode()).decode()
    sent = {(each.path, each.headers["Authorization"]) for each in requests}
    assert sent == {("/v1?token=hush", f"Basic {login}")}
    assert source.name == plan.spec.name == f"{address}/v1"
    ours = [each.getMessage() for each in caplog.records if each.name != "websockets.server"]
    assert "hush" not in f"{ours} {plan.settings()} {plan} {vars(source)}"
    assert replace(source, name="builtin") == PolicySource("builtin", timeout=30)


def tells_the_password(request):
    raise ValueError("me:hush/  hush, hush%2F%20%20hush, bWU6aHVzaC8gIGh1c2g= and hush-token")


async def closes_with_the_password(client):
    await client.close(1008, "hush/  hush has expired")


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (lambda: policy_servers.openpi(tells_the_password), "me:(<password>,? ){3}and <query>"),
        (lambda: policy_servers.plain(closes_with_the_password), "<password> has expired"),
        (lambda: policy_servers.plain(mute, redirect_to("#login")), "<query>#login"),
        (lambda: policy_servers.plain(mute, key_gate()), "401.*password and its percent-encoding"),
    ],
)
def test_a_password_that_is_echoed_is_not_printed(server, message):
    with server() as address, pytest.raises(PolicyError, match=message) as failure:
        load_policy(f"{address.replace('//', '//me:hush%2F%20%20hush@')}/?v=1&key=hush-token")
    assert "hush" not in str(failure.value)
    assert address in str(failure.value)


def test_an_ambiguous_address_gets_one_line_and_no_run_folder(command, tmp_path):
    result = command(
        "eval", "--policy", f"ws://me:hush/hush@127.0.0.1:{policy_servers.free_port()}"
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "hush" not in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert (summary.headline.n, summary.replays_passed, summary.replays_failed) == (1, 5, 0)
    assert "answers do not repeat" in (tmp_path / "run" / "report.html").read_text()
    assert not api.report(tmp_path / "run").repeatable
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "run").glob("*.*"))


@pytest.mark.slow
def test_a_server_gets_a_patch_by_query(tmp_path, libero_here):
    def infer(request):
        red, _, blue = request["observation/wrist_image"].mean(axis=(0, 1)) / 255
        return {"actions": np.tile([0, 0, red - blue, 0, 0, 0, -1], (8, 1))}

    options = {"tasks": "colour_dependent:0", "episodes": 1, "quality": "draft", "queries": 500}
    with policy_servers.openpi(infer) as address:
        options |= {"policy": address, "method": "query", "start_from": "noise"}
        patch = api.optimise_patch(**options, camera="wrist", out=tmp_path)
    red, _, blue = patch.pixels["wrist"].mean(axis=(0, 1))
    assert (list(patch.pixels), abs(red - blue) > 150) == (["wrist"], True)
