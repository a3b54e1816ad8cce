"""The model's value for the logging policy, beside the return that the logged episodes really had."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data.policies.logged import as_logged
from ..data.policies.start import FIRST_STATES
from ..data.rows.history import History
from ..data.rows.two_way import clusters_among, variances
from ..errors import InputError
from ..problems.estimates import Estimates
from ..problems.model_estimates import ModelEstimates
from ..report.tables import Section, number

LONGEST_HORIZON = 100
# The comparison stops before the step that fewer than this share of continuing episodes were followed to.
LEAST_FOLLOWED = 0.5


@dataclass(frozen=True)
class Returns:
    """The mean discounted reward of an episode: each step's mean, times the Kaplan-Meier share still going.

    If no episode is lost, it is their plain average.
    """

    mean: float
    std_error: float
    horizon: int

    @staticmethod
    def of(history: History, discount: float) -> "Returns | None":
        if history.unit is None or len(steps := list(_followed_rows(history))) < 2:
            return None
        # Backwards: `value` is the mean return from a step on, and `influence` each unit's part in its error.
        value, influence = 0.0, np.zeros(history.unit.max() + 1)
        for rows in reversed(steps):
            share, goes_on = history.mass[rows] / history.mass[rows].sum(), ~history.terminal[rows]
            outcome = history.reward[rows] + discount * value * goes_on
            value = float(share @ outcome)
            influence *= discount * (share @ goes_on)
            influence += np.bincount(history.unit[rows], share * (outcome - value), len(influence))
        first = steps[0][history.mass[steps[0]] > 0]
        units = clusters_among(history.unit[first], history.ways)
        variance = variances(influence[None], history.ways)[0] * units / max(units - 1, 1)
        return Returns(value, float(np.sqrt(variance)), len(steps))


def _followed_rows(history: History) -> Iterator[NDArray[np.intp]]:
    """Yield the rows of each step, for the episodes that were seen at every step until then."""
    if (links := history.links) is None:
        return
    rows, followed = np.flatnonzero(links.first), 1.0
    for _ in range(LONGEST_HORIZON):
        seen = (rows >= 0) & ~np.isnan(history.reward[rows] + history.count[rows])
        followed *= seen.sum() / max(len(rows), 1)
        if followed < LEAST_FOLLOWED or not history.mass[rows[seen]].any():
            return
        yield (rows := rows[seen])
        rows = links.following[rows[~history.terminal[rows]]]


def describe_logged_return(estimates: Estimates) -> list[Section]:
    """Return the comparison at the estimates' discount, or nothing if few episodes can be followed."""
    problem, discount = estimates.problem.gross, estimates.quantities.discount
    if not isinstance(estimates, ModelEstimates):  # Its own value for the logging policy is this return.
        return []
    if not (discount and problem.history and (observed := Returns.of(problem.history, discount))):
        return []
    try:
        _, logging = problem.values({0: as_logged()}, discount, FIRST_STATES, observed.horizon)
    except InputError:  # A formula fit may lack the actions of next rows.
        return []
    model = ModelEstimates(problem, (0,), logging)
    sides = {
        "model": (model.value.item(), model.std_error.item()),
        "observed": (observed.mean, observed.std_error),
    }
    title = f"The logging policy over the logs' first {observed.horizon:,} steps"
    return [
        Section(
            title + ", before costs" * (estimates.problem.cost is not None),
            header=["return", "value", "std. error"],
            rows=[
                [name, number(value, error), number(error, error)] for name, (value, error) in sides.items()
            ],
            notes=[_verdict(*sides.values())],
        )
    ]


def _verdict(model: tuple[float, float], observed: tuple[float, float]) -> str:
    """Judge two values by their standard errors, whose sum bounds the gap's however they correlate."""
    gap, noise = abs(model[0] - observed[0]), model[1] + observed[1]
    if np.isnan(gap + noise):
        return "The model gives the logging policy no value to compare."
    if gap <= 2 * noise + 1e-9 * abs(observed[0]):
        return "The two agree within their errors. That does not show that the instrument is valid."
    return (
        "The gap is wider than their errors allow. The state leaves something out, or the logging policy or "
        "the rewards changed with time."
    )
