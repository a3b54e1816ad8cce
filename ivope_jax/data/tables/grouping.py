"""Group rows by integer keys: on a grid when that is small, and by sorting when it is not."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ...runtime import threads
from ...runtime.threads import Item, Result
from .coding import Coded
from .columns import Floats
from .devices import sum_on_devices

_CORES = min(os.cpu_count() or 1, 8)
_BLOCK_ROWS = 2**16
_LARGEST_GRID = 2**22
_ROWS_WORTH_THREADS = 2**18


# The codes of the occupied groups in the order of their keys, and the count, mean and ssd of their rewards.
Groups = tuple[list[NDArray[np.int32]], tuple[Floats, Floats, Floats]]


def in_threads_if_long(work: Callable[[Item], Result], items: Sequence[Item], rows: int) -> Iterator[Result]:
    """Map in order, on several cores if the job covers enough rows."""
    return threads.in_threads(work, items, _CORES if rows >= _ROWS_WORTH_THREADS else 1)


def group(
    keys: Sequence[Coded], reward: Floats, count: Floats | None, ssd: Floats | None, mesh: Mesh | None = None
) -> Groups:
    """Pool rows, or groups of rows, that agree in all keys."""
    size = math.prod(key.size for key in keys)
    on_grid = count is None and size <= min(2 * len(reward) + 4096, _LARGEST_GRID)
    return (_group_on_grid(keys, reward, size, mesh) if on_grid else None) or _group_by_sorting(
        keys, reward, count, ssd
    )


def membership(keys: Sequence[Coded]) -> tuple[list[NDArray[np.int32]], NDArray[np.intp]]:
    """Return the codes of the occupied groups in the order of their keys, and each row's group."""
    if math.prod(key.size for key in keys) <= min(2 * len(keys[0].codes) + 4096, _LARGEST_GRID):
        occupied = np.bincount(place := _pack(keys, slice(None))) > 0
        return _unpack(keys, np.flatnonzero(occupied)), (np.cumsum(occupied) - 1)[place]
    order, _, codes, in_order = _sorted_groups(keys)
    member = np.empty_like(in_order)
    member[order] = in_order
    return codes, member


def pool(
    member: NDArray[np.intp], count: Floats | None, mean: Floats, ssd: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Return each group's count, mean and ssd, however unequal the counts of its members are."""

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(member, values if count is None else count * values), float)

    size = np.asarray(np.bincount(member, count), float)
    centre = total(mean) / size
    centre += total(mean - centre[member]) / size
    squares = total((mean - centre[member]) ** 2)
    return size, centre, squares if ssd is None else squares + np.bincount(member, ssd)


