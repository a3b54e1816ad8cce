"""The interval that the two-stage estimate sweeps out as the logs are reweighted within a ball.

The radius is the usual critical value if the fit is just identified. Spare levels bias the estimate, and the
radius grows to allow for that: without limit as the estimate's own F falls towards one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...checks.rows import FEW_CLUSTERS
from ...checks.small_samples import MOST_LEVERAGE
from ...checks.strength import WEAK_F, relative_bias
from ...checks.validity import overidentification
from ...core.methods.two_stage import TWO_STAGE
from ...core.summaries.summary import Summary
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import InputError, listing
from ...problems.model_estimates import ModelEstimates
from ...problems.problem import StrengthTable
from ...runtime.quantities import Quantities
from ...runtime.scores import Scored
from .allowance import bias_allowance, biased_quantile
from .confidence_set import NOT_DETERMINED, WHOLE_LINE, Note, Pieces
from .extremes import model_range

LEAST_CLUSTERS = 10


def _by_two_stage(estimates: ModelEstimates) -> ModelEstimates:
    problem, source = estimates.problem, estimates.problem.engine.source
    if source.method is TWO_STAGE and not source.ridge:
        return estimates
    engine = replace(problem.engine, source=replace(source, method=TWO_STAGE, ridge=np.float64(0)))
    return ModelEstimates(replace(problem, engine=engine), estimates.names, estimates.quantities)


@dataclass(frozen=True, eq=False)
class Reweighting:
    """What the rows of some estimates share. Their start and their policies are taken as known."""

    original: ModelEstimates
    level: float

    @cached_property
    def estimates(self) -> ModelEstimates:
        return _by_two_stage(self.original)

    @cached_property
    def critical(self) -> float:
        return float(biased_quantile(0, self.level))

    @property
    def first_stages(self) -> StrengthTable:
        return self.original.problem.gross.first_stages

    @cached_property
    def spare_by_block(self) -> NDArray[np.int64]:
        """The instrument's levels beyond the rank of each block of Σ̂."""
        problem = self.original.problem
        ranks, summary = problem.block_ranks, problem.engine.estimator.summary
        if len(ranks) == 1 or not problem.spare_levels:
            return np.full(len(ranks), problem.spare_levels)
        rows = problem.engine.judge(Summary.by_level, summary, summary.count)
        return np.maximum(np.count_nonzero(rows.reshape(len(ranks), -1), axis=1) - ranks, 0)


