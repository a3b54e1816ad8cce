"""The test of a per-row fit's features: its policies' Bellman residuals against a richer instrument."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..core.methods.two_stage import TWO_STAGE
from ..core.statistics.orthogonality import beyond_instrument, moment_covariance
from ..core.values.horizon import policy_at
from ..data.matrices.padding import at_cells, padded_moments
from ..data.rows.history import wald_p_value
from ..data.rows.two_way import count_clusters, ways_of
from ..data.rows.weights import for_each_cell
from ..data.tables.columns import Floats
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities
from .estimates import spread_over
from .model_estimates import ModelEstimates
from .problem import Problem

LEVEL = 0.005
MOST_POLICIES = 3
# Larger logs are tested on a sample, which is of whole clusters if that leaves enough of them.
MOST_CELLS, ENOUGH_CLUSTERS = 2**16, 256
LEAST_CLUSTERS, LEAST_SPARE_ROWS = 10, 30
# With more spare levels than this, the two-stage fit's own bias would show along the instrument.
MOST_SPARE_LEVELS = 32
# Functions come in multiples of this number, so that few programs are compiled.
FUNCTION_STEP = 32
# All the functions are also tested together, given so many clusters or rows for each.
UNITS_PER_FUNCTION = 10

# By the policies of an evaluation, so that its contrasts repeat its test.
_TESTED: WeakKeyDictionary[Any, dict[Any, "Misfit"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Misfit:
    """What the test found. All p-values are corrected for the number of policies and of groups of functions.

    Attributes:
        by_group: The p-value of each group of functions and the columns that it reads, the worst first.
        skipped: Why there was no test, to follow "does not apply, as".
    """

    by_group: tuple[tuple[float, tuple[str, ...]], ...] = ()
    skipped: str | None = None

    @property
    def p_value(self) -> float:
        """NaN if the test was `skipped`."""
        return self.by_group[0][0] if self.by_group else np.nan

    def columns(self, level: float) -> tuple[str, ...]:
        """Return the columns at fault, the worst first. There is at least one if the test rejects."""
        named = [(name, p_value) for p_value, group in self.by_group for name in group]
        found = tuple(dict.fromkeys(name for name, p_value in named if p_value < level))
        return found or tuple(name for name, _ in named[: self.p_value < level])

    def at_fault(self, settled_in: Collection[str], state: Collection[str]) -> tuple[str, ...]:
        """Return the columns that call for more features, given those of the state in which values settled.

        Large logs show some misfit in any sieve. It biases a value only as far as the instrument also misses
        the policy's visits, and a refinement that leaves the values alone shows that to be slight.
        """
        if not settled_in:
            return self.columns(LEVEL)

        def refined(group: tuple[str, ...]) -> bool:
            return set() < set(group).intersection(state) <= set(settled_in)

        groups = [group for p_value, group in self.by_group if p_value < LEVEL and group]
        if not groups and self.p_value < LEVEL:  # Only all the functions together reject.
            groups = [group for _, group in self.by_group if group][:1]
        groups = [group for group in groups if not refined(group)]
        return tuple(dict.fromkeys(name for group in groups for name in group))


def misfit(estimates: ModelEstimates) -> Misfit:
    """Test the features under the policies that have a value."""
    owners = estimates.owners(estimates.identified & np.isfinite(estimates.value))
    return misfit_under(estimates.problem, estimates.quantities, owners)


def misfit_under(problem: Problem, quantities: Quantities, owners: NDArray[np.intp]) -> Misfit:
    """Test them under a few of some policies, by the two-stage fit whatever the method and ridge."""
    if problem.features.finite:
        return Misfit(skipped="this fit has finitely many states and actions")
    if not (problem.instrumented or problem.feature_map.unconfounded):
        return Misfit(skipped="this fit has no instrument")
    if not (quantities.looks_ahead or problem.feature_map.tests_reward_features):
        return Misfit(skipped="only the first reward counts")
    if not len(owners):
        return Misfit(skipped="no row is identified")
    if not quantities.looks_ahead:  # Neither a policy nor a cost changes the residual.
        known = _TESTED.setdefault(problem.gross, {})
        return known.get(0) or known.setdefault(0, _test(problem.gross, None, owners[:1], 0.0))
    known, discount = _TESTED.setdefault(quantities.policies, {}), quantities.stand_in_discount
    if discount not in known:
        known[discount] = _test(problem, quantities.policies, spread_over(owners, MOST_POLICIES), discount)
    return known[discount]


def _test(problem: Problem, policies: Any, owners: NDArray[np.intp], discount: float) -> Misfit:
    cells, sampled = _cells(problem.engine)
    if sampled and not problem.engine.source.summary.instrument.has_gram:
        return Misfit(skipped="a sample of the rows would leave too few in each of the instrument's levels")
    engine, weight = _plain_engine(problem.engine, cells, sampled)
    summary = engine.source.summary
    rows, logged = (
        float((x / np.where(weight > 0, weight, np.inf)).sum()) for x in (summary.count, summary.logged_rows)
    )
    units, spare_rows = engine.num_clusters or rows, rows - min(problem.rank, len(cells))
    if units < LEAST_CLUSTERS or spare_rows < LEAST_SPARE_ROWS:
        return Misfit(skipped=f"the {'rows' if spare_rows < LEAST_SPARE_ROWS else 'clusters'} are too few")

    richer = problem.feature_map.richer_instrument(cells)
    if not (size := len(richer.values)):
        return Misfit(skipped=_SATURATED)
    variables = np.zeros((size + -size % FUNCTION_STEP, len(weight)))
    variables[:size, : len(cells)] = richer.values
    if problem.spare_levels > MOST_SPARE_LEVELS or not problem.method.biased_by_thin_levels:
        variables = engine.judge(beyond_instrument, engine.estimator.summary, variables)

    groups = [*richer.groups, *[((), slice(size))] * (units >= UNITS_PER_FUNCTION * size)]
    # The statistic cannot exceed the number of independent units. Two-way clusters have none.
    bound = math.inf if problem.two_way else engine.num_clusters or logged
    round_off = 1e-20 * (summary.total**2 / np.maximum(summary.count, 1e-300)).sum()
    found, noisy = list[tuple[float, tuple[str, ...]]](), False
    for owner in owners:
        # The first step of a plan meets no next state, so the second stands for it.
        policy = None if policies is None else policy_at(policies[owner], 1)
        policy = (
            at_cells(problem.feature_map.next_features(problem, policy), cells)
            if sampled and policy is not None
            else policy
        )
        arrays = engine.estimator.summary, engine.model, policy
        totals, covariance, sizes = engine.judge(moment_covariance, *arrays, variables, weight, discount)
        covariance = covariance * rows / spare_rows  # Fitted residuals are smaller than the errors.
        sizes = np.where(sizes > round_off, sizes, 0)
        noisy |= bool(sizes.any() or not variables.any())
        left = (sizes > 0) & (np.diag(covariance) > 1e-8 * sizes)
        found += [
            (wald_p_value(totals[group], covariance[group, group], bound, sizes[group]), columns)
            for columns, group in groups
            if left[group].any()
        ]
    if not found:
        return Misfit(skipped=_SATURATED if noisy else "the features fit every row exactly")
    found.sort(key=lambda test: (test[0], len(test[1])))
    return Misfit(tuple((min(p_value * len(found), 1), columns) for p_value, columns in found))


_SATURATED = "the features already use every function of the instrument that would be tried"


def _cells(engine: Engine) -> tuple[NDArray[np.intp], bool]:
    """Return the cells to test on, and whether they are a sample."""
    summary = engine.source.summary
    cells, rng = np.flatnonzero(summary.count), np.random.default_rng(0)
    if len(cells) <= MOST_CELLS:
        return cells, False
    if engine.num_clusters and summary.ways is None:
        cluster = np.asarray(summary.cluster)[cells]
        order = rng.permutation(int(cluster.max()) + 1)
        whole = order[np.bincount(cluster)[order].cumsum() <= MOST_CELLS]
        if len(whole) >= ENOUGH_CLUSTERS:
            return cells[np.isin(cluster, whole)], True
    return np.sort(rng.choice(cells, MOST_CELLS, replace=False)), True


def _plain_engine(engine: Engine, cells: NDArray[np.intp], sampled: bool) -> tuple[Engine, Floats]:
    """Return the two-stage fit with no ridge to the rows that were followed, and their weights."""
    source: Any = engine.source
    summary, features, clusters = source.summary, source.features, engine.num_clusters
    if (
        source.follows_theorem(None)
        and source.method.biased_by_thin_levels
        and not source.ridge
        and not sampled
    ):
        return engine, np.ones(len(summary.count))
    if sampled:
        cluster, ways, weights = None, None, for_each_cell(summary.weights, lambda values: values[cells])
        if clusters:
            used, codes = np.unique(summary.cluster[cells], return_inverse=True)
            cluster, ways = codes.astype(np.int32), ways_of(summary.ways, used)
        count, total, ssd = (moment[cells] for moment in summary.moments)
        summary = at_cells(replace(summary, weights=None, ways=None), cells)
        features = features.row_by_row().of_rows(partial(at_cells, cells=cells))
        summary = replace(summary, **padded_moments(count, total, ssd, cluster, weights, ways))
        clusters = count_clusters(cluster, ways)
    weight = np.ones(len(summary.count)) if summary.followed is None else summary.followed
    summary = replace(summary.rescaled(weight), followed=None)
    plain = replace(source, summary=summary, features=features, ridge=np.float64(0), method=TWO_STAGE)
    return Engine(plain, clusters), weight
