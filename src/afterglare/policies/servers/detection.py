"""Which protocol a server speaks, and whether it repeats itself."""

from dataclasses import replace

from afterglare.policies.probes import repeats
from afterglare.policies.servers.channel import Channel
from afterglare.policies.servers.openpi import OpenpiServer
from afterglare.policies.servers.vla_eval import VlaEvalServer
from afterglare.policies.source import PolicySource
from afterglare.sim.tasks import STANDARD_SUITES

# openpi greets a client at once, and vla-eval waits to be greeted.
_GREETING_SECONDS = 2


def connect(source: PolicySource) -> OpenpiServer | VlaEvalServer:
    assert source.address is not None
    channel = Channel(source, source.address)
    speaks_first = channel.greeting(min(_GREETING_SECONDS, source.timeout)) is not None
    server: OpenpiServer | VlaEvalServer = (
        OpenpiServer(channel) if speaks_first else VlaEvalServer(channel)
    )
    # Neither protocol carries a seed, so a server that samples cannot be made to repeat.
    server.spec = replace(
        server.spec,
        orientation="mirrored",
        tasks=",".join(STANDARD_SUITES),
        shared=True,
        repeatable=repeats(server, server.probe),
    )
    return server