def _sum_on_host(keys: Sequence[Coded], reward: Floats, centre: float, size: int) -> Floats:
    """Return the sums of 1, reward − centre and its square over each cell of the keys' grid, as (3, size)."""
    # Each block pays for a grid of its own, so blocks are long. A core reuses its buffers for all of them.
    cores = min(_CORES, max(len(reward) // max(_ROWS_WORTH_THREADS // 2, size), 1))
    share = -(-len(reward) // cores)
    step = min(max(_BLOCK_ROWS, size), share)

    def sums_from(begin: int) -> Floats:
        totals, cells, values = np.zeros((3, size)), np.empty(step, np.int64), np.empty(step)
        end = min(begin + share, len(reward))
        for start in range(begin, end, step):
            rows = slice(start, min(start + step, end))
            cell = _pack(keys, rows, cells[: rows.stop - start])
            totals[0] += np.bincount(cell, minlength=size)
            centred = np.subtract(reward[rows], centre, out=values[: len(cell)])
            totals[1] += np.bincount(cell, centred, size)
            totals[2] += np.bincount(cell, np.square(centred, out=centred), size)
        return totals

    return reduce(operator.iadd, in_threads_if_long(sums_from, range(0, len(reward), share), len(reward)))


def sort_rows(keys: Sequence[Coded]) -> tuple[NDArray[np.int64], list[tuple[list[Coded], NDArray[np.int64]]]]:
    """Return the stable order of the rows by the keys, and the sorted keys, packed into a few words.

    Sorting integers is several times faster than `argsort`, so each word carries the row's position in its
    low bits. Keys too wide for one word are sorted word by word, the least significant first.
    """
    rows = len(keys[0].codes)
    bits = rows.bit_length()
    words: list[list[Coded]] = [[]]
    for key in keys:
        if math.prod(other.size for other in words[-1]) * key.size > 2 ** (63 - bits):
            words.append([])
        words[-1].append(key)
    order: Any = None
    packed: list[NDArray[np.int64]] = []
    for word in reversed(words):
        values = _pack(word, slice(None)) if order is None else _pack(word, slice(None))[order]
        values <<= bits
        values |= np.arange(rows)
        if (values[1:] < values[:-1]).any():
            values.sort()
        moves = values & (2**bits - 1)
        values >>= bits
        order = moves if order is None else order[moves]
        packed = [values, *(earlier[moves] for earlier in packed)]
    return order, list(zip(words, packed, strict=True))


def _group_on_grid(keys: Sequence[Coded], reward: Floats, size: int, mesh: Mesh | None) -> Groups | None:
    """Return None if the cells' means lie so far apart that one centre cancels their variances away."""
    sample = np.sort(reward[:: len(reward) // 256 + 1])
    centre = sample[len(sample) // 2]
    if mesh is not None:
        totals = sum_on_devices(mesh, keys, reward, centre)
    else:
        totals = _sum_on_host(keys, reward, centre, size)
    occupied = np.flatnonzero(totals[0] > 0)
    count, total, squares = totals if len(occupied) == size else totals.take(occupied, axis=1)
    shift = total / count
    ssd = np.subtract(squares, np.multiply(total, shift, out=total), out=total)
    if np.maximum(ssd, 0, out=ssd).sum() < 1e-5 * squares.sum():
        return None
    return _unpack(keys, occupied), (count, np.add(shift, centre, out=squares), ssd)


def _sorted_groups(keys: Sequence[Coded]) -> tuple[Any, Any, list[NDArray[np.int32]], Any]:
    """Return the rows' order and, in that, where each group starts, its codes, and each row's group."""
    order, words = sort_rows(keys)
    begins = np.zeros(len(order), bool)
    begins[0] = True
    for _, values in words:
        begins[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(begins)
    codes = [part for word, values in words for part in _unpack(word, values[starts])]
    del words, values
    member = np.cumsum(begins)
    member -= 1
    return order, starts, codes, member


def _group_by_sorting(
    keys: Sequence[Coded], reward: Floats, count: Floats | None, ssd: Floats | None
) -> Groups:
    order, starts, codes, member = _sorted_groups(keys)

    def total(values: Floats) -> Floats:
        return np.bincount(member, values)  # type: ignore[return-value]

    # Each group is centred on one of its own rewards, so nothing cancels.
    centred = reward[order]
    centre = centred[starts]
    centred -= centre[member]
    weight = None if count is None else count[order]
    weighted = centred if weight is None else weight * centred
    rows = np.diff(starts, append=len(order)).astype(np.float64) if weight is None else total(weight)
    sums = total(weighted)
    spread = total(np.multiply(weighted, centred, out=centred))
    shift = sums / rows
    spread -= np.multiply(sums, shift, out=sums)
    np.maximum(spread, 0, out=spread)
    if ssd is not None:
        spread += total(ssd[order])
    return codes, (rows, centre + shift, spread)


def _pack(keys: Sequence[Coded], rows: slice, out: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    varying = [key for key in keys if key.size > 1] or keys[:1]
    columns = [key.codes[rows] for key in varying]
    packed = np.empty(len(columns[0]), np.int64) if out is None else out
    for start in range(0, len(packed), _BLOCK_ROWS):  # Each block stays in the cache for all its passes.
        block = slice(start, start + _BLOCK_ROWS)
        part = packed[block]
        part[:] = columns[0][block]
        for key, column in zip(varying[1:], columns[1:], strict=True):
            part *= key.size
            part += column[block]
    return packed


def _unpack(keys: Sequence[Coded], packed: NDArray[Any]) -> list[NDArray[np.int32]]:
    if math.prod(key.size for key in keys) < 2**31:
        packed = packed.astype(np.int32)
    codes = []
    for key in reversed(keys):
        rest = packed // key.size
        codes.append((packed - rest * key.size).astype(np.int32, copy=False))
        packed = rest
    return codes[::-1]
