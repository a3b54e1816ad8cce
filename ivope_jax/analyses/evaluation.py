"""The result of evaluating policies."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import cycle
from operator import methodcaller
from typing import Any, cast

import jax
import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ..checks.contract import findings
from ..core.summaries.summary import Summary
from ..data.arguments import Seed, checked_choice
from ..errors import InputError, warn
from ..problems.derived.comparisons import Lift
from ..problems.estimates import Estimates, Solved
from ..problems.finite import finite_map
from ..problems.model_estimates import ModelEstimates
from ..problems.observed.estimates import ObservedReturns
from ..problems.problem import Names, Problem
from ..problems.side_by_side import Deferred, EachOutcome
from ..report import plots
from ..report.tables import Report, Reported, Section
from ..runtime.quantities import Quantities
from .bootstrap import Bootstrap, bootstrap
from .bounds import Bounds, bounds
from .descriptions import axis_label, describe_estimates, describe_outcomes
from .evaluation_diagnostics import EvaluationDiagnostics, diagnose_estimates
from .joint import best, simultaneous_level
from .logged_return import describe_logged_return
from .planning import plan, rows_needed
from .robust.confidence_set import ConfidenceSet
from .robust.sets import robust_sets
from .sensitivity import Sensitivity, sensitivity


class Evaluation(Reported):
    """Estimates with their joint uncertainty, one row for each policy, contrast, state or coefficient.

    It comes from `Fit.evaluate`. In the tables of states, actions and coefficients, an entry that the logs
    do not determine is NaN, with a warning.
    """

    def __init__(
        self, estimates: Estimates, outcomes: EachOutcome | None = None, already_said: Sequence[str] = ()
    ) -> None:
        self._estimates, self._outcomes = estimates, outcomes or {}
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

    def contrast(
        self, a: Hashable | list[Hashable], b: Hashable | list[Hashable], relative: bool = False
    ) -> "Evaluation":
        """Return row `a` minus row `b`.

        Args:
            a: A name, or a list of names. After `by=`, a policy's name stands for its row in each subgroup.
            b: The same. Two lists of one length are paired.
            relative: Give the lift a / b − 1, with Fieller's interval. That is unbounded if the logs cannot
                tell b from zero.
        """
        if not isinstance(relative, bool | np.bool_):
            raise InputError(f"relative must be True or False; got {relative!r}. List several names in [ ].")
        estimates = self._estimates
        named = _paired(_listed(a), _listed(b))
        pairs = [pair for names in named for pair in _paired(*map(estimates.expand, names))]
        wrapped = "({})" if estimates.quantities.kind in ("contrast", "lift") else "{}"
        names = tuple(
            f"{wrapped.format(x)} / {wrapped.format(y)} - 1" if relative else f"{x} - {wrapped.format(y)}"
            for x, y in pairs
        )
        rows, baselines = ([estimates.row(name) for name in side] for side in zip(*pairs, strict=True))
        given: dict[str, Any] = {"names": names, "rows": rows, "baselines": baselines}
        compare: Callable[[Estimates], Estimates] = (
            partial(Lift.of, **given) if relative else methodcaller("contrast", **given)
        )
        outcomes = {name: Deferred(compare, (x,)) for name, x in self._outcomes.items()}
        return Evaluation(compare(estimates), outcomes, self._warnings)

    def state_values(self, name: Hashable) -> "Evaluation":
        """Return the named policy's value from each state, with their joint law (Corollary 4.1)."""
        (problem, policy), refusal = self._policy(name), "state_values needs finitely many states."
        finite = finite_map(problem, f"{refusal} Evaluate from each start of interest instead.")
        return self._derive(problem, *finite.state_values(*policy))

    def action_values(self, name: Hashable) -> "Evaluation":
        """Return Q̂ under the named policy, in rows named (state, action); a bandit's by action alone."""
        (problem, policy), refusal = (
            self._policy(name),
            "action_values needs finitely many states and actions.",
        )
        finite = finite_map(problem, f"{refusal} See coefficients instead.")
        return self._derive(problem, *finite.action_values(*policy))

    def coefficients(self, name: Hashable) -> "Evaluation":
        """Return θ̂, the coefficients of the named policy's action values on the features."""
        problem, policy = self._policy(name)
        return self._derive(problem, *problem.value_coefficients(*policy))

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
        if not isinstance(estimates := self._estimates, Solved):
            raise InputError(
                "bounds is for values and their contrasts from one start. Give a subgroup as start=."
            )
        return bounds(
            estimates.markov if isinstance(estimates, ObservedReturns) else cast(ModelEstimates, estimates),
            value_range,
        )

    def diagnostics(self, rate: bool = False) -> EvaluationDiagnostics:
        """Return the checks on each row: strength, bias and stability.

        Args:
            rate: Print the ingredients of the paper's error rate too, after those.
        """
        return diagnose_estimates(self._estimates, rate)

    def plan(self, effect: float, power: float = 0.8, level: float = 0.95) -> NDArray[np.float64]:
        """Return for each row how many clusters, such as people, would detect this effect; without, rows.

        It is the size of a whole experiment that is designed like the logs, also for a subgroup's row.

        Args:
            effect: The row's true distance from zero, so usually a contrast's. For a lift, 0.02 is 2%.
            power: The chance that its interval then leaves zero out.
            level: That interval's coverage.
        """
        return plan(self._estimates, effect, power, level)

    def rows_needed(self, half_width: float, level: float = 0.95) -> NDArray[np.float64]:
        """Return how many such rows each estimate needs for an interval of this half-width."""
        return rows_needed(self._estimates, half_width, level)

    def summary(self, level: float = 0.95) -> Report:
        """Return the table of results as text, with what it assumes and any warnings.

        Beside the estimates are those with no instrument or, for corrected observed returns, those of the
        Markov model. A model's value for `as_logged` is also set beside the observed return. A fit with
        several outcomes shows them side by side.
        """
        estimates = self._estimates
        shown = estimates.quantities.follows_logs and estimates.quantities.kind == "policy"
        beside = describe_logged_return(estimates) if shown else []
        main = describe_estimates(estimates, level, compared=True)
        return Report._of(main, *describe_outcomes(estimates, self._outcomes), *beside)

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
        return plots.values(ours.names, ours.value, self.conf_int(), others, label=axis_label(ours), ax=ax)

    def to_core(self) -> tuple[Summary, Any]:
        """Return the summary and the features behind these rows, as `Fit.to_core` does for a fit.

        Learned features are those that were grown for these policies. The core does not damp them, so its
        values differ a little. The rewards are as logged.
        """
        if self._estimates.logged[0] != self._estimates.problem.num_rows:
            raise InputError("Each fold has a fit of its own. Call to_core on the fit of all the logs.")
        problem = self._estimates.problem.gross
        return jax.tree.map(np.array, problem.feature_map.to_core(problem))

    def _sections(self) -> Sequence[Section]:
        return [describe_estimates(self._estimates, 0.95, compared=False)]

    def _derive(self, problem: Problem, names: Names, quantities: Quantities) -> "Evaluation":
        return Evaluation(ModelEstimates(problem, names, quantities), already_said=self._warnings)

    def _policy(self, name: Hashable) -> tuple[Problem, tuple[Quantities, int]]:
        estimates = self._estimates
        if estimates.quantities.kind != "policy" or (found := estimates.source(estimates.row(name))) is None:
            raise InputError(
                "These rows are not policies of one fit. Call this on the result of Fit.evaluate."
            )
        return found[0].problem, (found[0].quantities, found[1])


def _listed(names: object) -> list[Hashable]:
    """A tuple is one name."""
    several = isinstance(names, list | range) or getattr(names, "ndim", 0) > 0
    return list(cast(Sequence[Hashable], names if several else [names]))


def _paired(left: list[Hashable], right: list[Hashable]) -> list[tuple[Hashable, Hashable]]:
    if not (left and right) or 1 != len(left) != len(right) != 1:
        raise InputError(
            "contrast needs at least one name on each side, and two lists must be of one length; got "
            f"{len(left):,} and {len(right):,} names."
        )
    return list(zip(left * len(right) if len(left) == 1 else left, cycle(right)))
