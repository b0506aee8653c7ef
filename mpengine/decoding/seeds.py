"""One seed gives one text: noise depends on the seed and the count of new tokens, nothing else."""

import hashlib
import secrets


def derive(*parts: object) -> int:
    """53 bits, which every JSON reader keeps exactly."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 11


def sample_seeds(seed: int | None, count: int) -> list[int]:
    seed = secrets.randbits(32) if seed is None else seed
    return [seed, *(derive("sample", seed, index) for index in range(1, count))]
