"""Recombine nearly collinear columns, such as a calendar year and its square, before they are fitted.

A Gram matrix squares the condition number, so it would take such columns for redundant or lose most digits
on them. Subtracting from a column what earlier ones explain changes no span, and hence no estimate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from . import layout
from .layout import HostMatrix

# Sizes of a column's unexplained part, relative to the terms that cancel to leave it.
NEARLY_COLLINEAR = 3e-3
FEW_DIGITS = 1e-10
REDUNDANT = 2e-14
# The share of its mean square that a learned function must add to those before it.
ADDS_NOTHING = 1e-9


@dataclass(frozen=True, eq=False)
class Conditioning:
    """A change of coordinates.

    Attributes:
        change: T, so that X T is well conditioned apart from its redundant columns. None if X already is.
        unexplained: For each column that T alters, the relative size of its unexplained part.
    """

    change: sparse.csr_array | None
    unexplained: dict[int, float]

    def apply(self, matrix: HostMatrix) -> HostMatrix:
        return matrix if self.change is None else matrix @ self.change


def condition(matrix: HostMatrix, count: NDArray[np.float64], order: NDArray[np.intp]) -> Conditioning:
    """Run Gram-Schmidt on the columns that need it, so that dummies stay sparse.

    Args:
        matrix: X.
        count: The rows' weights.
        order: The columns, each of which may only be combined with those before it.
    """
    weighted = sparse.diags_array(np.sqrt(count)) @ matrix
    gram = weighted.T @ weighted
    gram = gram.toarray() if sparse.issparse(gram) else gram
    order = order[np.diag(gram)[order] > 0]
    scale = 1 / np.sqrt(np.diag(gram)[order])
    gram = scale[:, None] * gram[np.ix_(order, order)] * scale[None, :]
    if not len(order) or linalg.eigvalsh(gram)[0] > NEARLY_COLLINEAR**2:
        return Conditioning(None, {})

    change, unexplained = _sweep(weighted[:, order] @ sparse.diags_array(scale), gram)
    if not unexplained:
        return Conditioning(None, {})
    full = np.eye(matrix.shape[1])
    for column in unexplained:
        full[order, order[column]] = scale * change[:, column] / scale[column]
    return Conditioning(sparse.csr_array(full), {int(order[j]): size for j, size in unexplained.items()})


def _sweep(matrix: HostMatrix, gram: NDArray[np.float64]) -> tuple[NDArray[np.float64], dict[int, float]]:
    """Return T for columns of unit length. `gram` is overwritten with their products with those of X T."""
    size = len(gram)
    change, unexplained = np.eye(size), {}
    # Row j expresses the j-th orthonormal vector in the columns of X T; it is zero for a redundant column.
    whitening = np.zeros((size, size))

    def explain(products: NDArray[np.float64]) -> NDArray[np.float64]:
        earlier = whitening[: len(products), : len(products)]
        return (earlier @ products) @ earlier

    for j in range(size):
        fit = explain(gram[j, :j])
        rest = gram[j, j] - fit @ gram[j, :j]
        if rest < NEARLY_COLLINEAR**2 * (1 + fit @ fit):
            # The Gram matrix has too few digits left, so take the residual from the rows.
            earlier = change[:, :j]
            for _ in range(2):
                fit += explain((matrix @ (change[:, j] - earlier @ fit)) @ matrix @ earlier)
            combination = change[:, j] - earlier @ fit
            length = float(np.linalg.norm(matrix @ combination))
            if length < REDUNDANT * np.linalg.norm(combination):
                continue
            unexplained[j] = length / float(np.linalg.norm(combination))
            # Only the large terms cancel. The others would just fill in zeros.
            large = np.abs(fit) > length
            column = change[:, j] - earlier @ (fit * large)
            values = matrix @ column
            norm = np.linalg.norm(values)
            change[:, j] = column / norm
            gram[j] = gram[:, j] = values @ matrix @ change / norm
            gram[j, j] = 1
            fit, rest = fit * ~large / norm, (length / norm) ** 2
        whitening[j, : j + 1] = np.append(-fit, 1) / np.sqrt(rest)
    return change, unexplained


def conditioned_basis(
    basis: HostMatrix, count: NDArray[np.float64], dense: bool = False
) -> tuple[Any, Conditioning]:
    """Return an instrument's basis in the core's form, well conditioned and in the layout that suits it."""
    conditioning = condition(basis, count, np.arange(basis.shape[1]))
    basis = conditioning.apply(basis)
    slots = None if dense else layout.choose_slots(layout.slots_needed(basis), basis.shape[1])
    return layout.to_core(basis, slots), conditioning


def orthonormalising(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the T by which Gram-Schmidt makes X T orthonormal, less columns that add next to nothing."""
    change, kept = np.zeros(gram.shape), 0
    for j, column in enumerate(np.eye(len(gram))):
        for _ in range(2):
            column = column - change[:, :kept] @ (column @ gram @ change[:, :kept])
        if (rest := column @ gram @ column) > ADDS_NOTHING * gram[j, j] + 1e-14 * np.diag(gram) @ column**2:
            change[:, kept], kept = column / np.sqrt(rest), kept + 1
    return change[:, :kept]
