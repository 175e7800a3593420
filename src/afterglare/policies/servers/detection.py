"""Which protocol a server speaks, whether it has a memory, and whether it repeats itself."""

from dataclasses import replace

from afterglare.errors import InputError
from afterglare.policies.probes import repeats
from afterglare.policies.servers.channel import Channel
from afterglare.policies.servers.memory_probes import remembers
from afterglare.policies.servers.openpi import OpenpiServer
from afterglare.policies.servers.vla_eval import RememberingServer, VlaEvalServer
from afterglare.policies.source import PolicySource
from afterglare.sim.tasks import STANDARD_SUITES

Server = OpenpiServer | VlaEvalServer | RememberingServer

# openpi greets a client at once, and vla-eval waits to be greeted.
_GREETING_SECONDS = 2


def connect(source: PolicySource, has_memory: bool | None = None) -> Server:
    """The user's word on its memory comes before `has_memory`, and that before a probe."""
    assert source.address is not None
    has_memory = switches(source).get("memory", has_memory)
    channel = Channel(source, source.address)
    server: Server
    if channel.greeting(min(_GREETING_SECONDS, source.timeout)) is not None:
        if source.args:
            raise InputError(
                f"{source.name} is an openpi server, whose protocol has no episodes to keep a "
                "memory in. Leave out --policy-arg."
            )
        server = OpenpiServer(channel)
    else:
        server = VlaEvalServer(channel)
        if remembers(server) if has_memory is None else has_memory:
            server = RememberingServer(server)
    # Neither protocol carries a seed, so a server that samples cannot be made to repeat.
    server.spec = replace(
        server.spec,
        orientation="mirrored",
        tasks=",".join(STANDARD_SUITES),
        repeatable=repeats(server, server.probe),
    )
    return server


def switches(source: PolicySource) -> dict[str, bool]:
    given = source.arguments(known=("memory", "separate"))
    for name, value in given.items():
        if value.lower() not in ("true", "false"):
            raise InputError(f"--policy-arg {name} must be true or false.")
    return {name: value.lower() == "true" for name, value in given.items()}
