"""The key that a server may ask for. It comes from the environment, and is never shown."""

import os
import re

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
