"""Beyond the logged states and actions, a per-row fit follows its features wherever they lead."""

import math
from typing import TYPE_CHECKING

from ..errors import listing
from ..problems.estimates import Solved
from .contract import Finding, check

if TYPE_CHECKING:
    from ..problems.departures import Departure

# The share of the start, or of a policy's discounted actions or visits, that must lie outside.
LEAST_SHARE = 0.1

_CONSEQUENCE = (
    "The value there rests on the shape of the features alone, which its standard error takes as known."
)
_CURES = {
    "start": "Start from states like the logged ones, or log such states.",
    "action": "Keep the policy near the logged actions, as iv.as_logged(change) can, or log such actions.",
    "visits": "Use a milder policy, look less far ahead, or log such states.",
}


@check(Solved, "evaluate")
def outside_the_logs(estimates: Solved) -> Finding:
    if (region := estimates.problem.feature_map.region) is None:
        return Finding()
    from ..problems.departures import find_departures  # It needs the formula extra.

    found = [one for one in find_departures(estimates, region) if one.share >= LEAST_SHARE - 1e-9]
    warnings = []
    for kind, cure in _CURES.items():
        if each := [one for one in found if one.kind == kind]:
            worst = max(each, key=lambda one: round(one.share, 6))
            others = dict.fromkeys(one.policy for one in each if one.policy != worst.policy)
            also = f" The same goes for {listing(others)}." if others else ""
            warnings.append(f"{_evidence(worst)}{also} {_CONSEQUENCE} {cure}")
    return Finding(*warnings)


def _evidence(one: "Departure") -> str:
    value = f"{one.value:.4g}" if isinstance(one.value, float) else repr(one.value)
    example = f"{one.column}={value}"
    logged = f"{one.low:.4g} to {one.high:.4g}" if one.low < one.high else f"{one.low:.4g} only"
    if one.kind == "visits":
        spread = f" and a standard deviation of {one.spread:.3g}" if one.spread else ""
        return (
            f"Policy {one.policy!r} drives the state outside the logs, for roughly {one.share:.0%} of its "
            f"later steps. The fit gives {one.column} a mean of {value}{spread} there, and the logs cover "
            f"{logged}."
        )
    where = f" in rows like {one.like}" if one.like else ""
    cover = f"was never logged{where}" if math.isnan(one.low) else f"is far from the logged {logged}{where}"
    cover = f"is in a gap, since no row lies from {logged}" if one.in_gap else cover
    if one.kind == "start":
        return f"The start lies outside the logs in {one.share:.0%} of its states: {example} {cover}."
    return (
        f"Policy {one.policy!r} acts outside the logs in {one.share:.0%} of its choices: {example} {cover}."
    )
