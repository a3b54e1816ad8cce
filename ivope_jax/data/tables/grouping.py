"""Group rows by integer keys: on a grid when that is small, and by sorting when it is not."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ...runtime import threads
from ...runtime.threads import Item, Result
from .coding import Coded
from .columns import Floats
from .devices import sum_on_devices
from .shapes import Sums, normal_shape, pool_shapes

_CORES = min(os.cpu_count() or 1, 8)
_BLOCK_ROWS = 2**16
_LARGEST_GRID = 2**22
_ROWS_WORTH_THREADS = 2**18
# With less of its squares about a common centre left as variance, a cell's kurtosis is off by over 1e-8.
_LEAST_VARIANCE = 1e-4
# If no row of a long table can hold this share of any level's variance, its cells count as normal noise.
_NEGLIGIBLE_SHARE = 0.01


class Groups(NamedTuple):
    """The occupied groups in the order of their keys, and the moments of their rewards."""

    codes: list[NDArray[np.int32]]
    rows: Floats
    mean: Floats
    ssd: Floats
    shape: Floats | None


def in_threads_if_long(work: Callable[[Item], Result], items: Sequence[Item], rows: int) -> Iterator[Result]:
    """Map in order, on several cores if the job covers enough rows."""
    return threads.in_threads(work, items, _CORES if rows >= _ROWS_WORTH_THREADS else 1)


def group(
    keys: Sequence[Coded],
    parts: Sums,
    shape: Floats | None,
    bounds: tuple[float, float],
    mesh: Mesh | None = None,
) -> Groups:
    """Pool unweighted rows, or groups of rows, that agree in all keys. Shapes are pooled if given.

    `bounds` is the rewards' range. With shapes, the first two keys are the state and the instrument's level.
    """
    size = math.prod(key.size for key in keys)
    on_grid = parts.rows is None and size <= min(2 * len(parts.mean) + 4096, _LARGEST_GRID)
    groups = _group_on_grid(keys, parts.mean, size, shape is not None, bounds, mesh) if on_grid else None
    return groups or _group_by_sorting(keys, parts, shape)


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


def _sum_on_host(keys: Sequence[Coded], reward: Floats, centre: float, size: int, most: int) -> Floats:
    """Return the sums over each cell of the keys' grid of (reward − centre)ᵖ, for p from 0 to `most`."""
    # Each block pays for a grid of its own, so blocks are long. A core reuses its buffers for all of them.
    cores = min(_CORES, max(len(reward) // max(_ROWS_WORTH_THREADS // 2, size), 1))
    share = -(-len(reward) // cores)
    step = min(max(_BLOCK_ROWS, size), share)

    @np.errstate(over="ignore", invalid="ignore")
    def sums_from(begin: int) -> Floats:
        totals = np.zeros((most + 1, size))
        cells, values, end = np.empty(step, np.int64), np.empty((2, step)), min(begin + share, len(reward))
        for start in range(begin, end, step):
            rows = slice(start, min(start + step, end))
            cell = _pack(keys, rows, cells[: rows.stop - start])
            power = centred = np.subtract(reward[rows], centre, out=values[0, : len(cell)])
            for p in range(most + 1):
                if p > 1:
                    power = np.multiply(power, centred, out=values[int(p < most), : len(cell)])
                totals[p] += np.bincount(cell, power if p else None, size)
        return totals

    shares = in_threads_if_long(sums_from, range(0, len(reward), share), len(reward))
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(operator.iadd, shares)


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


def _group_on_grid(
    keys: Sequence[Coded],
    reward: Floats,
    size: int,
    shaped: bool,
    bounds: tuple[float, float],
    mesh: Mesh | None,
) -> Groups | None:
    """Return None if the cells' means lie so far apart that one centre cancels their variances away."""
    sample = np.sort(reward[:: len(reward) // 256 + 1])
    centre, levels = sample[len(sample) // 2], math.prod(key.size for key in keys[:2])
    least_squares = max(bounds[1] - centre, centre - bounds[0]) ** 2 / _NEGLIGIBLE_SHARE

    def sums(most: int) -> Floats:
        if mesh is None:
            return _sum_on_host(keys, reward, centre, size, most)
        return sum_on_devices(mesh, keys, reward, centre, most)

    def are_well_filled(*totals: Floats) -> bool:
        count, total, squares = (x.reshape(levels, -1).sum(axis=1) for x in totals)
        return bool(
            ((squares - total * (total / np.maximum(count, 1)) >= least_squares) | (count == 0)).all()
        )

    # Two further sums would take half as long again, for a shape that cannot matter in well-filled levels.
    hopeful = len(reward) >= _ROWS_WORTH_THREADS and len(reward) / levels * sample.var() > 2 * least_squares
    totals = sums(4 if shaped and not hopeful else 2)
    if shaped and hopeful and not are_well_filled(*totals):
        totals = sums(4)

    occupied = np.flatnonzero(totals[0] > 0)
    count, total, squares, *higher = totals if len(occupied) == size else totals.take(occupied, axis=1)
    shift = total / count
    ssd = squares - np.multiply(total, shift, out=total)
    if np.maximum(ssd, 0, out=ssd).sum() < 1e-5 * squares.sum():
        return None
    shape = _shape_from_sums(count, shift, ssd, *higher) if higher else None
    if shaped and not higher:
        normal = normal_shape(np.ones(1), weighted=False) * (ssd > 0)
        return Groups(_unpack(keys, occupied), count, shift + centre, ssd, normal)
    groups = Groups(_unpack(keys, occupied), count, np.add(shift, centre, out=shift), ssd, shape)
    if shape is not None:
        # Cells whose higher powers cancel, overflow or underflow are done again, about their own means.
        doubtful = (
            (ssd < _LEAST_VARIANCE * squares) | (squares > 1e150) | ((squares < 1e-140) & (squares > 0))
        )
        if len(cells := np.flatnonzero(doubtful & (count > 1))):
            rows = _rows_in(keys, occupied[cells], size)
            again = _group_by_sorting(
                [key.take(rows) for key in keys], Sums(None, reward[rows], None), np.empty((0, len(rows)))
            )
            groups.mean[cells], ssd[cells], shape[:, cells] = again.mean, again.ssd, again.shape
    return groups


def _shape_from_sums(count: Floats, shift: Floats, ssd: Floats, cubes: Floats, fourths: Floats) -> Floats:
    """Return the skewness and kurtosis, given sums of powers about the mean less `shift`."""
    # The binomial theorem by Horner's rule, in place: there may be nearly as many cells as rows.
    shape, precision = np.empty((2, len(count))), count * shift
    third, fourth = shape
    with np.errstate(all="ignore"):
        offset = np.multiply(precision, shift, out=precision)
        np.add(np.multiply(ssd, 3, out=fourth), offset, out=third)
        fourth += third
        np.subtract(cubes, np.multiply(third, shift, out=third), out=third)
        fourth *= shift
        fourth += np.multiply(third, 4, out=precision)
        np.subtract(fourths, np.multiply(fourth, shift, out=fourth), out=fourth)
        shape /= ssd
        fourth *= np.divide(count, ssd, out=precision)
        third *= np.sqrt(precision, out=precision)
    np.copyto(shape, 0, where=ssd == 0)
    return shape


def _rows_in(keys: Sequence[Coded], cells: NDArray[np.intp], size: int) -> NDArray[np.intp]:
    chosen = np.zeros(size, bool)
    chosen[cells] = True
    starts = range(0, len(keys[0].codes), _BLOCK_ROWS)
    return np.flatnonzero(
        np.concatenate([chosen.take(_pack(keys, slice(x, x + _BLOCK_ROWS))) for x in starts])
    )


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


def _group_by_sorting(keys: Sequence[Coded], parts: Sums, shape: Floats | None) -> Groups:
    order, starts, codes, member = _sorted_groups(keys)
    weight, ssd = (None if x is None else x[order] for x in (parts.rows, parts.ssd))

    def total(values: Floats) -> Floats:
        return np.bincount(member, values)  # type: ignore[return-value]

    # Each group is centred on one of its own rewards, so nothing cancels.
    centred = parts.mean[order]
    centre = centred[starts]
    centred -= centre[member]
    weighted = centred if weight is None else weight * centred
    rows = np.diff(starts, append=len(order)).astype(np.float64) if weight is None else total(weight)
    sums = total(weighted)
    spread = total(np.multiply(weighted, centred, out=centred if shape is None else None))
    shift = sums / rows
    spread -= np.multiply(sums, shift, out=sums)
    np.maximum(spread, 0, out=spread)
    if ssd is not None:
        spread += total(ssd)
    if shape is not None:
        shape = pool_shapes(
            member, shape.take(order, axis=1), Sums(weight, centred, ssd), Sums(rows, shift, spread)
        )
    return Groups(codes, rows, centre + shift, spread, shape)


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
