"""From matrices on the host to the core's, padded to one of a few lengths."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...core.instruments.basis import Basis
from ...core.methods.estimator import Estimator
from ...core.methods.two_stage import TWO_STAGE
from ...core.numerics.matrices import SparseRows
from ...core.numerics.rows import Matrix
from ...errors import InputError
from ...runtime import programs
from .padding import padded

HostMatrix: TypeAlias = NDArray[np.float64] | sparse.csr_array

LARGEST_MATRIX = 2**29


def dense(matrix: HostMatrix) -> NDArray[np.float64]:
    return matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix


def slots_needed(matrix: HostMatrix) -> int:
    """Return the most entries that any row holds."""
    return (
        max(int(np.diff(matrix.indptr).max()), 1) if isinstance(matrix, sparse.csr_array) else matrix.shape[1]
    )


def choose_slots(needed: int, width: int) -> int | None:
    """Return the slots of a sparse layout, or None where a dense one is better."""
    return needed if 4 * needed <= width else None


def check_size(entries: int, what: str) -> None:
    if entries > LARGEST_MATRIX:
        raise InputError(
            f"{what} would take {entries:,} numbers, and the limit is {LARGEST_MATRIX:,}. Use fewer rows or "
            "terms, or round the columns so that rows repeat."
        )


def to_core(matrix: HostMatrix, slots: int | None) -> Any:
    """Return NumPy leaves. Spare rows repeat the last one, since a row of zeros would read as an ending."""
    rows, width = matrix.shape
    check_size(rows * (slots or width), "One matrix of rows by terms")
    if slots is None:
        return padded(dense(matrix), "edge")
    matrix = sparse.csr_array(matrix)
    filled = np.arange(slots) < np.diff(matrix.indptr)[:, None]
    columns: Any = np.zeros((rows, slots), np.int32)
    entries: Any = np.zeros((rows, slots))
    columns[filled], entries[filled] = matrix.indices, matrix.data
    columns, entries = (padded(part, "edge") for part in (columns, entries))
    return SparseRows(columns=columns, entries=entries, width=width)


def uninstrumented(estimator: Estimator) -> Estimator:
    """Return the two-stage fit whose instrument is Φ, if possible in the basis's shape and programs."""
    summary, basis = estimator.summary, estimator.summary.instrument
    plain = estimator.features.uninstrumented(summary)
    if isinstance(basis, Basis):
        features = programs.on_host(lambda instrument: instrument.matrix, plain.instrument)
        if (rows := _laid_out_as(basis.rows, features)) is not None:
            plain = replace(summary, instrument=replace(basis, rows=rows))
    method = estimator.method if estimator.method.follows_theorem else TWO_STAGE
    return replace(estimator, summary=plain, method=method)


def _laid_out_as(example: Matrix, matrix: Matrix) -> Any:
    """Add columns of zeros to a matrix until it has the layout of another, if it can."""
    spare, host = example.shape[1] - matrix.shape[1], isinstance(matrix, np.ndarray | SparseRows)
    if spare < 0 or not host:
        return None
    if isinstance(example, np.ndarray) and isinstance(matrix, np.ndarray):
        return np.pad(matrix, [(0, 0), (0, spare)]) if spare else matrix
    wide = sparse.csr_array(
        programs.on_host(SparseRows.in_scipy, matrix) if isinstance(matrix, SparseRows) else matrix, copy=True
    )
    wide.resize(example.shape)
    if isinstance(example, SparseRows) and slots_needed(wide) <= (slots := example.columns.shape[1]):
        return to_core(wide, slots)
    return wide.toarray() if isinstance(example, np.ndarray) else None
