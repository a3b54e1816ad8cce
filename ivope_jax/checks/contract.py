"""What a check is, and the one list that warnings, summaries and diagnostics all draw on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..problems.estimates import Estimates
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem

# When a check runs: as the logs are fitted, with every evaluation, or only when diagnostics are asked for.
Occasion = Literal["fit", "evaluate", "diagnostics"]

# The level of the tests that diagnostics run.
SIGNIFICANCE = 0.05
# That of the tests which every fit or evaluation runs, of which there are several.
AUTOMATIC_LEVEL = 0.005


@dataclass(frozen=True, init=False)
class Finding:
    """What a check found. With no warnings, it found nothing wrong.

    Attributes:
        warnings: Each gives the cause and the cure, in plain words.
        statistics: The numbers behind them, by the field of the diagnostics that shows each.
        skipped: For fields that could not be filled, the reason, to follow "does not apply, as".
        remarks: Help in reading the statistics, which is no reason for doubt.
    """

    warnings: tuple[str, ...]
    statistics: Mapping[str, Any]
    skipped: Mapping[str, str]
    remarks: tuple[str, ...]

    def __init__(
        self,
        *warnings: str,
        skipped: Mapping[str, str] | None = None,
        remarks: Iterable[str] = (),
        **statistics: Any,
    ) -> None:
        vars(self).update(
            warnings=warnings, statistics=statistics, skipped=skipped or {}, remarks=tuple(remarks)
        )


@dataclass(frozen=True)
class Skipped:
    """A check could not be made. The reason follows "does not apply, as"."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Check:
    """A rule that is applied to a `Problem`, or to the `Estimates` from one. Calling it gives its finding.

    Attributes:
        fields: Those of the diagnostics under which a reason for skipping it is reported.
        needs_instrument: Whether to skip it for the naive fit.
    """

    name: str
    rule: Callable[[Any], Finding | Skipped]
    subject: type
    occasion: Occasion
    fields: tuple[str, ...]
    needs_instrument: bool

    def __call__(self, subject: Any) -> Finding:
        if self.name not in subject.findings:
            naive = self.needs_instrument and not subject.instrumented
            found = Skipped("this fit has no instrument") if naive else self.rule(subject)
            if isinstance(found, Skipped):
                found = Finding(skipped=dict.fromkeys(self.fields or [self.name], found.reason))
            subject.findings[self.name] = found
        return subject.findings[self.name]


CHECKS: dict[str, Check] = {}


def check(
    subject: type, occasion: Occasion, *fields: str, needs_instrument: bool = False
) -> Callable[[Callable[[Any], Finding | Skipped]], Check]:
    """Register a function as a check, under its own name."""

    def register(rule: Callable[[Any], Finding | Skipped]) -> Check:
        name = rule.__name__
        if occasion not in get_args(Occasion) or not (
            subject is Problem or (issubclass(subject, Estimates) and occasion != "fit")
        ):
            raise ValueError("A check judges a Problem, or else Estimates on an occasion after the fit.")
        if name in CHECKS and CHECKS[name].rule.__module__ != rule.__module__:
            raise ValueError(f"There is already a check named {name!r}.")
        CHECKS[name] = Check(
            name=name,
            rule=rule,
            subject=subject,
            occasion=occasion,
            fields=fields,
            needs_instrument=needs_instrument,
        )
        return CHECKS[name]

    return register


def findings(problem: Problem, estimates: Estimates | None, *occasions: Occasion) -> Finding:
    """Run the checks that belong to some occasions, and join what they find.

    The diagnostics of a fit and those of its estimates are asked for apart, so only one kind is run, and only
    that kind's statistics are returned. Estimates also get the warnings that their fit has given.
    """
    each, own = [], []
    for one in CHECKS.values():
        if one.occasion not in occasions:
            continue
        if isinstance(estimates or problem, one.subject):
            own.append(one(estimates or problem.gross))
            each.append(own[-1])
        # What is checked of a fit on each evaluation is its model, which observed returns do without.
        elif one.subject is Problem and one.occasion in (
            "fit",
            *["evaluate"] * isinstance(estimates, ModelEstimates),
        ):
            each.append(one(problem.gross))
    return Finding(
        *dict.fromkeys(warning for found in each for warning in found.warnings),
        skipped={name: reason for found in own for name, reason in found.skipped.items()},
        remarks=(remark for found in own for remark in found.remarks),
        **{name: value for found in own for name, value in found.statistics.items()},
    )


def standing_warnings(estimates: Estimates) -> tuple[str, ...]:
    """Return the warnings that every report on some estimates repeats."""
    return findings(estimates.problem, estimates, "fit", "evaluate").warnings
