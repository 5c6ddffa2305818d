"""Short, stable names for content, and the random numbers that follow from them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def digest(*parts: Any) -> str:
    """A short, stable name for plain data."""
    return bytes_digest(json.dumps(parts, sort_keys=True, default=str).encode())


def generator(seed: int, *identity: Any) -> np.random.Generator:
    """Random choices come from the seed and a case's identity, never from what ran before."""
    return np.random.default_rng(int(digest(seed, *identity), 16))
