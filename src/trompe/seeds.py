"""Random choices come from the seed and a case's identity, never from what ran before."""

from typing import Any

import numpy as np

from trompe.files import digest


def generator(seed: int, *identity: Any) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed, *identity), 16))
