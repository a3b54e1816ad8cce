"""The model's value for the logging policy, beside the return that the logged episodes really had."""

from dataclasses import dataclass

import numpy as np

from ..data.policies.logged import as_logged
from ..data.policies.start import FIRST_STATES
from ..data.rows.history import History
from ..data.tables.columns import Floats
from ..errors import InputError
from ..problems.estimates import Estimates
from ..report.tables import Section, number

LONGEST_HORIZON = 100


@dataclass(frozen=True)
class Returns:
    """The discounted reward of each episode, over the steps for which all were followed or had ended."""

    totals: Floats
    count: Floats
    unit: Floats
    horizon: int

    @staticmethod
    def of(history: History, discount: float) -> "Returns | None":
        links = history.links
        if links is None or history.unit is None:
            return None
        rows = first = np.flatnonzero(links.first)
        totals, episodes, horizon = np.zeros(len(rows)), np.arange(len(rows)), 0
        while len(rows) and horizon < LONGEST_HORIZON:
            if (rows < 0).any() or np.isnan(history.reward[rows]).any():
                break
            totals[episodes] += discount**horizon * history.reward[rows]
            going, horizon = ~history.terminal[rows], horizon + 1
            rows, episodes = links.following[rows[going]], episodes[going]
        return Returns(totals, history.count[first], history.unit[first], horizon) if horizon > 1 else None

    @property
    def mean(self) -> float:
        return float(np.average(self.totals, weights=self.count))

    @property
    def std_error(self) -> float:
        units, unit = np.unique(self.unit, return_inverse=True)
        sums = np.bincount(unit, self.count * (self.totals - self.mean)) / self.count.sum()
        return float(np.sqrt((sums**2).sum() * len(units) / max(len(units) - 1, 1)))


def describe_logged_return(estimates: Estimates) -> list[Section]:
    """Return the comparison at the estimates' discount, or nothing if the logs have no whole episodes."""
    problem, discount = estimates.problem.gross, estimates.quantities.discount
    if not (discount and problem.history and (observed := Returns.of(problem.history, discount))):
        return []
    try:
        model = Estimates(
            problem, *problem.values({0: as_logged()}, discount, FIRST_STATES, observed.horizon)
        )
    except InputError:  # A formula fit may lack the actions of next rows.
        return []
    sides = {"model": (model.value[0], model.std_error[0]), "observed": (observed.mean, observed.std_error)}
    title = f"The logging policy over the logs' first {observed.horizon:,} steps"
    return [
        Section(
            title + ", before costs" * (estimates.problem.cost is not None),
            header=["return", "value", "std. error"],
            rows=[
                [name, number(value, error), number(error, error)] for name, (value, error) in sides.items()
            ],
            notes=[
                "A wide gap means that the state leaves something out, or that the logging policy or the "
                "rewards changed with time. A narrow one does not show that the instrument is valid."
            ],
        )
    ]
