"""Checks on each row of an evaluation."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import stability
from ..errors import InputError
from ..report.tables import MOST_ROWS, Reported, Section, number
from . import policy_checks
from .allowed_values import allowed_range
from .concerns import concerns, named
from .doubts import MOST_BIAS, WEAK_F, relative_bias
from .estimates import Estimates
from .fit_diagnostics import NO_INSTRUMENT, SIGNIFICANCE, read_only
from .instrument_checks import NotApplicable, run
from .policy_checks import Floats
from .transition_test import transition_test

MOST_AMPLIFICATION = 2.0
THEOREM_FIELDS = ("coverage", "rate")
TRANSITION_FIELDS = ("transition_difference", "transition_std_error", "transition_p_value")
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
    warnings: tuple[str, ...]
    skipped: Mapping[str, str]
    _estimates: Estimates

    def visitation(self, name: Hashable) -> Floats:
        """Return the (S, A) shares of the named row's discounted visits; for a contrast, their difference.

        They are the fitted model's, so some can be negative.
        """
        estimates, row = self._estimates, self._estimates.row(name)
        if "coverage" in self.skipped:
            raise InputError(f"There is no visitation here, as {self.skipped['coverage']}.")
        visits = np.array(
            [policy_checks.term_visits(estimates, term) for term in estimates.quantities.terms[row]]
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
        allowed = "{} to {}".format(*map(number, self.allowed_range))
        facts = {
            "Sound": f"F ≥ {WEAK_F:g}, bias within ±{MOST_BIAS:g}, radius below 1, amplification near 1",
            "The observed rewards allow": self.skipped.get("allowed_range", allowed),
        }
        fields = ("first_stage_f", "relative_bias", "spectral_radius", "amplification")
        caution = (
            "The rate shows how the error scales. It omits constants and logarithms, and is not a bound."
        )
        sections = [
            self._section("Strength and stability", facts, fields, self.warnings),
            self._section(
                "Theorem 4.1's ingredients",
                {"Least eigenvalue of Σ̂": number(self.sigma_min)},
                THEOREM_FIELDS,
                [caution] * ("rate" not in self.skipped),
            ),
        ]
        if "transition_p_value" not in self.skipped:
            sections.append(
                self._section("Direct against instrumented transitions", {}, TRANSITION_FIELDS, ())
            )
        return sections


def _transition_test(estimates: Estimates) -> Sequence[Floats]:
    if estimates.problem.engine.source.transitions != "direct":
        raise NotApplicable('it is for fits with transitions="direct"')
    if not policy_checks.has_future(estimates):
        raise NotApplicable("transitions do not enter into these values")
    return transition_test(estimates)


def _findings(estimates: Estimates, columns: Mapping[str, Floats]) -> list[str]:
    found = []
    remedy = 'merge rare states, or fit with transitions="direct" if only rewards are confounded'
    if (rows := columns["spectral_radius"] >= 1 + 1e-9).any():
        found.append(
            f"The fitted transitions are unstable under {named(estimates, rows)}: errors grow from step to "
            f"step instead of fading. Lower the discount, {remedy}."
        )
    # Shared features add up noisy transitions to single states, to no harm.
    tabular = estimates.problem.engine.source.features is None
    if (rows := tabular & ~rows & (columns["amplification"] >= MOST_AMPLIFICATION)).any():
        found.append(
            f"Under {named(estimates, rows)}, negative transition probabilities can magnify errors in the "
            f"rewards up to {columns['amplification'][rows].max():,.1f} times. Gather more rows, {remedy}."
        )
    # Bonferroni's correction, so that a sweep over many policies is not sure to reject.
    if (rows := columns["transition_p_value"] < SIGNIFICANCE / len(estimates.names)).any():
        found.append(
            f"Direct and instrumented transitions disagree about {named(estimates, rows)}, so transitions "
            'look confounded too. Fit with transitions="instrumented".'
        )
    return found


def diagnose_estimates(estimates: Estimates) -> EvaluationDiagnostics:
    problem, engine = estimates.problem, estimates.problem.engine
    design = run(engine, stability.design, engine.estimator.summary, engine.estimator.features)
    allowed = allowed_range(estimates)

    def strength() -> list[Floats]:
        if not problem.instrumented:
            raise NotApplicable(NO_INSTRUMENT)
        return [np.asarray(estimates.assessment.strength)]

    def bias() -> list[Floats]:
        if not problem.instrumented or engine.source.method == "jackknife":
            raise NotApplicable("the jackknife removes it" if problem.instrumented else NO_INSTRUMENT)
        return [relative_bias(estimates.assessment)]

    checks: dict[tuple[str, ...], Any] = {
        ("first_stage_f",): strength,
        ("relative_bias",): bias,
        ("spectral_radius",): lambda: [policy_checks.spectral_radius(estimates)],
        ("amplification",): lambda: [policy_checks.error_amplification(estimates)],
        THEOREM_FIELDS: lambda: policy_checks.theorem(estimates, design),
        TRANSITION_FIELDS: lambda: _transition_test(estimates),
    }
    columns, skipped = {}, {} if allowed else {"allowed_range": "any number, as these rows are not values"}
    for fields, check in checks.items():
        try:
            results = check()
        except NotApplicable as reason:
            results = [math.nan] * len(fields)
            skipped |= dict.fromkeys(fields, str(reason))
        for field, result in zip(fields, results, strict=True):
            columns[field] = read_only(result + 0 * estimates.value)
    return EvaluationDiagnostics(
        names=read_only(np.fromiter(estimates.names, object)),
        allowed_range=allowed or (-math.inf, math.inf),
        sigma_min=float(design.sigma_min),
        warnings=(*concerns(estimates), *_findings(estimates, columns)),
        skipped=skipped,
        _estimates=estimates,
        **columns,
    )
