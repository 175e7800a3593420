"""The key that a server may ask for. It comes from the environment, and is never shown."""

import json
import os
import re
from urllib.parse import quote, urlsplit

from afterglare.errors import InputError

KEY_VARIABLE = "AFTERGLARE_API_KEY"


def api_key() -> str:
    """Empty if there is none."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(
            f"{KEY_VARIABLE} holds a space, a line break or a character that is not printable "
            "ASCII. Set it to the key alone."
        )
    return key


def key_headers(address: str) -> dict[str, str]:
    """The header that openpi's client sends."""
    key = api_key()
    if key and urlsplit(address).username is not None:
        raise InputError(
            f"{KEY_VARIABLE} is set and the address has a user name, but a server takes only one "
            "Authorization header. Unset the variable, or take the name and password out."
        )
    return {"Authorization": f"Api-Key {key}"} if key else {}


def without_key(text: str) -> str:
    """A server may echo the key as it is, or escaped for Python, JSON or an address."""
    if key := api_key():
        forms = {key, repr(key)[1:-1], json.dumps(key)[1:-1], quote(key), quote(key, safe="")}
        longest_first = sorted(forms, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), f"<{KEY_VARIABLE}>", text)
    return text
