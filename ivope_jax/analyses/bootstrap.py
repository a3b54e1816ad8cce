"""The bootstrap of an evaluation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks.contract import standing_warnings
from ..core.uncertainty.resampling import require_one_way
from ..data.arguments import checked_count, checked_level, checked_seed
from ..errors import InputError
from ..problems.cures import coarsen
from ..problems.estimates import Estimates
from ..report import plots
from ..report.tables import Section
from .descriptions import axis_label
from .results import Analysis, written

MOST_DRAWS = 2**27


class Bootstrap(Analysis):
    """The estimates of an evaluation on resampled logs. It comes from `Evaluation.bootstrap`.

    Standard errors and intervals use the replicates that did not fail.
    """

    __slots__ = ("_draws",)

    def __init__(self, estimates: Estimates, draws: NDArray[np.float64]) -> None:
        super().__init__(estimates)
        self._draws = draws

    @property
    def value(self) -> NDArray[np.float64]:
        """The estimates on the logs themselves."""
        return self._estimates.value.copy()

    @property
    def draws(self) -> NDArray[np.float64]:
        """The estimates in each replicate, of shape (replicates, P). Those that failed are NaN."""
        return self._draws.copy()

    @property
    def failed(self) -> NDArray[np.int64]:
        """For each row, the number of replicates in which it had no answer."""
        return np.isnan(self._draws).sum(axis=0)

    @property
    def std_error(self) -> NDArray[np.float64]:
        """The standard deviation of each row's draws."""
        return self._over_draws(lambda draws: np.nanstd(draws, axis=0, ddof=1))

    def conf_int(self, level: float = 0.95) -> NDArray[np.float64]:
        """Return each row's percentile interval (low, high), widened for few clusters and rare events."""
        from scipy.special import ndtri

        tail, estimates, value = (1 - checked_level(level)) / 2, self._estimates, self.value[:, None]
        ends = np.column_stack([self._over_draws(np.nanquantile, q=q, axis=0) for q in (tail, 1 - tail)])
        if clusters := estimates.num_clusters:
            wider = np.sqrt(clusters / (clusters - 1)) * estimates.quantile(level) / -ndtri(tail)
            ends = value + wider * (ends - value)
        # No replicate can hold an event that the logs lack.
        reach = -np.log(tail) * estimates.one_event * [-1, 1]
        return np.where(reach * (value + reach - ends) > 0, value + reach, ends)

    def plot(self, ax: Any = None) -> Any:
        """Draw the distribution of each row's draws, and return the matplotlib axes."""
        return plots.draws(
            self._estimates.names, self._draws, self.value, label=axis_label(self._estimates), ax=ax
        )

    def _over_draws(self, reduce: Callable[..., Any], **options: Any) -> NDArray[np.float64]:
        enough = len(self._draws) - self.failed >= 2
        return np.where(enough, reduce(np.where(enough, self._draws, 0), **options), np.nan)

    def _warnings(self) -> list[str]:
        found = []
        clusters = self._estimates.num_clusters
        failed = np.where(np.isnan(self.value), 0, self.failed)
        if failed.any():
            cause = "a few clusters hold all the rows that identify it" if clusters else "it barely has one"
            found.append(
                f"{self._estimates.named(failed > 0)}: no value in up to {failed.max():,} of "
                f"{len(self._draws):,} bootstrap replicates, which failed because {cause}. The standard "
                "errors and intervals use the other replicates, and may be too narrow. Log more rows, or "
                f"{coarsen(self._estimates.problem)}."
            )
        return found

    def _sections(self) -> Sequence[Section]:
        estimates, error = self._estimates, self.std_error
        clusters, refits = estimates.num_clusters, estimates.refitted
        facts = {
            "Replicates": f"{len(self._draws):,}",
            "Resampled": f"{clusters:,} whole clusters" if clusters else "independent rows",
            "Each replicate": "refits both stages" if refits else "perturbs the influence values",
        }
        header = [estimates.quantities.kind, "value", "std. error", "95% low", "high", "failed"]
        columns = [written(column, error) for column in (self.value, error, *self.conf_int().T)]
        rows = self._table(*columns, [f"{count:,}" for count in self.failed])
        return [Section("Bootstrap", facts, header, rows, [*standing_warnings(estimates), *self._warnings()])]


def bootstrap(estimates: Estimates, replicates: Any, seed: Any) -> Bootstrap:
    require_one_way(estimates.problem.engine.source.summary, "The bootstrap")
    replicates = checked_count("replicates", replicates, low=2)
    seed = checked_count("seed", checked_seed(seed), low=0, high=2**63 - 1)
    if replicates * len(estimates.names) > MOST_DRAWS:
        raise InputError(
            f"{replicates:,} replicates of {len(estimates.names):,} rows would be more than {MOST_DRAWS:,} "
            "draws. Ask for fewer replicates, or evaluate fewer policies at a time."
        )
    if estimates.degrees_of_freedom == 0:
        raise InputError("One cluster cannot be resampled. Fit with a finer cluster=, or cluster=False.")
    return Bootstrap(estimates, estimates.draws(replicates, seed))._warned()
