"""Columns of labels as integer codes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .labels import any_ambiguous, in_order, is_missing, plain

Mask = NDArray[np.bool_]


if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as positions in its labels.

    Attributes:
        codes: One per row. They may share memory with the caller's data, so nothing writes to them.
        labels: Distinct, and sorted unless they number rows. NumPy or plain values, some perhaps unused.
        marked: Whether the two codes past the labels, `ended` and `blank`, may occur.
    """

    codes: NDArray[Any]
    labels: NDArray[Any]
    marked: bool = False

    @property
    def ended(self) -> int:
        """The code of a terminal row's next state."""
        return len(self.labels)

    @property
    def blank(self) -> int:
        """The code of a missing value."""
        return len(self.labels) + 1

    @property
    def size(self) -> int:
        """A bound on the codes."""
        return len(self.labels) + 2 * self.marked

    def missing(self) -> Mask | None:
        """Return which rows have no value, or None if all have one."""
        mask = self.codes == self.blank if self.marked else None
        return mask if mask is not None and mask.any() else None

    def values(self) -> list[Any]:
        """Return the labels as plain Python values."""
        return self.labels.tolist() if self.labels.dtype.kind in "Obiu" else list(map(plain, self.labels))

    def label_at(self, row: int) -> Hashable:
        """Return one row's label."""
        return plain(self.labels[self.codes[row]])

    def take(self, rows: Any) -> "Coded":
        """Select rows by position or by mask."""
        return Coded(self.codes[rows], self.labels, self.marked)

    def mark(self, rows: Mask, code: int) -> "Coded":
        """Give some rows the code `ended` or `blank`."""
        codes = self.codes.astype(np.int32)
        np.putmask(codes, rows, code)
        return Coded(codes, self.labels, marked=True)

    def relabel(self, new: "Coded") -> "Coded":
        """Replace each label by the entry that stands at its position in `new`."""
        marked = self.marked or new.marked
        if len(new.labels) == len(self.labels) and np.array_equal(new.codes, np.arange(len(new.labels))):
            return Coded(self.codes, new.labels, marked)
        lookup = np.concatenate([new.codes, [new.ended, new.blank]]).astype(np.int32)
        return Coded(lookup[self.codes], new.labels, marked)

    def dummies(self) -> "csr_array":
        """Return a column for each label. A row that ended or is blank has none."""
        from scipy import sparse

        return sparse.eye_array(self.ended + 2, self.ended, format="csr")[self.codes]

    def compact(self) -> "Coded":
        """Forget the labels that no row uses."""
        used = np.zeros(len(self.labels) + 2, bool)
        kept = used[:-2]
        used[self.codes[:: len(self.codes) // (32 * self.size + 1) + 1]] = True
        if kept.all():  # A sample usually settles it.
            return self
        used[self.codes] = True
        smaller = self.relabel(Coded(np.cumsum(kept) - 1, self.labels[kept]))
        return Coded(smaller.codes, smaller.labels, marked=bool(used[-2:].any()))


def objects(values: Any) -> NDArray[np.object_]:
    """Make a one-dimensional array of Python objects, even of tuples."""
    return np.fromiter(values, object, len(values))


def constant(rows: int) -> Coded:
    """Return a column that has the label None in every row."""
    return Coded(np.broadcast_to(np.int32(0), rows), objects([None]))


def encode(values: NDArray[Any], missing: Mask | None = None) -> Coded:
    """Encode an array. NaN, NaT, None, blank text and the rows in `missing` get the blank code."""
    kind = values.dtype.kind
    if kind in "fmM":
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    if missing is not None and missing.any():
        return _spread(encode(values[~missing]), missing)
    if kind == "b":
        return Coded(values.view(np.uint8), np.array([False, True]))
    if kind in "iu":
        return _encode_integers(values.astype(values.dtype.newbyteorder("="), copy=False))
    if kind == "f":
        _refuse_rounded(values)
        if np.isfinite(values).all() and (values == np.rint(values)).all():
            return _encode_integers(values.astype(np.int64))
    return _encode_by_sorting(values) if kind in "fmM" else _encode_objects(values.tolist())


def rank(labels: Sequence[Hashable]) -> Coded:
    """Encode plain labels as they are. None is a label here, and of equal labels the first is kept."""
    distinct = in_order(dict.fromkeys(labels))
    return Coded(_positions(labels, distinct), objects(distinct))


def crossed_labels(parts: Sequence[Coded]) -> Coded:
    """Combine columns into one whose labels are tuples. A row that lacks any part is blank."""
    if masks := [mask for part in parts if (mask := part.missing()) is not None]:
        missing = np.logical_or.reduce(masks)
        return _spread(crossed_labels([part.take(~missing) for part in parts]), missing)
    codes: NDArray[Any] = np.zeros(len(parts[0].codes), np.int64)
    positions: list[NDArray[Any]] = []
    for part in parts:
        width = max(len(part.labels), 1)
        pairs = _encode_integers(codes.astype(np.int64, copy=False) * width + part.codes).compact()
        earlier, latest = np.divmod(pairs.labels, width)
        codes, positions = pairs.codes, [*(position[earlier] for position in positions), latest]
    columns = [objects(part.values())[position] for part, position in zip(parts, positions, strict=True)]
    return Coded(codes, objects(list(zip(*columns, strict=True))))


def align(columns: Sequence[Coded]) -> list[Coded]:
    """Recode columns so that they share their labels."""
    if len({column.labels.dtype for column in columns}) == 1 and columns[0].labels.dtype != object:
        union = encode(np.concatenate([column.labels for column in columns])).compact()
    else:
        union = rank([label for column in columns for label in column.values()])
    ends = np.cumsum([len(column.labels) for column in columns])
    return [
        column.relabel(union.take(slice(end - len(column.labels), end)))
        for column, end in zip(columns, ends, strict=True)
    ]


def _spread(present: Coded, missing: Mask) -> Coded:
    codes = np.full(len(missing), present.blank, np.int32)
    codes[~missing] = present.codes
    return Coded(codes, present.labels, marked=True)


def _encode_integers(values: NDArray[Any]) -> Coded:
    """Use integers from a small range as their own codes, with no sort and no hash."""
    if not len(values):
        return Coded(np.zeros(0, np.int32), np.zeros(0, np.int64))
    # Read as unsigned, negative numbers are large, so one pass bounds both ends.
    low, high = 0, int(values.view(f"u{values.itemsize}").max())
    if high >= min(1024, np.iinfo(values.dtype).max):
        low, high = int(values.min()), int(values.max())
    if high - low > 2 * len(values) + 1024 or high >= 2**63 - 1:
        return _encode_by_sorting(values)
    shifted = values.astype(np.int64, copy=False) - low if low or values.dtype == np.uint64 else values
    coded = Coded(shifted, np.arange(low, high + 1))
    # Unused labels are harmless, but many of them would inflate the grid of cells.
    sample = values[:: len(values) // 1024 + 1]
    return coded.compact() if 2 * len(np.unique(sample)) < min(len(coded.labels), 1024) else coded


def _encode_by_sorting(values: NDArray[Any]) -> Coded:
    ordered = np.sort(values)
    labels = ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(values)]]
    if len(labels) > 4096:  # Binary search leaves the cache.
        return Coded(np.unique(values, return_inverse=True)[1], labels)
    return Coded(np.searchsorted(labels, values), labels)


def _encode_objects(values: list[Any]) -> Coded:
    try:
        distinct = list(dict.fromkeys(values))
        comparable = not any_ambiguous(distinct)
    except TypeError:  # Lists and arrays become tuples.
        comparable = False
    if not comparable:
        values = list(map(plain, values))
        distinct = list(dict.fromkeys(values))
    _refuse_rounded(np.array([value for value in distinct if isinstance(value, float)]))
    labels = list(map(plain, distinct))
    missing = np.fromiter(map(is_missing, labels), bool, len(labels))
    ranked = rank(objects(labels)[~missing].tolist())
    provisional = Coded(_positions(values, distinct), objects(distinct))
    return provisional.relabel(_spread(ranked, missing) if missing.any() else ranked)


def _positions(values: Sequence[Any], distinct: list[Any]) -> NDArray[np.int32]:
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(position.__getitem__, values), np.int32, len(values))


def _refuse_rounded(values: NDArray[np.floating]) -> None:
    rounded = np.isfinite(values) & (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))
    if rounded.any():
        raise InputError(
            f"{values[rounded][0]} is too large for {values.dtype} to hold exactly, so different labels may "
            "have been rounded to one. pandas reads integers with blanks this way. Load the column as text "
            "or as nullable integers (dtype='Int64')."
        )
