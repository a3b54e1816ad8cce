"""Which rows have a robust set, the critical values, and what the user must be told."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks.few_clusters import FEW_CLUSTERS
from ...data.arguments import checked_level
from ...errors import InputError, listing, warn
from ...problems.estimates import Estimates
from . import variance
from .canonical import CanonicalForm, canonical_form
from .confidence_set import WHOLE_LINE, ConfidenceSet, Pieces, widened
from .regression import MOST_FEATURES, Regression, refuse_beyond, regression_of, targets_by_policy
from .search import MANY_STARTS, Search

Note = Callable[[str], None]

LEAST_EXPECTED_EVENTS = 5
# In standard errors from the estimate: where the ends of the set lie if the instrument is strong.
HINTS = np.array([-8, -4, -2.5, -1.5, 1.5, 2.5, 4, 8])


def robust_sets(estimates: Estimates, level: Any, homoskedastic: bool) -> dict[Hashable, ConfidenceSet]:
    """Invert the Anderson-Rubin test for each row."""
    from tqdm import tqdm

    level = _checked(estimates, level, homoskedastic)
    notes: dict[str, dict[Hashable, None]] = defaultdict(dict)
    sets, margins = {}, _start_margins(estimates, level) * (not homoskedastic)
    for row, name in enumerate(tqdm(estimates.names, "Robust sets", delay=3, leave=False, disable=None)):

        def note(message: str, name: Hashable = name) -> None:
            notes[message][name] = None

        test = _test(estimates, row, level, homoskedastic, note)
        hints = estimates.value[row] + HINTS * estimates.std_error[row]
        pieces = test.pieces(hints) if isinstance(test, Search) else test
        sets[name] = ConfidenceSet(widened(pieces, estimates.value[row], margins[row]))
        if not sets[name].intervals:
            note(
                "no value fits all the instrument's levels, so the set is empty. Either the instrument is "
                f"invalid or the features are wrong, or this is a chance of under {1 - level:.2g}."
            )
    for message, names in notes.items():
        warn(f"Robust set for {listing(names)}: {message}")
    return sets


def _start_margins(estimates: Estimates, level: float) -> NDArray[np.float64]:
    """Return the half-width that the error of a start, or a policy, counted from the logs adds."""
    if (quantities := estimates.quantities.taken_as_known()) is None:
        return np.zeros(len(estimates.names))
    known = replace(estimates, quantities=quantities)
    return estimates.quantile(level) * np.sqrt(np.fmax(estimates.std_error**2 - known.std_error**2, 0))


def accepts(
    estimates: Estimates, values: ArrayLike, level: float = 0.95, homoskedastic: bool = False
) -> NDArray[np.bool_]:
    """Say whether each row's set holds one value, for a known start and without finding the set."""
    level = _checked(estimates, level, homoskedastic)

    def holds(row: int, value: float) -> bool:
        test = _test(estimates, row, level, homoskedastic, lambda _: None)
        if isinstance(test, Search):
            return test.test(test.form.angle(value), [test.form.two_stage], MANY_STARTS)
        return value in ConfidenceSet(test)

    return np.array([holds(*pair) for pair in enumerate(np.broadcast_to(values, len(estimates.names)))])


def _checked(estimates: Estimates, level: Any, homoskedastic: Any) -> float:
    """Refuse rows that are not one linear IV regression."""
    level, quantities = checked_level(level), estimates.quantities
    if not isinstance(homoskedastic, bool | np.bool_):
        raise InputError(f"homoskedastic must be True or False; got {homoskedastic!r}.")
    if estimates.is_one_regression:
        return level
    if quantities.horizon is not None:
        raise InputError(
            "robust_set does not cover a horizon above 1, where every step has coefficients of its own. Put "
            "the step in the state, mark the last step with terminal=, and evaluate without horizon=."
        )
    raise InputError(
        'With censored="keep", robust_set covers only discount=0, as a censored row has no residual to '
        'test. Fit with censored="drop" if that is sound for these logs.'
    )


