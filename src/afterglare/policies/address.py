"""A server's address, split into what may be shown and what may not."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from afterglare.errors import InputError

# An @ after a /, ? or # may end a password that holds one, so such an address must not match.
_ADDRESS = re.compile(
    r"(?P<scheme>(?i:wss?))://(?:(?P<login>[^/?#:]*:[^/?#]*)@)?"
    r"(?P<place>[^/?#@\s][^?#@\s]*)(?:\?(?P<query>[^#@\s]*))?"
)
# No hub id or module:factory has these, but an address with a slip in its scheme may.
_ADDRESS_LIKE = re.compile(r"://|\?|:.*@|@.*:", re.DOTALL)
_PATH = re.compile(r"[.~]|/[^/]")


@dataclass(frozen=True)
class Address:
    """`login` is `USER:PASSWORD`. It and `query` are percent-encoded, and empty if left out."""

    shown: str
    login: str = field(repr=False)
    query: str = field(repr=False)

    @property
    def uri(self) -> str:
        """Without the login, so that no library can quote it in an error."""
        return f"{self.shown}?{self.query}" if self.query else self.shown


def parse_address(name: str) -> Address | None:
    """None for any other kind of policy. A refusal repeats no part of `name`."""
    if parts := _ADDRESS.fullmatch(name):
        shown = f"{parts['scheme'].lower()}://{parts['place']}"
        if _has_host_and_port(shown):
            return Address(shown, parts["login"] or "", parts["query"] or "")
    # Unlike Path's method, this one never raises an error that quotes the name.
    elif not _ADDRESS_LIKE.search(name) or _PATH.match(name) or os.path.isdir(name):  # noqa: PTH112
        return None
    raise InputError(
        "--policy is a malformed or ambiguous address, which is not repeated here in case it holds "
        "a password. Write ws://HOST:PORT or ws://USER:PASSWORD@HOST:PORT, with wss:// for TLS. "
        "Percent-encode a password, and any @ or # after the host: / is %2F, ? is %3F, # is %23, "
        "@ is %40 and % is %25."
    )


def _has_host_and_port(address: str) -> bool:
    """The port may be left to the scheme."""
    try:
        parts = urlsplit(address)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
