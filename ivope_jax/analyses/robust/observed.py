"""The interval that a corrected observed return sweeps out as its episodes are reweighted within a ball."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...checks.observed import MATERIAL_TAIL
from ...core.returns.correction import Panel
from ...core.returns.experiment import estimate
from ...core.returns.shrinkage import Penalties
from ...core.summaries.summary import Summary
from ...data.tables.columns import Floats
from ...problems.observed.estimates import ObservedReturns
from ...runtime import programs
from .confidence_set import NOT_DETERMINED, WHOLE_LINE, Note, Pieces
from .extremes import Refit, estimate_range, weight_at
from .reweighted import ReweightedRow, Reweighting, count_clusters


@dataclass(frozen=True, eq=False)
class ReweightedReturns:
    """The shrinkage stays as it is on the logs themselves."""

    estimates: ObservedReturns
    level: float

    @cached_property
    def _logged(self) -> tuple[Panel, Penalties]:
        panel = self.estimates.study.design.panel
        return panel, self.estimates.study.penalties(panel)

    def pieces(self, row: int, note: Note) -> Pieces:
        """Return one interval, or else the whole line."""
        estimates, study = self.estimates, self.estimates.study
        count_clusters(estimates.num_clusters, note)
        if not estimates.identified[row]:
            note(NOT_DETERMINED)
            return WHOLE_LINE
        if estimates.std_error[row] == 0:
            return ((estimates.value[row],) * 2,)
        radius = estimates.quantile(self.level)
        if estimates.judged.strength[row] < radius**2:  # A search can overlook the pole of a silent state.
            return WHOLE_LINE
        if estimates.by_model and study.shares[1] >= MATERIAL_TAIL:
            # The tail's spare nudges bias only its own part.
            tail = ReweightedRow(Reweighting(estimates.by_model, self.level), row)
            part = min(estimates.by_model.std_error[row] / estimates.std_error[row], 1)
            radius += part * max(tail.radius() - radius, 0)
        if not math.isfinite(radius):
            return WHOLE_LINE
        terms, signs = estimates.quantities.terms[row].tolist(), estimates.quantities.signs[row]
        policies, units = [estimates.corrections.arguments(term) for term in terms], study.clustering.units

        def refit(delta: Floats) -> Refit:
            (panel, penalties), engine = self._logged, estimates.problem.engine
            weight, slope = weight_at(delta * np.asarray(units.scale))
            if study.episodes.has_tail:
                logs = programs.on_host(Summary.rescaled, engine.source.summary, weight[study.unit_of_cell])
                engine = replace(engine, source=replace(engine.source, summary=logs))
            moved = study.on(
                replace(panel, weight=panel.weight * weight[units.of_episode]), penalties, engine
            )
            moved = replace(moved, inverses=replace(moved.inverses, leverage=0 * moved.inverses.leverage))
            each = [engine.run(estimate, moved, *policy) for policy in policies]
            values, scores = (
                np.array([getattr(term, name) for term in each]) for name in ("value", "scores")
            )
            return Refit(
                delta, float(signs @ values), signs @ scores * slope / weight, 1e-11 * np.abs(values).sum()
            )

        # The search needs the true gradient, so the allowance for leverage goes into the radius.
        zero = np.zeros(len(units.scale))
        ends = estimate_range(
            refit, zero, radius * estimates.std_error[row] / np.linalg.norm(refit(zero).gradient)
        )
        return WHOLE_LINE if ends is None else (ends,)
