"""Giving the slots of tapes their places in a buffer, which reuses those that are read no more.

A smaller buffer is quicker to clear, and a step then writes where the cache is still warm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_jax._src.structure.contraction.tape import ONE, ZERO, Tape


class PlacedTape(NamedTuple):
    """A tape whose `operands` are places. Step `i` writes the places from `targets[i]` on."""

    tape: Tape
    operands: np.ndarray
    targets: np.ndarray


class Memory(NamedTuple):
    """The size of the buffer, the place of each slot, and the steps of each tape."""

    size: int
    places: np.ndarray
    passes: tuple[PlacedTape, ...]


def in_order(tape: Tape) -> Memory:
    """Every slot in its own place, for as long as the buffer lasts."""
    targets = np.arange(tape.start, tape.end, tape.inverts.shape[1], dtype=np.int32)
    places = np.arange(tape.end, dtype=np.int32)
    return Memory(tape.end, places, (PlacedTape(tape, tape.operands, targets),))


def recycled(tapes: Sequence[Tape], read_after: Sequence[np.ndarray]) -> Memory:
    """Places for tapes of one width that run in turn. `read_after` has the slots read after each.

    The slots before the first tape keep their places. Those between two tapes stay together.
    """
    width, time = tapes[0].inverts.shape[1], 0
    last_read = np.zeros(tapes[-1].end, np.int64)
    for tape, after in zip(tapes, read_after, strict=True):
        steps = len(tape.operands)
        times = np.repeat(np.arange(time, time + steps), tape.operands[:1].size)
        last_read[tape.operands.ravel()], last_read[after] = times, time + steps
        time += steps + 1
    last_read[[ZERO, ONE]] = time
    released: list[list[int]] = [[] for _ in range(time + 1)]
    """The first places of the blocks that are last read at each time."""

    def last_reads(start: int, stop: int) -> list[int]:
        blocks = (stop - start) // width
        return last_read[start : start + blocks * width].reshape(blocks, width).max(1).tolist()

    places, free, found = np.empty(len(last_read), np.int32), [], []
    size = time = given = 0
    for tape in tapes:
        places[given : tape.start] = np.arange(size, size + tape.start - given)
        for block, last in enumerate(last_reads(given, tape.start)):
            released[max(last, time)].append(size + block * width)
        size, given, targets = size + tape.start - given, tape.end, []
        for last in last_reads(tape.start, tape.end):
            if not free:
                free, size = [size], size + width
            targets.append(free.pop())
            released[max(last, time)].append(targets[-1])
            free += released[time]
            time += 1
        free += released[time]
        time += 1
        first = np.array(targets, np.int32)
        places[tape.start : tape.end] = (first[:, None] + np.arange(width)).ravel()
        found.append(PlacedTape(tape, places[tape.operands], first))
    return Memory(size, places, tuple(found))
