"""Logs that have been read and fitted, ready for policies."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from ..analyses.descriptions import describe_fit
from ..analyses.evaluation import Evaluation
from ..analyses.first_stage_plot import plot_first_stage
from ..analyses.fit_diagnostics import FitDiagnostics, diagnose_fit
from ..analyses.learning.cross_fitting import Refit, cross_fitted
from ..analyses.learning.learned import LearnedPolicy
from ..analyses.learning.search import learn
from ..analyses.learning.settings import Settings
from ..checks.contract import findings
from ..core.summaries.summary import Summary
from ..data.arguments import Seed, checked_choice, checked_count, checked_horizon, checked_number
from ..data.rows.folds import MOST_KEPT_ROWS
from ..data.rows.outcomes import read_mix
from ..errors import InputError, NotIdentifiedError, listing, warn
from ..problems.estimates import Estimates
from ..problems.evaluating import evaluate_by
from ..problems.finite import FiniteMap, finite_map
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from ..problems.side_by_side import with_each_outcome
from ..report.tables import Reported, Section

MOST_FOLDS = 50
NEEDS_A_POLICY = (
    "In a formula or continuous fit, optimize learns the parameters of a policy that you give, as in "
    "policy=iv.parametric(lambda line, states: line[0] + line[1] * states[:, 0], np.zeros(2))."
)


class Fit(Reported):
    """A model of rewards and transitions with the confounding removed. It is immutable.

    It comes from `fit`, `fit_cells`, `fit_formula` or `fit_continuous`.
    """

    __slots__ = ("_problem", "_refit")

    def __init__(self, problem: Problem, refit: Refit | None = None) -> None:
        self._problem, self._refit = problem, refit

    def __reduce__(self) -> tuple[type["Fit"], tuple[Problem]]:
        return Fit, (self._problem,)  # The user's table stays in this process.

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The state labels, in the order that arrays follow. A bandit has the one state None.

        A state of several columns is a tuple that can also be read by name, as in `state["tier"]`.
        """
        return self._finite("states").listed_labels[0]

    @property
    def actions(self) -> tuple[Hashable, ...]:
        """The action labels, in the order that arrays follow."""
        return self._finite("actions").listed_labels[1]

    @property
    def num_rows(self) -> int:
        """The number of rows used, with `count` applied, and without those of `weight` zero."""
        return self._problem.num_rows - self._problem.exact_rows

    def evaluate(
        self,
        policies: Any,
        *,
        discount: float,
        start: Any = None,
        horizon: int | None = None,
        unidentified: str = "raise",
        cost: Any = None,
        outcome: Hashable | Mapping[Any, float] | None = None,
        by: Hashable | list[Any] | None = None,
    ) -> Evaluation:
        """Estimate what each policy would earn, with standard errors.

        Args:
            policies: A mapping from name to policy, or an (S, A) or (P, S, A) array of probabilities. A
                policy is an action, a mapping or function from state to an action or to
                `{action: probability}`, an (S, A) array, `as_logged()` or `by_step([...])`. For formula
                fits, see `fit_formula` and `parametric`.
            discount: From 0 to 1. With 1, episodes must end or there must be a horizon.
            start: A state, a mapping from state to probability, an (S,) array, `FIRST_STATES` or
                `LOGGED_STATES`. A mapping from state columns to values, such as `{"tier": 1}`, means the
                logged first states of that subgroup, or all its rows if there are no episodes. It may be left
                out if there is one state or the discount is 0. Standard errors include the sampling error of
                a start that is counted from the logs.
            horizon: The number of rewards to count; by default all.
            unidentified: "raise", or "nan" to go on past policies that have no value.
            cost: A known cost to take from each step's reward: a mapping from action to amount, which is zero
                for actions that it does not list, or a function of the state and the action. In a formula
                fit that gets a table of states and an array of actions. The features must represent it.
            outcome: One of the columns in `reward=`, by default the first, or `{name: weight}` for a
                weighted sum. Any cost is taken from that.
            by: A state column, or a list of them. Each policy then has a row `"policy: label"` for each
                subgroup of the start, and their covariance is joint.

        Raises:
            InputError: An argument cannot be used.
            NotIdentifiedError: The logs do not determine a policy's value.
        """
        checked_choice("unidentified", unidentified, ("raise", "nan"))
        discount, horizon = checked_number("discount", discount, high=1), checked_horizon(horizon)
        start = self._problem.feature_map.read_start(start)

        def ask(problem: Problem, charged: bool) -> Estimates:
            return evaluate_by(problem, policies, discount, start, horizon, cost if charged else None, by)

        mix = read_mix(outcome, self._problem.logs.outcome_names)
        estimates, outcomes = with_each_outcome(self._problem, mix, ask)
        if unidentified == "raise":
            _require_values(estimates)
        return Evaluation(estimates, outcomes)

    def naive(self) -> "Fit":
        """Return the fit with no instrument: ordinary off-policy evaluation (LSTD-Q) on the same rows."""
        return Fit(self._problem.naive, self._refit)

    def coefficients(self) -> Evaluation:
        """Return ŵ, the coefficients of the mean reward on the features."""
        return Evaluation(ModelEstimates(self._problem, *self._problem.reward_coefficients()))

    def diagnostics(self) -> FitDiagnostics:
        """Return the checks on the instrument that no policy enters into."""
        return diagnose_fit(self._problem)

    def optimize(
        self,
        *,
        discount: float,
        start: Any = None,
        horizon: int | None = None,
        pessimism: float = 1.0,
        optimizer: Any = None,
        steps: int = 300,
        seed: Seed = 0,
        allowed: Any = None,
        cost: Any = None,
        policy: Any = None,
        actions: Any = None,
        outcome: Hashable | Mapping[Any, float] | None = None,
        at_most: Mapping[Any, float] | None = None,
        folds: int | None = None,
    ) -> LearnedPolicy:
        """Learn the policy that maximises value − pessimism × standard error.

        Its value on these same logs is optimistic. `folds` gives an honest one, with an interval.

        Args:
            discount: As in `evaluate`.
            start: As in `evaluate`.
            horizon: As in `evaluate`.
            pessimism: The price of one standard error.
            optimizer: Any optax optimiser; by default Rprop, or L-BFGS for a `policy` of up to 32 parameters.
            steps: The most gradient steps; it stops once it has converged.
            seed: Seeds the folds, and the restarts that small finite fits get.
            allowed: In a finite fit, the actions allowed in each state: a mapping or function from state to
                a list of actions, or a boolean (S, A) array. States that a mapping leaves out allow every
                action, and one list holds in all states. Actions that are not identified are never taken.
            cost: As in `evaluate`.
            policy: In a formula or continuous fit, the `parametric` policy to begin at, or an earlier result.
                The floats among its parameters are learned.
            actions: With `policy`, the actions that its probabilities are of; by default the logged ones.
                If it returns actions, they are clipped to the range of these, by default the logged range,
                rounded inwards.
            outcome: As in `evaluate`.
            at_most: `{outcome: limit}` bounds the discounted sums of other outcomes. Each estimate must keep
                a margin of `pessimism` × z standard errors, where z is 1.64 for one limit, 1.96 for two and
                so on. The result has the `prices` of the limits.
            folds: Also learn on all but each of so many folds of the clusters, such as 5, and value that
                policy on the fold. The result is still learned on all the logs, and has `held_out`.

        Raises:
            InputError: An argument cannot be used, or no policy meets the limits.
            NotIdentifiedError: The logs give no policy a value.
        """
        settings = Settings.checked(
            self._problem.logs.outcome_names, discount=discount, horizon=horizon, pessimism=pessimism,
            optimizer=optimizer, steps=steps, seed=seed, outcome=outcome, at_most=at_most,
        )  # fmt: skip
        search = partial(
            _learn, settings=settings, start=start, cost=cost, allowed=allowed, policy=policy, actions=actions
        )
        if folds is None:
            learned = search(self._problem)
        elif self._refit is None:
            raise InputError(
                "folds= fits parts of the table again. A fit keeps its columns only if they were in memory, "
                f"with up to {MOST_KEPT_ROWS:,} rows, and not through a pickle or a cell table. Fit the "
                "table itself, or learn on one part of iv.split and evaluate on the other."
            )
        else:
            count = checked_count("folds", folds, low=2, high=MOST_FOLDS)
            learned = cross_fitted(search, self._problem, self._refit, count, settings, start, cost)
        for warning in learned._warnings:
            warn(warning)
        return learned

    def plot(self, ax: Any = None) -> Any:
        """Draw the first stage, as action shares by instrument level, and return the matplotlib axes."""
        return plot_first_stage(self._problem, ax)

    def to_core(self) -> tuple[Summary, Any]:
        """Return the summary and the features (None if tabular), for use with `ivope_jax.core`.

        Their leaves are float64 NumPy copies, which JAX rounds to float32 unless 64-bit mode is on. A formula
        fit gives the columns as written, with a row for each row that it used, in the table's order.
        """
        return jax.tree.map(np.array, self._problem.feature_map.to_core(self._problem))

    def _sections(self) -> Sequence[Section]:
        return [describe_fit(self._problem)]

    def _finite(self, wanted: str) -> FiniteMap:
        return finite_map(
            self._problem,
            f"{wanted} is for fits with finitely many states and actions, not for formula fits.",
        )


