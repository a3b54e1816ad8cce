"""The result of evaluating policies."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import jax
import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ..analyses.bootstrap import Bootstrap, bootstrap
from ..analyses.bounds import Bounds, bounds
from ..analyses.descriptions import describe_estimates
from ..analyses.evaluation_diagnostics import EvaluationDiagnostics, diagnose_estimates
from ..analyses.joint import best, simultaneous_level
from ..analyses.logged_return import describe_logged_return
from ..analyses.planning import rows_needed
from ..analyses.robust.confidence_set import ConfidenceSet
from ..analyses.robust.sets import robust_sets
from ..analyses.sensitivity import Sensitivity, sensitivity
from ..checks.contract import findings
from ..core.summaries.summary import Summary
from ..data.arguments import Seed, checked_choice
from ..errors import InputError, warn
from ..problems.estimates import Estimates
from ..problems.finite import finite_map
from ..problems.model_estimates import ModelEstimates
from ..problems.observed.estimates import ObservedReturns
from ..problems.problem import Names
from ..report import plots
from ..report.tables import Report, Reported, Section
from ..runtime.quantities import Quantities


class Evaluation(Reported):
    """Estimates with their joint uncertainty, one row for each policy, contrast, state or coefficient.

    It comes from `Fit.evaluate`. In the tables of states, actions and coefficients, an entry that the logs
    do not determine is NaN, with a warning.
    """

    def __init__(self, estimates: Estimates, already_said: Sequence[str] = ()) -> None:
        self._estimates = estimates
        self._warnings = findings(estimates.problem, estimates, "evaluate").warnings
        for warning in self._warnings:
            if warning not in already_said:
                warn(warning)

    @property
    def names(self) -> NDArray[np.object_]:
        """The rows' names."""
        return np.fromiter(self._estimates.names, object)

    @property
    def value(self) -> NDArray[np.float64]:
        """The estimates."""
        return self._estimates.value.copy()

    @property
    def std_error(self) -> NDArray[np.float64]:
        """Their standard errors, which allow for the estimated first stage and for clusters."""
        return self._estimates.std_error.copy()

    @property
    def p_value(self) -> NDArray[np.float64]:
        """Two-sided, against zero: it is below 1 − level where `conf_int(level)` leaves zero out.

        Each row is tested by itself. To compare policies, read it on a `contrast`.
        """
        return self._estimates.law.p_value()

    def cov(self) -> NDArray[np.float64]:
        """Return the covariance matrix of the estimates."""
        return self._estimates.covariance.copy()

    def conf_int(self, level: float = 0.95, simultaneous: bool = False) -> NDArray[np.float64]:
        """Return (low, high) for each row. It is wider where a few rows or clusters carry the variance.

        With skewed noise it reaches further on one side.

        Args:
            level: The coverage.
            simultaneous: Cover all the rows at once, with a sup-t band.
        """
        estimates = self._estimates
        return estimates.interval(simultaneous_level(estimates, level) if simultaneous else level)

    def contrast(self, a: Hashable | list[Hashable], b: Hashable) -> "Evaluation":
        """Return row `a` minus row `b`. `a` may be a list of names."""
        estimates = self._estimates
        left = list(a) if isinstance(a, list | np.ndarray | range) else [a]
        if not left:
            raise InputError("contrast needs at least one name in its first argument.")
        rows = [estimates.row(name) for name in left]
        baseline = f"({b})" if estimates.quantities.kind == "contrast" else b
        names = tuple(f"{name} - {baseline}" for name in left)
        return Evaluation(estimates.contrast(names, rows, estimates.row(b)), self._warnings)

    def state_values(self, name: Hashable) -> "Evaluation":
        """Return the named policy's value from each state, with their joint law (Corollary 4.1)."""
        policy, refusal = self._policy(name), "state_values needs finitely many states."
        finite = finite_map(
            self._estimates.problem, f"{refusal} Evaluate from each start of interest instead."
        )
        return self._derive(*finite.state_values(*policy))

    def action_values(self, name: Hashable) -> "Evaluation":
        """Return Q̂ under the named policy, in rows named (state, action); a bandit's by action alone."""
        policy, refusal = self._policy(name), "action_values needs finitely many states and actions."
        finite = finite_map(self._estimates.problem, f"{refusal} See coefficients instead.")
        return self._derive(*finite.action_values(*policy))

    def coefficients(self, name: Hashable) -> "Evaluation":
        """Return θ̂, the coefficients of the named policy's action values on the features."""
        return self._derive(*self._estimates.problem.value_coefficients(*self._policy(name)))

    def best(self, level: float = 0.95) -> list[Hashable]:
        """Return the names of the rows that cannot be ruled out as the highest."""
        return best(self._estimates, level)

    def bootstrap(self, replicates: int = 1000, seed: Seed = 0) -> Bootstrap:
        """Resample whole clusters, if there are any. Each replicate refits, or reweights the scores."""
        return bootstrap(self._estimates, replicates, seed)

    def robust_set(
        self, level: float = 0.95, *, homoskedastic: bool = False
    ) -> Mapping[Hashable, ConfidenceSet]:
        """Return for each row a confidence set that stays valid however weak the instrument is.

        Args:
            level: The coverage.
            homoskedastic: Give the classical Anderson-Rubin set, which assumes independent rows with
                equal noise.
        """
        return robust_sets(self._estimates, level, homoskedastic)

    def sensitivity(self, delta: float, level: float = 0.95) -> Sensitivity:
        """Return the intervals if the instrument may itself shift the mean reward by up to `delta`."""
        return sensitivity(self._estimates, delta, level)

    def bounds(self, value_range: tuple[float, float]) -> Bounds:
        """Bound each policy's value, given the (low, high) worth of reaching a state that is not identified.

        This is for tabular fits evaluated with `unidentified="nan"`.
        """
        estimates = self._estimates
        return bounds(
            estimates.markov if isinstance(estimates, ObservedReturns) else cast(ModelEstimates, estimates),
            value_range,
        )

    def diagnostics(self) -> EvaluationDiagnostics:
        """Return the checks on each row: strength, bias, stability and coverage."""
        return diagnose_estimates(self._estimates)

    def rows_needed(self, half_width: float, level: float = 0.95) -> NDArray[np.float64]:
        """Return how many such rows each estimate needs for an interval of this half-width."""
        return rows_needed(self._estimates, half_width, level)

    def summary(self, level: float = 0.95) -> Report:
        """Return the table of results as text, with what it assumes and any warnings.

        Beside the estimates are those with no instrument or, for corrected observed returns, those of the
        Markov model. A model's value for `as_logged` is also set beside the observed return.
        """
        estimates = self._estimates
        shown = estimates.quantities.follows_logs and estimates.quantities.kind == "policy"
        beside = describe_logged_return(estimates) if shown else []
        return Report._of(describe_estimates(estimates, level, compared=True), *beside)

    def to_frame(self, backend: str = "pandas") -> Any:
        """Return the columns name, value, std_error, low and high (95%) as a table.

        Args:
            backend: "pandas", "polars" or "pyarrow". Names become text if they are tuples or of mixed type.
        """
        library: Any = checked_choice("backend", backend, ("pandas", "polars", "pyarrow"))
        names = self._estimates.names
        plain = len({type(name) for name in names}) == 1 and isinstance(names[0], str | int | float)
        low, high = self.conf_int().T
        columns = {"value": self.value, "std_error": self.std_error, "low": low, "high": high}
        labels = list(names) if plain else [str(name) for name in names]
        return nw.from_dict({"name": labels, **columns}, backend=library).to_native()

    def plot(self, ax: Any = None) -> Any:
        """Draw the 95% intervals beside those that `summary` shows, and return the matplotlib axes."""
        ours, beside = self._estimates, self._estimates.beside
        others = beside and (beside[0], beside[1].value, beside[1].interval(0.95))
        label = "difference in value" if ours.quantities.kind == "contrast" else "value"
        return plots.values(ours.names, ours.value, self.conf_int(), others, label=label, ax=ax)

    def to_core(self) -> tuple[Summary, Any]:
        """Return the summary and the features behind these rows, as `Fit.to_core` does for a fit.

        Learned features are those that were grown for these policies. The core does not damp them, so its
        values differ a little. The rewards are as logged.
        """
        problem = self._estimates.problem.gross
        return jax.tree.map(np.array, problem.feature_map.to_core(problem))

    def _sections(self) -> Sequence[Section]:
        return [describe_estimates(self._estimates, 0.95, compared=False)]

    def _derive(self, names: Names, quantities: Quantities) -> "Evaluation":
        return Evaluation(ModelEstimates(self._estimates.problem, names, quantities), self._warnings)

    def _policy(self, name: Hashable) -> tuple[Quantities, int]:
        if self._estimates.quantities.kind != "policy":
            raise InputError("These rows are not policies. Call this on the result of Fit.evaluate.")
        return self._estimates.quantities, self._estimates.row(name)
