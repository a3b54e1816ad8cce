"""The Anderson-Rubin test of a row that is one linear IV regression: its critical value and its limits."""

from typing import Any

import numpy as np

from ...checks.rows import FEW_CLUSTERS
from ...data.tables.columns import Floats
from ...errors import InputError
from ...problems.model_estimates import ModelEstimates
from . import variance
from .canonical import CanonicalForm, canonical_form
from .confidence_set import NOT_DETERMINED, WHOLE_LINE, Note, Pieces
from .regression import MOST_FEATURES, Regression, refuse_beyond, regression_of
from .search import Search

LEAST_EXPECTED_EVENTS = 5


def inversion(
    estimates: ModelEstimates,
    policies: list[Any],
    targets: Floats,
    level: float,
    homoskedastic: bool,
    note: Note,
) -> Pieces | Search:
    """Return the set if it has a closed form, or else the search for it."""
    if homoskedastic and len(policies) > 1:
        raise InputError(
            "The classical Anderson-Rubin set covers contrasts between policies only at discount=0. "
            "Leave out homoskedastic=True."
        )
    discount = estimates.quantities.discount if estimates.quantities.looks_ahead else 0
    regression = regression_of(estimates.problem, policies, targets, discount, whole=homoskedastic)
    joint = not homoskedastic and not variance.uncorrelated(regression)
    if not homoskedastic:
        _refuse_early(regression)
    if (form := canonical_form(regression, partial_out=joint)) is None:
        note(NOT_DETERMINED)
        return WHOLE_LINE
    if _has_rare_rewards(form.regression):
        note(
            f"rewards are rare events, and some states (or the logs as a whole) are too small to expect "
            f"{LEAST_EXPECTED_EVENTS} of them. The set may be too small. Log more rows."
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
    return bool(chance < 0.25 and chance * regression.effective_rows(pool).min() < LEAST_EXPECTED_EVENTS)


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