def _test(estimates: Estimates, row: int, level: float, homoskedastic: bool, note: Note) -> Pieces | Search:
    """Return a row's set if it has a closed form, or else the search for it."""
    quantities, form = estimates.quantities, None
    if estimates.identified[row] and not np.isnan(estimates.value[row]):
        policies, targets = targets_by_policy(quantities, row)
        if not policies:
            return ((0.0, 0.0),)
        if homoskedastic and len(policies) > 1:
            raise InputError(
                "The classical Anderson-Rubin set covers contrasts between policies only at discount=0. "
                "Leave out homoskedastic=True."
            )
        discount = quantities.discount if quantities.looks_ahead else 0
        regression = regression_of(estimates.problem, policies, targets, discount, whole=homoskedastic)
        joint = not homoskedastic and not variance.uncorrelated(regression)
        if not homoskedastic:
            _refuse_early(regression)
        form = canonical_form(regression, partial_out=joint)
    if form is None:
        note("the instrument does not determine this, so the set is the whole line.")
        return WHOLE_LINE
    if _has_rare_rewards(form.regression):
        note(
            f"rewards are rare events, and some states (or the logs as a whole) are too small to expect "
            f"{LEAST_EXPECTED_EVENTS} of them. The set may be too small. Merge states or log more rows."
        )
    return _classical(form, level, note) if homoskedastic else _search(form, level, note)


def _refuse_early(regression: Regression) -> None:
    if variance.uncorrelated(regression):
        variance.refuse_large_levels(regression)
    else:
        refuse_beyond(MOST_FEATURES, regression.basis.shape[1], "correlated instrument levels")


def _has_rare_rewards(regression: Regression) -> bool:
    """Say whether a pool may have seen none of the events that make up the rewards' variance."""
    count, means, ssd, pool = (
        part[: regression.cells]
        for part in (regression.count, regression.mean, regression.ssd, regression.pool)
    )
    mean, (low, high) = count @ means / count.sum(), regression.reward_range
    spread = (count @ (means - mean) ** 2 + ssd.sum()) / count.sum()
    # For events of chance p, the mean is √p standard deviations from the usual reward.
    chance = min(mean - low, high - mean) ** 2 / spread if spread > 1e-24 * (high - low) ** 2 else 0
    return bool(chance < 0.25 and chance * np.bincount(pool, count).min() < LEAST_EXPECTED_EVENTS)


def _classical(form: CanonicalForm, level: float, note: Note) -> Pieces:
    from scipy.special import chdtri

    if form.regression.cluster is not None:
        note("homoskedastic=True takes the rows to be independent, and ignores the clusters.")
    critical = chdtri(form.degrees_of_freedom, 1 - level)
    spare_rows = form.num_rows - len(form.sums)
    return form.classical_set(critical / (critical + spare_rows)) if spare_rows >= 1 else WHOLE_LINE


def _search(form: CanonicalForm, level: float, note: Note) -> Search:
    from scipy.special import betaincinv, chdtri

    freedom, cluster = form.degrees_of_freedom, form.regression.cluster
    critical = chdtri(freedom, 1 - level)
    if variance.uncorrelated(form.regression):
        return Search(form, variance.level_moments(form), float(critical))
    if cluster is not None:
        clusters = int(cluster.max()) + 1
        _count_clusters(clusters, len(form.sums), note)
        # Hotelling's law, for a variance that is not centred.
        critical = clusters * betaincinv(freedom / 2, (clusters - freedom) / 2, level)
    variance.refuse_large_joint(form)
    lost = variance.absorbed(form)
    if cluster is not None and np.linalg.eigvalsh(lost)[-1] > 0.5:
        note(
            "this depends on the clusters' own fixed effects, whose noise the clusters cannot show. For that "
            "part the rows are taken to be independent, so the set may be too small."
        )
    return Search(form, variance.joint_moments(form, lost), float(critical))


def _count_clusters(clusters: int, moments: int, note: Note) -> None:
    if clusters <= moments:
        raise InputError(
            f"There are too few clusters for robust_set: {clusters:,}, and it needs more than the "
            f"{moments:,} moments that it tests, one for each instrument level and policy. Coarsen the "
            "states or the instrument, or cluster at a finer level if such groups are independent."
        )
    if clusters < max(2 * moments, FEW_CLUSTERS):
        note(
            f"{clusters:,} clusters are few for testing {moments:,} moments. The set may be very wide, and "
            "its coverage rests on the clusters' sums being close to normal."
        )
