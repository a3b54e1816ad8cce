"""A value that rests on how soon episodes end, in logs that show only a few endings."""

import math

import numpy as np

from ..problems.estimates import Estimates
from .contract import Finding, check

FEW_ENDINGS = 10
# In standard errors: the noise that the count of endings must add, and what a first ending must change.
LEAST_NOISE = 0.5
LEAST_CHANGE = 2.0
# Logs that are this many times longer than the value looks ahead, with no ending, are taken to have none.
ENOUGH_WITHOUT_ENDING = 100


@check(Estimates, "evaluate")
def rare_endings(estimates: Estimates) -> Finding:
    problem, quantities = estimates.problem, estimates.quantities
    if not (problem.facts.can_end and quantities.looks_ahead):
        return Finding()
    if (endings := (ended := problem.logs.endings).effective) >= FEW_ENDINGS:
        return Finding()
    discount = quantities.discount
    # With weights, n counts rows that weigh what an ending does.
    size = problem.effective_rows * (endings / ended.weight if endings else 1)
    # One more ending raises each step's chance of one by 1 / n, and forfeits about the value itself.
    fading = max(1 - discount + discount * endings / size, 1 / size)
    steps = min(discount / fading, ((quantities.horizon or math.inf) - 1) / 2)
    if not endings and size >= ENOUGH_WITHOUT_ENDING * steps:
        return Finding()
    change = np.abs(estimates.value) * steps / size
    bound = LEAST_NOISE / math.sqrt(endings) if endings else LEAST_CHANGE
    if not (rows := (change > bound * estimates.std_error) & estimates.identified).any():
        return Finding()
    seen = f"only {ended.rows:,} ending{'s' * (ended.rows > 1)}" if endings else "no ending"
    seen += f", worth {endings:.0f} of equal weight" * (round(endings) < ended.rows)
    nearer = " or a shorter horizon" if quantities.horizon else " or a horizon" * problem.method.takes_horizon
    return Finding(
        f"The logs show {seen}, too few for a reliable interval: {estimates.named(rows)} would change much "
        f"with one more. Gather more rows, or look less far ahead with a lower discount{nearer}."
        + " If episodes cannot end, leave out the terminal column."
        * (not endings)
    )
