"""Makes random draws reproducible, so that a student's answer and the course's code see the same numbers."""

import json
import random

import numpy as np

BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}
SEED_FUNCTIONS = (random.seed, np.random.seed)  # bound now, since `np.random.seed = 0` in a notebook replaces one


def seed_global_generators(seed: int) -> None:
    """Seed the generators behind the functions of `random` and `np.random`."""
    for seed_generator in SEED_FUNCTIONS:
        seed_generator(seed)


def encode_generator(generator: np.random.Generator) -> bytes:
    """Return the state of `generator` as JSON, with the seed sequence from which it spawns others."""
    bit_generator = generator.bit_generator
    parts = [bit_generator.state, getattr(bit_generator.seed_seq, "state", {"entropy": 0})]
    return json.dumps(parts, default=lambda array: array.tolist()).encode()


def decode_generator(content: bytes) -> np.random.Generator:
    """Return a new generator in the state that `encode_generator` wrote to `content`."""
    state, seed_sequence = json.loads(content)
    bit_generator = BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seed_sequence))
    bit_generator.state = state
    return np.random.Generator(bit_generator)
