"""The kernels that read a row once, and keep it in registers or shared memory until the end."""

import functools
from typing import Any

import kaio
from kaio import i32, i64
from kaio.ops._rows._formulas import Formula
from kaio.ops._rows._shares import InRegisters, InShared, Places, row_of
from kaio.ops._rows._team import Team


def _kernel_for(team: Team, min_blocks: int | None = None) -> Any:
    cluster = team.blocks if team.blocks > 1 else None
    return kaio.kernel(
        block=team.block_threads, cluster=cluster, min_blocks=min_blocks, any_size=True
    )


@functools.cache
def in_registers(formula: type[Formula], team: Team, width: int, runs: int) -> Any:
    def rows_in_registers(x: Any, out: Any, weight: Any, bias: Any, eps: Any, rows: i64) -> None:
        """A block takes one row, or one for each of its teams."""
        number, length = i64(kaio.block_idx.x), x.shape[-1]
        present = length
        if team.per_block > 1:
            # A team past the last row has no elements, but must still join its warp's shuffles.
            number = number * team.per_block + team.within_block()
            number, present = min(number, rows - 1), length if number < rows else 0
        share = InRegisters(Places(team, width, runs, 0, present), row_of(x, number), length)
        op = formula(x.dtype, length, eps)
        share.write(row_of(out, number), op.finisher(op.summarise(share)), weight, bias)

    return _kernel_for(team)(rows_in_registers)


@functools.cache
def in_turn(formula: type[Formula], team: Team, width: int, runs: int, min_blocks: int) -> Any:
    def rows_in_turn(x: Any, out: Any, weight: Any, bias: Any, eps: Any, rows: i64) -> None:
        """A team takes several rows, and copies the next to shared memory while it works on one.

        The weight and bias stay in shared memory, since loading them for each row would saturate
        L2.
        """
        first, stretch = divmod(kaio.block_idx.x, team.blocks)
        teams, length = kaio.grid_dim.x // team.blocks, x.shape[-1]
        places, op = Places(team, width, runs, stretch, length), formula(x.dtype, length, eps)

        def copied(row: Any) -> Any:
            if row is None:
                return None
            copy = kaio.shared(row.dtype, runs * team.lanes * width)
            places.start_copy(copy, row)
            return copy

        coming, weights, biases = copied(row_of(x, first)), copied(weight), copied(bias)
        for number in kaio.range(first, rows, teams, unroll=False):
            kaio.cp_async.wait()
            share = InRegisters(places, coming, length, is_copy=True)
            if number + teams < rows:
                places.start_copy(coming, row_of(x, number + teams))
            finish = op.finisher(op.summarise(share))
            share.write(row_of(out, number), finish, weights, biases, copies=True)

    return _kernel_for(team, min_blocks)(rows_in_turn)


@functools.cache
def in_shared(formula: type[Formula], team: Team, width: int, is_asynchronous: bool) -> Any:
    def rows_in_shared(x: Any, out: Any, weight: Any, bias: Any, eps: Any, runs: i32) -> None:
        """A team copies one row to shared memory, and loops over the copy."""
        (number, stretch), length = divmod(kaio.block_idx.x, team.blocks), x.shape[-1]
        places, copy = Places(team, width, runs, stretch, length), kaio.dynamic_shared(x.dtype)
        places.start_copy(copy, row_of(x, number), is_asynchronous)
        if is_asynchronous:
            kaio.cp_async.wait()
        share, op = InShared(places, copy, length), formula(x.dtype, length, eps)
        share.write(row_of(out, number), op.finisher(op.summarise(share)), weight, bias)

    return _kernel_for(team)(rows_in_shared)
