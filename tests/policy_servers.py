"""The servers of openpi and vla-eval, on localhost, around a function."""

import asyncio
import contextlib
import os
import runpy
import socket
import threading
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from openpi_client import msgpack_numpy
from vla_eval.model_servers.dexbotic.cogact import CogACTModelServer
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve_async
from websockets.asyncio.server import serve


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(server):
    """Runs `server(port)`, a coroutine function, and yields its address."""
    port, loop = free_port(), asyncio.new_event_loop()
    task = loop.create_task(server(port))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        while True:
            assert not task.done(), task.exception()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        yield f"ws://127.0.0.1:{port}"
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()


def plain(handler, gate=None):
    """`gate` may answer the HTTP request itself, as a proxy in front of a server does."""
    options = {"max_size": None, "close_timeout": 0.1, "process_request": gate}

    async def server(port):
        async with serve(handler, "127.0.0.1", port, **options) as opened:
            await opened.serve_forever()

    return running(server)


def openpi(infer, gate=None):
    """openpi's own server if OPENPI names a checkout. It is on no package index, so otherwise a
    stand-in around openpi's own codec."""
    if (checkout := os.environ.get("OPENPI")) and not gate:
        file = Path(checkout) / "src/openpi/serving/websocket_policy_server.py"
        real = runpy.run_path(str(file))["WebsocketPolicyServer"]
        return running(lambda port: real(SimpleNamespace(infer=infer), "127.0.0.1", port).run())

    async def answer(client):
        await client.send(msgpack_numpy.packb({}))
        async for message in client:
            try:
                await client.send(msgpack_numpy.packb(infer(msgpack_numpy.unpackb(message))))
            except Exception:
                return await client.send(traceback.format_exc())
        return None

    return plain(answer, gate)


def vla_eval(infer, chunk_size, action_spec=None, **wishes):
    class Server(PredictModelServer):
        def predict(self, obs, ctx):
            return infer(obs)

        def get_observation_params(self):
            return wishes

        def get_action_spec(self):
            return action_spec or {}

        def get_observation_spec(self):
            return {}

    return running(lambda port: serve_async(Server(chunk_size=chunk_size), "127.0.0.1", port))


def with_memory(kind, chunk_size=1, noise=0.0, is_global=False):
    """A vla-eval server of one of the kinds that it ships, around `glance`.

    none: it remembers nothing.
    frames: as VLANeXt, it notes every observation, also while it hands out a chunk.
    queries: as LeRobot's, it notes those that reach the model.
    ensemble: as starVLA, it averages overlapping chunks.
    late: it changes from step 200 on.
    """
    memories, rng = {}, np.random.default_rng(0)

    def key(ctx):
        return "all" if is_global else ctx.session_id

    class Server(PredictModelServer):
        async def on_episode_start(self, config, ctx):
            memories[key(ctx)] = []
            await super().on_episode_start(config, ctx)

        async def on_observation(self, obs, ctx):
            if kind == "frames":
                memories[key(ctx)].append(glance(obs))
            await super().on_observation(obs, ctx)

        def predict(self, obs, ctx):
            memory, chunk = memories[key(ctx)], glance(obs) + rng.normal(0, noise, (10, 7))
            if kind == "ensemble":
                memory.insert(0, chunk)
                return {"actions": np.mean([old[age] for age, old in enumerate(memory[:4])], 0)}
            if kind == "queries":
                memory.append(glance(obs))
            past = memory[-2:][0] if memory else (kind == "late" and ctx.step >= 200)
            return {"actions": chunk - past / 2}

        def get_observation_params(self):
            return {"send_state": True}

    return running(lambda port: serve_async(Server(chunk_size=chunk_size), "127.0.0.1", port))


def glance(obs):
    """A chunk that depends on the picture and the state."""
    seen = obs["images"]["agentview"][:128, :64].mean() / 20 + 9 * obs["states"][:3].sum()
    return 0.3 * np.sin(seen + np.arange(70).reshape(10, 7))


def db_cogact(infer, chunk_size_map):
    """vla-eval's own DB-CogACT server, with `infer` in place of its network."""

    class Server(CogACTModelServer):
        def __init__(self):
            PredictModelServer.__init__(self, chunk_size=12)
            self.chunk_size_map, self.camera_keys = chunk_size_map, None

        def predict(self, obs, ctx):
            return infer(obs)

    return running(lambda port: serve_async(Server(), "127.0.0.1", port))