@dataclass(frozen=True, eq=False)
class ReweightedRow:
    shared: Reweighting
    row: int

    @property
    def _quantity(self) -> Quantities:
        return self.shared.original.quantities.select([self.row])

    @cached_property
    def _blocks(self) -> Mask:
        """The blocks of Σ̂ that the estimate rests on: states, or else the one block."""
        if (blocks := len(self.shared.spare_by_block)) == 1:
            return np.ones(1, bool)
        estimates = self.shared.estimates
        scored = estimates.scored or Scored.of(estimates.problem.engine, self._quantity)
        visits = np.abs(scored.solutions.occupancy[np.isin(scored.terms, self._quantity.terms)]).sum(axis=0)
        return (visits > 1e-10 * visits.max()).reshape(blocks, -1).any(axis=1)

    @cached_property
    def spare(self) -> int:
        spare = self.shared.spare_by_block
        return int(spare[self._blocks].sum()) if spare.any() else 0

    @property
    def _strength(self) -> float:
        return float(self.shared.estimates.assessment.strength[self.row])

    @cached_property
    def _first_stages(self) -> Floats:
        """The F of the weakest combination of features in each block, or infinity if it has no bearing."""
        table = self.shared.first_stages
        strengths = np.atleast_1d(table.each.robust if len(self._blocks) > 1 else table.joint.robust)
        return np.where(self._blocks & ~np.isnan(strengths), strengths, np.inf)

    @property
    def _silent(self) -> Mask:
        """The blocks that the instrument may not identify at all. A climb can overlook the pole of one."""
        return self._first_stages < self.shared.critical**2

    def _doubts(self) -> Iterator[str]:
        """Yield what could make the interval too small."""
        estimates, row = self.shared.estimates, self.row
        if overidentification(self.shared.original.problem.gross).warnings:
            yield "Hansen's J test rejects the instrument or the features, and the set assumes both."
        if estimates.one_event[row].max() > estimates.std_error[row] / 3:  # Under about ten events.
            yield "rewards or endings are rare events, so the set may be too small. Log more rows."
        many_clusters = (estimates.problem.engine.num_clusters or 0) >= FEW_CLUSTERS
        if estimates.assessment.mean_leverage[row] > MOST_LEVERAGE or (
            many_clusters and estimates.law.degrees_of_freedom[row] < LEAST_CLUSTERS / 2
        ):
            yield (
                "this rests on a handful of rows or clusters, or on the clusters' own fixed effects. The fit "
                "hides their noise, so the set may be too small."
            )

    @property
    def is_clear_cut(self) -> bool:
        """Whether the instrument is strong for this row, and nothing else is in doubt."""
        clusters = self.shared.original.problem.engine.num_clusters or math.inf
        strong = clusters >= LEAST_CLUSTERS and self._strength >= WEAK_F and not self._silent.any()
        return strong and not any(self._doubts())

    def radius(self) -> float:
        estimates, level, bias = self.shared.estimates, self.shared.level, 0.0
        if self.spare:
            # With a horizon the measured bias is rough, since it reads only the first step's residual.
            trusted = estimates.quantities.horizon is None and not estimates.problem.follows_nudges
            weakest = min(self._strength, self._first_stages.min()) if trusted else 0
            shown = relative_bias(estimates.assessment)[self.row]
            bias = bias_allowance(self.spare, self._strength, shown, weakest, level)
        # With clusters the normal quantile is stretched as it is for `conf_int`.
        clusters = estimates.problem.engine.num_clusters
        stretch = estimates.quantile(level) / self.shared.critical
        stretch *= 1 if clusters is None else math.sqrt(clusters / (clusters - 1))
        return float(stretch * biased_quantile(bias, level))

    def pieces(self, note: Note) -> Pieces:
        """Return one interval, or else the whole line."""
        engine = self.shared.estimates.problem.engine
        count_clusters(engine.num_clusters, note)
        if math.isnan(self._strength):
            note(NOT_DETERMINED)
            return WHOLE_LINE
        if self._silent.any():
            if self._strength >= WEAK_F:
                note(self._explain_silence())
            return WHOLE_LINE
        if not math.isfinite(radius := self.radius()):
            return WHOLE_LINE
        if (ends := model_range(engine, self._quantity, radius)) is None:
            return WHOLE_LINE
        for doubt in self._doubts():
            note(doubt)
        return (ends,)

    def _explain_silence(self) -> str:
        where, cure = "some combination of the features", "Use fewer features"
        if len(self._blocks) > 1:
            states = (self.shared.first_stages.names[block] for block in np.flatnonzero(self._silent))
            where, cure = f"the action in {listing(states)}", "Merge rare states"
        return (
            f"the instrument may not move {where} at all. The estimate leans little on that, but the set is "
            f"the whole line. {cure}, or log more rows."
        )


def count_clusters(clusters: int | None, note: Note) -> None:
    if clusters is None or clusters >= FEW_CLUSTERS:
        return
    if clusters < LEAST_CLUSTERS:
        raise InputError(
            f"There are too few clusters for robust_set: {clusters}, and with a horizon, kept censored rows "
            f"or iv.randomized it needs {LEAST_CLUSTERS}. Cluster at a finer level if such groups are "
            "independent."
        )
    note(f"{clusters} clusters are few. The set's coverage rests on their sums being close to normal.")
