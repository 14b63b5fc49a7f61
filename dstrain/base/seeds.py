"""Random draws are seeded with `[seed, purpose, ...]`, so that no two purposes share a stream."""

from enum import IntEnum


class Purpose(IntEnum):
    BLOCK_ORDER = 1
    PACKING = 2
    SPLIT = 3
    MASKS = 4
    DROPOUT = 5
    DEV = 6
