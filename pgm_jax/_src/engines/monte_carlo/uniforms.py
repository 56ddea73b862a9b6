"""Uniform random numbers that XLA fuses with the code that uses them.

On a CPU `jax.random` runs its hash as a loop over whole arrays, which can take ten times as long
as the sampler around it. This is the same hash, Threefry-2x32 with 20 rounds, written out.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(seed: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Two random words for each pair of counters, which broadcast."""
    keys = seed[0], seed[1], seed[0] ^ seed[1] ^ jnp.uint32(_PARITY)
    x, y = first.astype(jnp.uint32) + keys[0], second.astype(jnp.uint32) + keys[1]
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            x += y
            y = x ^ ((y << distance) | (y >> (32 - distance)))
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x, y


def uniforms(seed: UInt32[Array, "2"], first: Array, second: Array) -> Float[Array, "..."]:
    """A number in [0, 1) for each pair of counters. Make `seed` with `jax.random.bits`."""
    high, low = threefry(seed, first, second)
    coarse = (high >> 8).astype(jnp.int32).astype(float) * 2.0**-24
    return coarse + (low >> 3).astype(float) * 2.0**-53 if coarse.itemsize == 8 else coarse
