"""Problems whose features and instrument are given by formulas."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.assessment import Estimator
from ..core.rows import RowSummary
from ..errors import listing, warn
from ..logs.formulas import layout
from ..logs.formulas.choices import read_start
from ..logs.formulas.conditioning import FEW_DIGITS, Conditioning, condition
from ..logs.formulas.design import Design
from ..logs.formulas.expectations import FeatureMap, NextFeatures, read_policies
from ..logs.formulas.reading import Rows
from ..logs.formulas.specification import Specification
from ..logs.tables import blame
from ..logs.to_core import padded_size
from .continuous_blame import explain
from .engine import Engine
from .panels import Panel
from .problem import Names, Problem, refuse_a_future
from .quantities import Quantities


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuousProblem(Problem):
    """A policy is its expected features at each row's next state, and a start is its expected features there.

    Attributes:
        instrument_names: The columns of the instrument's basis.
        panel: What its fixed effects do to the estimates.
    """

    specification: Specification
    rows: Rows
    features: FeatureMap
    instrument_names: tuple[str, ...]
    panel: Panel

    @staticmethod
    def of(
        specification: Specification, rows: Rows, *, ridge: float, method: str, transitions: str
    ) -> "ContinuousProblem":
        cells, count = rows.cells.frame, rows.cells.count
        with blame("features="):
            # Censored rows take part, since their states are other rows' next states.
            design = Design.of(specification.features, rows.logged.frame, rows.logged.count)
            features = design.matrix(cells)
        with blame("instrument="):
            instrument = Design.of(specification.instrument, cells, count)
            basis = instrument.matrix(cells)

        # Exogenous features come first, so that they stay exogenous.
        order = np.argsort([name not in instrument.names for name in design.names], kind="stable")
        conditioning = condition(features, count, order)
        basis_conditioning = condition(basis, count, np.arange(basis.shape[1]))
        concerns = [
            *rows.concerns,
            *_few_digits(design, conditioning),
            *_few_digits(instrument, basis_conditioning),
        ]
        if ridge:  # It penalises the coefficients as written, so the coordinates must stay.
            concerns += _ridge_concerns(design, conditioning)
            conditioning = Conditioning(None, {})
        for concern in concerns:
            warn(concern)

        features = conditioning.apply(features)
        slots = layout.choose_slots(layout.slots_needed(features), features.shape[1])
        estimator = Estimator(
            summary=_summary(rows, layout.compactly(basis_conditioning.apply(basis))),
            features=layout.to_core(features, slots),
            ridge=np.float64(ridge),
            method=method,
            transitions=transitions,
        )
        return ContinuousProblem(
            specification=specification,
            rows=rows,
            features=FeatureMap(
                design=design, conditioning=conditioning, action=specification.action, slots=slots
            ),
            instrument_names=instrument.names,
            panel=Panel.of(specification, rows, design, instrument),
            engine=Engine(estimator, None if rows.cluster is None else int(rows.cluster.max()) + 1),
            reward_range=rows.reward_range,
            left_out=rows.left_out,
            concerns=tuple(concerns),
            instrument_fixed=rows.instrument_fixed,
        )

    @property
    def feature_names(self) -> Names:
        return self.features.design.names

    @property
    def facts(self) -> dict[str, object]:
        specification, action = self.specification, self.rows.cells.frame[self.specification.action]
        logged = f"from {action.min():.6g} to {action.max():.6g}" if action.dtype == float else None
        facts: dict[str, object] = {
            "Action": f"{specification.action}, logged {logged or f'at {action.nunique():,} levels'}",
            "State": ", ".join(specification.state) or "none",
            "Features": f"{len(self.feature_names):,}",
        }
        if specification.held:
            facts["Held fixed from step to step"] = ", ".join(specification.held)
        return facts | (
            {"Instrument columns": f"{len(self.instrument_names):,}"} if self.instrumented else {}
        )

    def without_instrument(self) -> "ContinuousProblem":
        source = self.engine.source
        summary = source.summary.uninstrumented(source.features)
        plain = replace(source, summary=summary, method="two_stage", transitions="instrumented")
        return replace(
            self,
            engine=replace(self.engine, source=plain),
            instrumented=False,
            instrument_names=self.features.design.names,
            instrument_fixed=None,
        )

    def any_policy(self) -> Any:
        return NextFeatures(
            features=self.features, rows=self.rows, names=(None,), plans=((None,),), steps=None
        )[0]

    def unit_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(self.features.conditioning.apply(super().unit_targets(terms)))

    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        future = discount > 0 and horizon != 1
        if self.rows.arrivals is None:
            refuse_a_future(discount, horizon)
        states = read_start(start, self.rows, self.specification.state, discount)
        following, targets = read_policies(policies, self.features, self.rows, states, horizon, future)
        return following.names, Quantities.single(
            kind="policy",
            policies=following,
            owner=np.arange(len(targets)),
            targets=targets.__getitem__,
            discount=discount,
            horizon=horizon,
            start=targets,
        )

    def explain(self, quantities: Quantities, row: int) -> str:
        with jax.enable_x64(True):
            return explain(self.engine, self.naive.engine, self.specification, self.features, quantities, row)


def _summary(rows: Rows, basis: Any) -> RowSummary:
    spare = (0, basis.shape[0] - len(rows.total))
    moments = {"count": rows.cells.count, "total": rows.total, "ssd": rows.ssd}
    fields: dict[str, Any] = {name: np.pad(moment, spare) for name, moment in moments.items()}
    if rows.cluster is not None:
        bound = padded_size(int(rows.cluster.max()) + 1, 128)
        fields |= {"cluster": np.pad(rows.cluster, spare, mode="edge"), "num_clusters": bound}
    return RowSummary(basis=basis, **fields)


def _unexplained_below(design: Design, conditioning: Conditioning, size: float) -> str:
    return listing(design.names[column] for column, left in conditioning.unexplained.items() if left < size)


def _few_digits(design: Design, conditioning: Conditioning) -> list[str]:
    if not (names := _unexplained_below(design, conditioning, FEW_DIGITS)):
        return []
    return [
        f"In {design.terms.role}=, the other columns give {names} to ten digits or more, so what is left may "
        "be round-off, and results may be inaccurate. Remove what is redundant, or centre the variables, as "
        "center() and poly() do."
    ]


def _ridge_concerns(design: Design, conditioning: Conditioning) -> list[str]:
    if not (names := _unexplained_below(design, conditioning, 1e-5)):
        return []
    return [
        f"In features=, {names} is nearly a combination of other columns. With a ridge the columns are used "
        "as written, so results may be inaccurate. Centre the variables, as center() and poly() do."
    ]
