"""Random streams that a certificate can record, and that no user's data shares."""

import secrets
import zlib

import numpy as np


def fresh_seed() -> int:
    """A seed from the system, for a guarantee that is over the draw. Record it with the result."""
    return secrets.randbits(32)


def stream(seed: int, purpose: str) -> np.random.PCG64:
    """Bits that stay the same in every NumPy, so that a draw can be checked later.

    They are not those of `default_rng(seed)`. A simulated sample may well have come from there, and
    rows picked with the same bits would be anything but a random part of it.
    """
    key = zlib.crc32(f"pacjax {purpose}".encode())
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(key,)))


def uniform(bits: np.random.PCG64, shape: tuple[int, ...]) -> np.ndarray:
    """Floats in [0, 1), each from the top 53 of the next 64 bits.

    NumPy promises to keep a bit generator's stream, but not what `Generator` makes of it.
    """
    whole = bits.random_raw(shape)
    whole >>= np.uint64(11)
    return whole.view(np.int64) * 2.0**-53
