"""Random streams addressed by name, so that no draw depends on what was drawn before it."""

import hashlib
import json

import numpy as np


def derive_seed(*address: str | int) -> int:
    """A 32-bit seed, the widest that every library accepts, fixed by `address` alone."""
    return int.from_bytes(hashlib.sha256(json.dumps(address).encode()).digest()[:4], "big")


def stream(*address: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*address))
