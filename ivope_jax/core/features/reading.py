"""The `features` argument of the core's functions."""

from typing import cast

from jax.typing import ArrayLike

from ..numerics.arithmetic import as_float
from ..numerics.matrices import as_matrix
from ..numerics.shapes import require_shape
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from .contract import Features
from .one_hot import OneHot
from .per_row import PerRow
from .table import FeatureTable


def read_features(summary: Summary, features: ArrayLike | Features | None) -> Features:
    """Check it against some logs, and wrap it."""
    if isinstance(summary, FiniteSummary):
        if features is None:
            return OneHot(num_states=summary.num_states, num_actions=summary.num_actions)
        table = as_float(cast(ArrayLike, features))
        require_shape("features", table, summary.num_states, summary.num_actions, "d")
        return FeatureTable(table=table)
    if features is None:
        raise AssertionError(f"A per-row summary needs features of shape ({len(summary.count)}, d).")
    read = features if isinstance(features, PerRow) else PerRow(rows=as_matrix(features))
    require_shape("features", read.rows, len(summary.count), "d")
    return read
