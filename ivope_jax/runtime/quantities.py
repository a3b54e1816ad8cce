"""What an evaluation's rows stand for, held compactly and expanded a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.uncertainty.starts import StartError
from ..core.values.quantity import Quantity

Kind = Literal["policy", "state", "action", "coefficient", "contrast", "lift"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantities:
    """Rows that are each a signed sum of K terms cᵀθ.

    Attributes:
        kind: What the rows are.
        policies: The policies in the core's form, as a sequence or along an array's first axis.
        owner: For each term, the index of its policy.
        targets: Gives the c of the terms with the given indices, of shape (terms, d). Not a closure, since
            results must survive a pickle.
        terms: For each row, the indices of its terms.
        signs: Their signs.
        start: The start in the problem's own form, for rows that are policies' values.
        logged_starts: Its error, if it was counted from the logs or holds effects whose noise the fit hides.
        start_policies: As in `Quantity`, for each policy.
        from_logged: As in `Quantity`, for each policy.
        follows_logs: Whether any policy is `as_logged`.
        origin: The start in words, where the user gave one.
        start_size: The clusters, or else the rows, that a subgroup's start was counted from.
        placed: Whether the start puts people in states, and does not stand for logged people.
        term_kind: For contrasts, what their terms are.
    """

    kind: Kind
    policies: Sequence[Any] | NDArray[np.float64]
    owner: NDArray[np.intp]
    targets: Callable[[NDArray[np.intp]], NDArray[np.float64]]
    terms: NDArray[np.intp]
    signs: NDArray[np.float64]
    discount: float
    horizon: int | None
    start: Any = None
    logged_starts: StartError | None = None
    start_policies: Sequence[Any] | None = None
    from_logged: Sequence[Any] | None = None
    follows_logs: bool = False
    origin: str | None = None
    start_size: int | None = None
    placed: bool = False
    term_kind: Kind | None = None

    @classmethod
    def single(cls, *, owner: NDArray[np.intp], **fields: Any) -> "Quantities":
        """Return one row for each term."""
        rows = np.arange(len(owner))[:, None]
        return cls(owner=owner, terms=rows, signs=np.ones(rows.shape), **fields)

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def looks_ahead(self) -> bool:
        return looks_ahead(self.discount, self.horizon)

    @property
    def stand_in_discount(self) -> float:
        """A discount with no horizon that stands for these rows' own and their horizon."""
        return self.discount * (1 - 1 / self.horizon if self.horizon else 1)

    def of_policy(
        self, row: int, kind: Kind, size: int, targets: Callable[[NDArray[np.intp]], NDArray[np.float64]]
    ) -> "Quantities":
        """Return `size` new rows under the policy of an old one."""
        owner = np.full(size, self.owner[self.terms[row, 0]])
        setting = {"discount": self.discount, "horizon": self.horizon, "from_logged": self.from_logged}
        return Quantities.single(kind=kind, policies=self.policies, owner=owner, targets=targets, **setting)

    def policy(self, row: int) -> Any:
        """Return the policy of a row's first term."""
        return self.policies[self.owner[self.terms[row, 0]]]

    def taken_as_known(self) -> "Quantities | None":
        """Return these rows with all that was counted from the logs held fixed; None if nothing was."""
        if self.logged_starts is None and self.from_logged is None:
            return None
        # Zeros, where None would change the program.
        fixed = self.from_logged and [np.broadcast_to(0.0, change.shape) for change in self.from_logged]
        return replace(self, logged_starts=None, start_policies=None, from_logged=fixed)

    def select(self, rows: Any) -> "Quantities":
        return replace(self, terms=self.terms[rows], signs=self.signs[rows])

    def by_term(self) -> "Quantities":
        """Return a row for each distinct term, in order."""
        used = np.unique(self.terms)[:, None]
        return replace(self, terms=used, signs=np.ones(used.shape))

    def added(
        self, by_term: NDArray[np.float64], terms: NDArray[np.intp] | None = None
    ) -> NDArray[np.float64]:
        """Turn something linear of some terms, by default those of `by_term`, into that of each row."""
        places = np.searchsorted(np.unique(self.terms) if terms is None else terms, self.terms)
        return np.einsum("pk,pk...->p...", self.signs, by_term[places])

    def contrast(self, rows: Sequence[int], baselines: Sequence[int]) -> "Quantities":
        left, right = self.select(list(rows)), self.select(list(baselines))
        terms, signs = np.hstack([left.terms, right.terms]), np.hstack([left.signs, -right.signs])
        return replace(self, kind="contrast", term_kind=self.term_kind or self.kind, terms=terms, signs=signs)

    def batch(self, rows: Any = slice(None)) -> Quantity:
        """Expand some rows, into NumPy leaves whose axes start with (rows, K)."""
        terms = self.terms[rows]
        owners = self.owner[terms.ravel()]

        def stacked(policies: Any) -> Any:
            if policies is None or isinstance(policies, np.ndarray):
                return None if policies is None else policies[owners]
            return jax.tree.map(lambda *parts: np.stack(parts), *(policies[owner] for owner in owners))

        expanded = Quantity(
            policies=stacked(self.policies),
            targets=self.targets(terms.ravel()),  # type: ignore[arg-type]
            signs=self.signs[rows].ravel(),
            start_policies=stacked(self.start_policies),
            from_logged=stacked(self.from_logged),
            opening=self._opening(terms.ravel()),
        )
        return jax.tree.map(lambda x: x.reshape(terms.shape + x.shape[1:]), expanded)

    def _opening(self, terms: NDArray[np.intp]) -> Any:
        if self.from_logged is None:
            return None
        if self.start is not None:
            return np.tile(self.start, (len(terms), 1))
        own_state = terms[:, None] == np.arange(self.from_logged[0].shape[-3])
        return own_state * float("state" in (self.kind, self.term_kind))


def looks_ahead(discount: float, horizon: int | None) -> bool:
    """Say whether any reward after the first counts."""
    return discount > 0 and horizon != 1