def checked_fit(problem: Problem, refit: Refit | None = None) -> Fit:
    """Give the warnings that belong to the logs themselves, and return the fit."""
    for warning in findings(problem, None, "fit").warnings:
        warn(warning)
    return Fit(problem, refit)


def _learn(
    problem: Problem,
    *,
    settings: Settings,
    start: object,
    cost: object,
    allowed: object,
    policy: object,
    actions: object,
) -> LearnedPolicy:
    if policy is None:
        finite = finite_map(problem, NEEDS_A_POLICY)
        if actions is not None:
            raise InputError("actions= goes with policy=. In a finite fit, pass allowed=.")
        return learn(problem, finite, settings, start, allowed, cost)
    if problem.features.finite:
        raise InputError(
            "policy= is for formula and continuous fits. Leave it out: with finitely many states, "
            "optimize learns the probabilities in each."
        )
    if allowed is not None:
        raise InputError(
            "allowed= is for finite fits. List the choices in actions=, or have the policy's function "
            "give the others no probability."
        )
    from ..analyses.learning.parametric_search import learn_parameters  # It needs the formula extra.

    return learn_parameters(problem, settings, policy, actions, start, cost)


def _require_values(estimates: Estimates) -> None:
    failed = np.flatnonzero(np.isnan(estimates.value))
    if len(failed):
        others = [estimates.names[row] for row in failed[1:]]
        also = f" The same goes for {listing(others)}." if others else ""
        raise NotIdentifiedError(estimates.explain(int(failed[0])) + also)
