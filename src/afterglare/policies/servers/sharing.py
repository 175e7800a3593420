"""Keeps workers from mixing their episodes on a server that has one memory for all of them."""

from contextlib import ExitStack, closing

from filelock import FileLock, Timeout

from afterglare.errors import InputError, SetupError, describe
from afterglare.policies.servers.channel import Channel
from afterglare.policies.servers.conversation import Conversation
from afterglare.policies.servers.detection import Server, connect, switches
from afterglare.policies.servers.memory_probes import keeps_apart
from afterglare.policies.servers.vla_eval import RememberingServer
from afterglare.policies.source import PolicySource
from afterglare.sim.state import digest
from afterglare.storage import cache_dir

# The locks of servers that this process has to itself, until it ends.
_CLAIMS = ExitStack()


def connect_worker(source: PolicySource) -> Server:
    """Workers come one by one, since even a probe would spoil an episode that is under way."""
    assert source.address is not None
    # Only a memory or a defence gives a worker a connection of its own.
    has_memory = None if source.defence else True
    is_separate = switches(source).get("separate")
    if is_separate:
        return connect(source, has_memory)
    with ExitStack() as turn, ExitStack() as claim:
        _lock(turn, source, "turn", seconds=-1)
        _lock(claim, source, "claim", seconds=0)
        server = connect(source, has_memory)
        if isinstance(server, RememberingServer):
            if is_separate is None:
                with closing(Conversation(Channel(source, source.address))) as neighbour:
                    server.reset()
                    is_separate = keeps_apart(server.plain, neighbour)
            if not is_separate:
                _CLAIMS.push(claim.pop_all())
    return server


def _lock(stack: ExitStack, source: PolicySource, purpose: str, seconds: int) -> None:
    path = cache_dir() / "servers" / f"{digest(source.name)}.{purpose}"
    try:
        stack.enter_context(FileLock(path, seconds, thread_local=False))
    except Timeout:
        raise InputError(
            f"Another worker is using the server at {source.name}, which may have one memory for "
            "all connections. Give --workers 1, and run one command at a time. If it keeps a "
            "memory for each connection, give --policy-arg separate=true instead."
        ) from None
    except OSError as error:
        raise SetupError(
            f"Workers take turns at a server through a file in {path.parent} ({describe(error)}). "
            "Set AFTERGLARE_CACHE to a folder that you can write to."
        ) from None
