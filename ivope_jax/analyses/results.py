"""What the results of further analyses of an evaluation share."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..checks.contract import Finding
from ..errors import warn
from ..problems.estimates import Estimates
from ..report.tables import MOST_ROWS, Reported, number


class Analysis(Reported):
    """A result with one entry for each row of an evaluation."""

    __slots__ = ("_estimates",)

    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates

    @property
    def names(self) -> NDArray[np.object_]:
        """The rows' names."""
        return np.fromiter(self._estimates.names, object)

    def _warnings(self) -> list[str]:
        """Return the reasons to doubt this analysis itself."""
        return []

    def _warned(self) -> Self:
        for warning in self._warnings():
            warn(warning)
        return self

    def _table(self, *columns: Sequence[str]) -> list[list[object]]:
        return [
            [name, *(column[row] for column in columns if row < MOST_ROWS)]
            for row, name in enumerate(self._estimates.names)
        ]


def written(values: NDArray[np.float64], errors: NDArray[np.float64] | None = None) -> list[str]:
    """Write the entries of a column that a report shows, to the precision that their errors warrant."""
    shown = enumerate(values[:MOST_ROWS])
    return [number(value, None if errors is None else errors[row]) for row, value in shown]


def diagnostic_fields(result: type, found: Finding, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the checks found as the fields of a diagnostics class, with read-only arrays."""

    def frozen(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = value.copy()
            value.flags.writeable = False
        return value

    names = {field.name for field in fields(result)}
    shown = {name: frozen(value) for name, value in {**defaults, **found.statistics}.items() if name in names}
    return shown | {"warnings": found.warnings, "skipped": dict(found.skipped), "_remarks": found.remarks}


def other_skipped_checks(result: Any) -> dict[str, str]:
    """Return lines for the skipped checks that have no field of their own in a diagnostics result."""
    return {
        name.replace("_", " ").capitalize(): f"does not apply, as {reason}"
        for name, reason in result.skipped.items()
        if not hasattr(result, name)
    }
