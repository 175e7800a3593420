"""Sends a server the password or the key, and keeps them out of every message."""

import base64
import json
import os
import re
from urllib.parse import quote, unquote, unquote_to_bytes

from afterglare.errors import InputError
from afterglare.policies.address import Address
from afterglare.policies.servers.api_key import KEY_VARIABLE, api_key

# A shorter value in a query is a setting, and hiding each 1 or `true` would garble a message.
_SHORTEST_TOKEN = 6


def authorization(address: Address) -> dict[str, str]:
    """The header for the address's password, or for the key as openpi's client sends it."""
    key = api_key()
    if key and address.login:
        raise InputError(
            f"{KEY_VARIABLE} is set and the address has a user name, but a server takes only one "
            "Authorization header. Unset the variable, or take the name and password out."
        )
    if address.login:
        return {"Authorization": f"Basic {_basic(address)}"}
    return {"Authorization": f"Api-Key {key}"} if key else {}


def without_secrets(text: str, address: Address) -> str:
    """A server may echo one as it is, or escaped for Python, JSON or an address."""
    password = address.login.partition(":")[2]
    values = [pair.split("=", 1)[-1] for pair in address.query.split("&")]
    queries = [address.query, *(value for value in values if len(value) >= _SHORTEST_TOKEN)]
    secrets = {
        "<query>": [*queries, *map(unquote, queries)],
        "<password>": [password, unquote(password), _basic(address)],
        f"<{KEY_VARIABLE}>": [api_key()],
    }
    stand_ins = {
        form: stand_in
        for stand_in, each in secrets.items()
        for secret in filter(None, each)
        for form in _forms(secret)
    }
    if stand_ins:
        longest_first = sorted(stand_ins, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), lambda it: stand_ins[it[0]], text)
    # websockets also quotes the address of a proxy or a redirect that it cannot use.
    return re.sub(r"(?<=://)\S*@", "", text)


def _basic(address: Address) -> str:
    return base64.b64encode(unquote_to_bytes(os.fsencode(address.login))).decode()


def _forms(secret: str) -> set[str]:
    raw = os.fsencode(secret)  # A command line's bytes need not be UTF-8.
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(raw), quote(raw, safe="")}
