"""Chooses block and grid sizes for generated kernels, which cover (outer, rows, columns)."""

from __future__ import annotations

from typing import NamedTuple

from distnet.compiler.code import TYPE_BYTES, KernelCode

THREADS = 256
# The widest load or store of one thread.
VECTOR_BYTES = 16
# A team reads runs of up to 256 bytes from a row, and leaves its other threads to other rows.
WIDEST_TEAM = 16
LOADS_IN_FLIGHT = 12
MAX_UNROLLED = 4
MAX_UNROLLED_STATEMENTS = 160

# Each block of a reduction writes its own partial result, so reductions get fewer blocks with more
# rows.
REDUCING_BLOCKS_PER_MULTIPROCESSOR = 4
BLOCKS_PER_MULTIPROCESSOR = 32

# While one block multiplies, another keeps the memory busy.
PRODUCT_BLOCKS_PER_MULTIPROCESSOR = 2
PRODUCT_ROWS = 128
PRODUCT_STAGES = 2
PRODUCT_LOADS_IN_FLIGHT = 12
# TensorCores::STEP in tensor_cores.cu.
PRODUCT_STEP = 64


class Team(NamedTuple):
    """The threads of a block that share one index of the kernel's ``outer`` axis.

    They form ``row_threads`` by ``column_threads``, and each works on ``unroll`` rows at a time.
    """

    column_threads: int
    row_threads: int
    unroll: int
    product_rows: int = 0
    """The rows in one tile of the kernel's fused matrix product, or 0 if it has none."""
    product_stages: int = 0
    resident_blocks: int = 0
    """How many blocks have to fit on a multiprocessor, which limits their registers."""
    starts_early: bool = False
    """Whether to use programmatic dependent launch, which overlaps setup with the last kernel."""

    @property
    def threads(self) -> int:
        """The number of threads in a block."""
        return THREADS

    @property
    def per_block(self) -> int:
        """The number of teams in a block."""
        return THREADS // (self.column_threads * self.row_threads)


class Grid(NamedTuple):
    """A launch's total number of ``blocks``, and how many of them divide the rows between them."""

    row_blocks: int
    blocks: int


def choose_team(code: KernelCode, rows: int, multiprocessors: int, unrolls: bool) -> Team:
    """Choose a kernel's thread layout and unroll factor.

    ``unrolls`` is false for a kernel that shares its launch, which keeps the launch's code short.
    """
    if code.product:
        column_threads = WIDEST_TEAM if code.vectors > WIDEST_TEAM // 2 else WIDEST_TEAM // 2
        row_threads = THREADS // column_threads
        unroll = min(_most_unrolled(code, PRODUCT_LOADS_IN_FLIGHT), PRODUCT_ROWS // row_threads)
        resident = PRODUCT_BLOCKS_PER_MULTIPROCESSOR
        return Team(column_threads, row_threads, unroll, PRODUCT_ROWS, PRODUCT_STAGES, resident)

    widest = max(WIDEST_TEAM * (1 if code.lanes > 2 else 2), THREADS // _power_of_two(rows))
    column_threads = min(_power_of_two(code.vectors), widest)
    team = Team(column_threads, min(THREADS // column_threads, _power_of_two(rows)), 1)
    tiles = _ceil(rows, team.row_threads)
    if _has_fixed_blocks(code):
        spare_tiles = tiles // code.parts
    else:
        spare_tiles = tiles * _independent_blocks(code, team) // multiprocessors
    unroll = _most_unrolled(code, LOADS_IN_FLIGHT) if unrolls else 1
    while unroll > max(1, spare_tiles):
        unroll //= 2
    return team._replace(unroll=unroll)


def choose_grid(
    code: KernelCode, rows: int, team: Team, multiprocessors: int, resident: int
) -> Grid:
    """Choose a kernel's grid, given that ``resident`` blocks fit on a multiprocessor at once."""
    independent = _independent_blocks(code, team)
    if _has_fixed_blocks(code):
        return Grid(code.parts, independent * code.parts)
    density = BLOCKS_PER_MULTIPROCESSOR
    if code.totals or code.product:
        density = min(resident, REDUCING_BLOCKS_PER_MULTIPROCESSOR)
    wanted = max(1, density * multiprocessors // independent)
    tiles = _ceil(rows, team.product_rows or team.row_threads * team.unroll)
    # Take the fewest blocks that need no more passes over the tiles, so that none is idle.
    row_blocks = _ceil(tiles, _ceil(tiles, wanted))
    return Grid(row_blocks, independent * row_blocks)


def shared_bytes(code: KernelCode, team: Team) -> int:
    """A block's shared memory, used first for its product's tiles and then for its reductions."""
    columns = team.column_threads * code.lanes
    operands = team.product_stages * (team.product_rows + columns) * PRODUCT_STEP
    widths = [TYPE_BYTES[total.type] for total in code.totals]
    for_totals = THREADS * code.lanes * max(widths, default=0)
    return max(2 * (operands + team.product_rows * columns), for_totals)


def _has_fixed_blocks(code: KernelCode) -> bool:
    return bool(code.totals) and not code.atomic


def _independent_blocks(code: KernelCode, team: Team) -> int:
    return _ceil(code.outer, team.per_block) * _ceil(code.vectors, team.column_threads)


def _most_unrolled(code: KernelCode, loads: int) -> int:
    loop = code.loop
    by_loads = loads // max(1, len(loop.loads))
    by_length = MAX_UNROLLED_STATEMENTS // max(1, len(loop.shared) + len(loop.per_lane))
    return _power_of_two(max(1, min(MAX_UNROLLED, by_loads, by_length)) + 1) // 2


def _power_of_two(number: int) -> int:
    """Round ``number`` up to a power of two."""
    return 1 << (number - 1).bit_length()


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
