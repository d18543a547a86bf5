"""What planning takes and gives."""

from typing import NamedTuple

import numpy as np

BLOCK_TEAM_BYTES = 256  # as in teams.cuh
INSTRUCTIONS_PER_BYTE = 0.3

_TYPE_NAMES = {
    "float64": "double",
    "float32": "float",
    "float16": "Half",
    "bfloat16": "BFloat",
    "int32": "int",
    "int64": "Size",
}


class Limits(NamedTuple):
    capability: tuple[int, int]
    multiprocessors: int
    threads: int  # resident on a multiprocessor
    shared_bytes: int  # the most for one block
    scratch_bytes: int = 256 << 20  # for one chunk; partial sums take up to a quarter as much again

    @property
    def mma_clocks(self) -> float:
        """A multiprocessor's time for one 16×16×8 mma.sync with float32 sums. From Hopper on, that
        instruction is taken to reach 62% of the tensor cores' rate."""
        return 1.6 if self.capability[0] in (9, 10) else 2 if self.capability == (8, 0) else 8

    def slices_of(self, size: int) -> int:
        """How many partial sums of so many bytes may be held."""
        return max(1, self.scratch_bytes // 4 // size)

    def blocks_sharing(self, shared_bytes: int) -> int:
        """How many such blocks fit a multiprocessor. From sm_80 on, each costs 1 KiB more."""
        reserved = 1024 if self.capability >= (8, 0) else 0
        return (self.shared_bytes + reserved) // (round_up(shared_bytes, 256) + reserved)

    def stages(self, fixed_bytes: int, stage_bytes: int, blocks: int) -> int:
        """The longest ring, from 3 rooms to 6, that leaves space for so many blocks."""
        rings = range(3, 7)
        return max(s for s in rings if self.blocks_sharing(fixed_bytes + s * stage_bytes) >= blocks)


class Launch(NamedTuple):
    file: str
    kernel: str  # a template expression
    blocks: tuple[int, ...]
    threads: int
    shared_bytes: int = 0


def instance(template: str, *arguments: np.dtype | bool | int | str) -> str:
    def spelled(argument: np.dtype | bool | int | str) -> str:
        if isinstance(argument, np.dtype):
            return _TYPE_NAMES[argument.name]
        return str(argument).lower() if isinstance(argument, bool) else str(argument)

    return f"{template}<{', '.join(map(spelled, arguments))}>"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
