"""Features given for each logged row, for continuous states and actions."""

from typing import Any

from jax import Array

from ..numerics.arithmetic import as_float
from ..numerics.matrices import column_squares, cross, times
from ..numerics.records import record
from ..numerics.rows import Matrix
from ..numerics.shapes import require_shape
from ..summaries.summary import Summary
from .contract import Features


@record
class PerRow(Features):
    """Each row's next state is a state of its own.

    So a policy is given as Φπ itself, the (n, d) expected features at the next states, which are zero after
    an ending. A start is given as its d expected features.
    """

    rows: Matrix

    @property
    def array(self) -> Matrix:
        return self.rows

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def under(self, policy: Matrix) -> Matrix:
        return policy

    def expected(self, policy: Matrix, start: Any) -> Array:
        require_shape("start", start := as_float(start), self.width)
        return start

    def action_values(self, coefficients: Array) -> Array:
        raise AssertionError("A per-row model has no table of states. Use value_coefficients instead.")

    def at(self, summary: Summary, coefficients: Array) -> Array:
        return times(self.rows, coefficients)

    def matrix(self, summary: Summary) -> Matrix:
        return self.rows

    def sums(self, summary: Summary, count: Array) -> Array:
        return summary.instrument.cross(count, self.rows)

    def mean_squares(self, summary: Summary) -> Array:
        return column_squares(self.rows, summary.count) / summary.num_rows

    def second_moment(self, summary: Summary) -> Array:
        return cross(self.rows, summary.count, self.rows)[None] / summary.num_rows
