"""The mean of estimates on disjoint folds of the logs, each for a policy that was learned without it.

Each fold's noise steers the others' policies, so the K estimates are correlated where the choice of policy is
close. To second order that adds (K − 1) / 2K times a fold's variance for the difference of two folds'
policies, and at most doubles the variance of the gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ..estimates import Estimates, Solved
from ..problem import Names
from .derived import Derived, inflation_of


@dataclass(frozen=True, eq=False)
class CrossFitted(Derived):
    """Its scores are the folds', end to end, and last the `instability`: the root of that addition."""

    instability: Floats

    @staticmethod
    def of(*folds: Solved) -> "CrossFitted":
        """Each fold's rows are its own policy, today's, and another fold's policy."""
        parts, count = tuple(fold.selected(fold.names[:2]) for fold in folds), len(folds)
        gain, apart = np.mean([x.contrast((1, 2), [0, 0], [1, 2]).std_error ** 2 for x in folds], axis=0)
        added = np.fmin(apart * (count - 1) / 2, gain) / count
        return CrossFitted(
            parts[0].problem, parts[0].names, parts[0].quantities, parts, np.sqrt([np.nan_to_num(added), 0])
        )

    @cached_property
    def value(self) -> Floats:  # type: ignore[override]
        return np.asarray(np.mean([fold.value for fold in self.parts], axis=0))

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        return np.column_stack(
            [*(fold.scores(rows) / len(self.parts) for fold in self.parts), self.instability[rows]]
        )

    def powers(self, scores: Floats) -> Floats:
        widths = [fold.scores(np.zeros(1, np.intp)).shape[1] for fold in self.parts]
        each = np.split(
            ratio(scores, np.linalg.norm(scores, axis=1, keepdims=True)), np.cumsum(widths), axis=1
        )
        pairs = zip(self.parts, each[:-1], strict=True)
        return np.asarray(sum(fold.powers(x) * np.linalg.norm(x, axis=1) ** [[3], [4]] for fold, x in pairs))

    @property
    def inflation(self) -> Floats:
        return np.asarray(np.mean([inflation_of(fold) for fold in self.parts], axis=0))

    @property
    def one_event(self) -> Floats:
        return np.asarray(np.max([fold.one_event for fold in self.parts], axis=0) / len(self.parts))

    @property
    def units(self) -> Floats | float:
        return sum(fold.units for fold in self.parts)

    @property
    def num_clusters(self) -> int | None:
        return sum(fold.num_clusters or 0 for fold in self.parts) or None

    @property
    def logged(self) -> tuple[int, int | None]:
        rows, clusters = zip(*(fold.logged for fold in self.parts), strict=True)
        return sum(rows), sum(filter(None, clusters)) or None

    @property
    def identified(self) -> Mask:
        return np.asarray(np.all([fold.identified for fold in self.parts], axis=0))

    @property
    def doubted(self) -> Sequence[tuple[str, Estimates]]:
        return [(f"In one of the {len(self.parts)} folds: ", fold) for fold in self.parts]

    @property
    def facts(self) -> dict[str, object]:
        (rows, clusters), first = self.logged, self.parts[0].facts
        within = f", in {clusters:,} clusters" if clusters else ""
        return {
            "Estimator": first["Estimator"],
            "Rows": f"{rows:,}{within}",
            "Cross-fitted": f"the mean of {len(self.parts)} folds, each under the others' learned policy",
        } | {name: first[name] for name in ("Assumes",) if name in first}

    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> Estimates:
        parts = tuple(fold.contrast(names, rows, baselines) for fold in self.parts)
        instability = self.instability[list(rows)] - self.instability[list(baselines)]
        return CrossFitted(self.problem, names, parts[0].quantities, parts, instability)

    def draws(self, replicates: int, seed: int) -> Floats:
        rng = np.random.default_rng(seed)
        each = [fold.draws(replicates, int(rng.integers(2**62))) for fold in self.parts]
        return np.asarray(np.mean(each, axis=0) + np.outer(rng.standard_normal(replicates), self.instability))

    def bias_per_delta(self) -> Floats:
        return np.asarray(np.mean([fold.bias_per_delta() for fold in self.parts], axis=0))

    def explain(self, row: int) -> str:
        fold = next(fold for fold in self.parts if np.isnan(fold.value[row]))
        return (
            f"One of the {len(self.parts)} folds is too small by itself, so fewer may do. {fold.explain(row)}"
        )
