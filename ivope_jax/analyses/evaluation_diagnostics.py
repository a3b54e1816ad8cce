"""What the checks found on each row of an evaluation."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..checks.contract import findings
from ..checks.error_rate import term_visits
from ..checks.strength import MOST_BIAS, WEAK_F
from ..checks.transitions import TRANSITION_FIELDS
from ..data.tables.columns import Floats
from ..errors import InputError
from ..problems.estimates import Estimates
from ..problems.model_estimates import ModelEstimates
from ..report.tables import MOST_ROWS, Reported, Section, number
from .logged_return import describe_logged_return
from .results import diagnostic_fields, other_skipped_checks

STABILITY_FIELDS = ("first_stage_f", "relative_bias", "spectral_radius", "amplification")
THEOREM_FIELDS = ("coverage", "rate")
HEADINGS = {
    "first_stage_f": "first-stage F",
    "relative_bias": "bias / std. error",
    "spectral_radius": "spectral radius",
    "transition_difference": "difference",
    "transition_std_error": "std. error",
    "transition_p_value": "p",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EvaluationDiagnostics(Reported):
    """How far each estimate can be trusted. It comes from `Evaluation.diagnostics`.

    Arrays have one entry per row of the evaluation, and are NaN where a check does not apply.

    Attributes:
        names: The rows' names.
        first_stage_f: The F of the one combination of features that the estimate rests on. Below 10 is weak.
        relative_bias: The bias due to many instrument levels, in standard errors. Beyond ±0.5 is too much.
        spectral_radius: That of γÂ. It is at most γ in a true MDP, and from 1 on I − γÂ is unstable.
        amplification: (1 − γ)‖(I − γΦπν̂)⁻¹‖∞ or its analogue, which is 1 in a true MDP: how many times more
            an error in the rewards can move a value than it could there.
        allowed_range: The (low, high) that the observed rewards allow.
        sigma_min: The least eigenvalue of Σ̂; if that is singular, the least on its range.
        coverage: The mean of ‖φ‖² under Σ̂⁻¹ over the policy's discounted visitation.
        rate: Theorem 4.1's rate, without its constants and logarithms. It is not a bound on the error.
        transition_difference: With direct transitions, the estimate less that with instrumented ones.
        transition_std_error: Its standard error.
        transition_p_value: A small one is evidence that transitions are confounded.
        features_p_value: For a per-row fit, one number. A small one is evidence that the features cannot
            represent the policies' action values.
        warnings: What the checks found, in words.
        skipped: For each field whose check does not apply, the reason.
    """

    names: NDArray[np.object_]
    first_stage_f: Floats
    relative_bias: Floats
    spectral_radius: Floats
    amplification: Floats
    allowed_range: tuple[float, float]
    sigma_min: float
    coverage: Floats
    rate: Floats
    transition_difference: Floats
    transition_std_error: Floats
    transition_p_value: Floats
    features_p_value: float
    warnings: tuple[str, ...]
    skipped: Mapping[str, str]
    _estimates: Estimates
    _remarks: tuple[str, ...]
    _shows_rate: bool

    def visitation(self, name: Hashable) -> Floats:
        """Return the (S, A) shares of the named row's discounted visits; for a contrast, their difference.

        They are the fitted model's, so some can be negative.
        """
        found = self._estimates.source(self._estimates.row(name))
        if "coverage" in self.skipped or found is None:
            raise InputError(
                f"There is no visitation here, as {self.skipped.get('coverage', 'it has no value')}."
            )
        estimates, row = found
        visits = np.array(
            [term_visits(cast(ModelEstimates, estimates), term) for term in estimates.quantities.terms[row]]
        )
        shares = visits / visits.sum(axis=(1, 2), keepdims=True)
        return np.tensordot(estimates.quantities.signs[row], shares, 1) + 0 * estimates.value[row]

    def _entry(self, field: str, row: int) -> str:
        value = getattr(self, field)[row]
        return number(round(value, 2) + 0 if field == "relative_bias" else value)

    def _section(
        self, title: str, facts: dict[str, str], fields: Sequence[str], notes: Sequence[str]
    ) -> Section:
        """Tabulate the fields that apply, and give the reasons why the others do not."""
        shown = [field for field in fields if field not in self.skipped]
        facts = facts | {
            HEADINGS.get(field, field).capitalize(): f"does not apply, as {self.skipped[field]}"
            for field in fields
            if field in self.skipped
        }
        rows = [
            [name, *(self._entry(field, row) for field in shown if row < MOST_ROWS)]
            for row, name in enumerate(self.names if shown else ())
        ]
        header = [self._estimates.quantities.kind, *(HEADINGS.get(field, field) for field in shown)]
        return Section(title, facts, header, rows, notes)

    def _sections(self) -> Sequence[Section]:
        allowed, why = "{} to {}".format(*map(number, self.allowed_range)), self.skipped.get("allowed_range")
        facts = {
            "Sound": f"F ≥ {WEAK_F:g}, bias within ±{MOST_BIAS:g}, radius below 1, amplification near 1",
            "The observed rewards allow": f"any number, as {why}" if why else allowed,
            **other_skipped_checks(self),
        }
        if not self._estimates.problem.features.finite:
            why = self.skipped.get("features_p_value")
            facts["Test of the features"] = (
                f"does not apply, as {why}" if why else f"p = {self.features_p_value:.2g}"
            )
        caution = (
            "The rate shows how the error scales. It omits constants and logarithms, and is not a bound."
        )
        sections = [
            self._section(
                "Strength and stability", facts, STABILITY_FIELDS, [*self.warnings, *self._remarks]
            ),
        ]
        if "transition_p_value" not in self.skipped:
            sections.append(
                self._section("Direct against instrumented transitions", {}, TRANSITION_FIELDS, ())
            )
        sections += describe_logged_return(self._estimates)
        if self._shows_rate:
            least = {} if math.isnan(self.sigma_min) else {"Least eigenvalue of Σ̂": number(self.sigma_min)}
            notes = [caution] * ("rate" not in self.skipped)
            sections.append(self._section("Theorem 4.1's ingredients", least, THEOREM_FIELDS, notes))
        return sections


def diagnose_estimates(estimates: Estimates, rate: bool) -> EvaluationDiagnostics:
    found = findings(estimates.problem, estimates, "fit", "evaluate", "diagnostics")
    blank = dict.fromkeys(
        STABILITY_FIELDS + THEOREM_FIELDS + TRANSITION_FIELDS, np.full(len(estimates.names), np.nan)
    )
    defaults: dict[str, object] = {
        **blank,
        "names": np.fromiter(estimates.names, object),
        "allowed_range": (-math.inf, math.inf),
        "features_p_value": math.nan,
        "sigma_min": math.nan,
    }
    return EvaluationDiagnostics(
        _estimates=estimates,
        _shows_rate=bool(rate),
        **diagnostic_fields(EvaluationDiagnostics, found, defaults),
    )
