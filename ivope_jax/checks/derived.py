"""Subgroups, their differences, lifts and folds are doubted for what they are made of."""

import re
from collections.abc import Iterator

import numpy as np

from ..problems.derived.comparisons import Lift
from ..problems.derived.derived import Derived
from ..problems.derived.folds import CrossFitted
from ..problems.derived.subgroups import BySubgroup
from ..problems.estimates import Estimates
from .contract import CHECKS, Finding, Occasion, check, findings

ROBUST_SET = re.compile(r"(?<=\.) (?:(?!\. ).)*robust_set\(\)[^.]*\.")


@check(Derived, "evaluate")
def doubted_parts(estimates: Derived) -> Finding:
    found = list(_inherited(estimates, "evaluate"))
    if isinstance(estimates, BySubgroup):
        found += [
            f"{x} The result is NaN there."
            for label, x in estimates.refusals.items()
            if label in estimates.labels
        ]
    if isinstance(estimates, CrossFitted) and (missing := np.flatnonzero(np.isnan(estimates.value))).size:
        found.append(estimates.explain(int(missing[0])))
    if isinstance(estimates, Lift) and (zero := estimates.lacks_baseline).any():
        found.append(
            f"The baseline of {estimates.named(zero)} is zero, so there is no lift. Take the difference."
        )
    if isinstance(estimates, Lift) and (negative := estimates.baseline < 0).any():
        found.append(
            f"The baseline of {estimates.named(negative)} is negative, so a lift below zero means a higher "
            "value. The difference is easier to read."
        )
    return Finding(*found)


@check(Derived, "diagnostics")
def diagnosed_parts(estimates: Derived) -> Finding:
    warnings = _inherited(estimates, "diagnostics")
    if not isinstance(estimates, BySubgroup):
        fields = [x for one in CHECKS.values() if issubclass(one.subject, Estimates) for x in one.fields]
        return Finding(*warnings, skipped=dict.fromkeys(fields, "these rows combine others"))
    each = {part: findings(part.problem, part, "evaluate", "diagnostics") for part in estimates.parts}
    first = each[estimates.doubted[0][1]]

    def joined(name: str) -> object:
        if not isinstance(first.statistics[name], np.ndarray):
            return min(x.statistics[name] for x in each.values() if name in x.statistics)
        return estimates.joined(lambda part: each[part].statistics.get(name, np.nan * part.value))

    statistics = {name: joined(name) for name in first.statistics}
    return Finding(*warnings, skipped=first.skipped, remarks=first.remarks, **statistics)


def _inherited(estimates: Derived, occasion: Occasion) -> Iterator[str]:
    """What all the parts say needs no opening, and what differs only in its numbers is said once."""
    each = [(opening, findings(x.problem, x, occasion).warnings) for opening, x in estimates.doubted]
    if not any(map(estimates.source, range(len(estimates.names)))):  # Such rows have no robust sets.
        each = [(opening, tuple(ROBUST_SET.sub("", x) for x in warnings)) for opening, warnings in each]
    said = set[tuple[str, str]]()
    for opening, warnings in each:
        for warning in warnings:
            key = opening, re.sub(r"[\d.,e-]*\d", "", warning) if opening else warning
            if key not in said:
                yield warning if all(warning in others for _, others in each) else opening + warning
            said.add(key)
