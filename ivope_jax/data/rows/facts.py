"""What was seen in the rows and cannot be seen in the cells. Checks judge it later."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError, listing
from .roles import Roles, names_in
from .tails import Tails
from .weights import RowCount


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Facts about the logs, or about a chunk of them. The last six wait for `settled`.

    Attributes:
        reward_range: The least and the greatest reward.
        tails: The most extreme rewards. None if the logs came already grouped.
        incomplete: Rows left out for missing values.
        instrument_fixed: Whether episodes have several steps and none sees the instrument change, the state
            apart. None where the logs cannot tell.
        past_untested: Whether episodes came in parts, and the instrument trusts a state that moves on.
        time_unused: Whether they came in parts, so that `time=` could not order them.
        cut_off: Whether the logs stop at a fixed step or date.
        warnings: What looked wrong in single columns or rows, in words.
        lost_next_states: Rows that are censored though the logs go on.
        uneven_loss: The p-value for those and the incomplete rows being unrelated to the instrument.
        heaviest: The greatest weights, in falling order.
        weightless: Rows left out for a weight of zero.
        incomplete_weight: The total weight of the `incomplete` rows. Without weights, a row weighs one.
        lost_weight: Likewise for `lost_next_states`, and `dropped_weight` for `dropped`.
        dropped: Censored rows that were left out.
        in_episodes: Whether a column names episodes.
        can_end: Whether a column marks endings.
        endings_cut_off: Whether some episodes end, while others were cut off and dropped.
        cluster_buckets: The option of that name.
    """

    reward_range: tuple[float, float] = (np.inf, -np.inf)
    tails: Tails | None = None
    incomplete: int = 0
    instrument_fixed: bool | None = None
    past_untested: bool = False
    time_unused: bool = False
    cut_off: bool = False
    warnings: tuple[str, ...] = ()
    lost_next_states: int = 0
    uneven_loss: float = 1.0
    heaviest: tuple[float, ...] = ()
    weightless: int = 0
    incomplete_weight: float = 0.0
    lost_weight: float = 0.0
    dropped: int = 0
    dropped_weight: float = 0.0
    in_episodes: bool = False
    can_end: bool = False
    endings_cut_off: bool = False
    cluster_buckets: int | None = None

    @property
    def left_out(self) -> dict[str, int]:
        """Rows left out, by a reason that completes "12 rows left out: ..."."""
        reasons = {"missing values": self.incomplete, "censored, with no next state": self.dropped}
        reasons["of weight zero"] = self.weightless
        return {reason: rows for reason, rows in reasons.items() if rows}

    def times(self, factor: float) -> "Facts":
        """Multiply every weight by a factor."""
        totals = {
            name: factor * vars(self)[name] for name in ("incomplete_weight", "lost_weight", "dropped_weight")
        }
        heaviest = tuple(factor * weight for weight in self.heaviest if factor * weight)
        return replace(self, tails=self.tails and self.tails.times(factor), heaviest=heaviest, **totals)

    def with_warnings(self, more: Iterable[str]) -> "Facts":
        """Add warnings, saying each thing once."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *more))))

    def require_rows(self, any_rows: bool) -> None:
        if not any_rows and self.weightless:
            raise InputError(
                f"No row has any weight: weight= is zero in all {self.weightless:,} rows"
                f"{' that have their values' * bool(self.incomplete)}. Check that column."
            )
        if not any_rows:
            lacking = f": all {self.incomplete:,} lack a value" if self.incomplete else ""
            raise InputError(f"The table is empty. It has no rows to fit{lacking}.")

    def settled(
        self, roles: Roles, *, kept: int, dropped: RowCount, any_ending: bool, clusters: int | None
    ) -> "Facts":
        """Note what is left of all the logs once censored rows are dropped, and refuse too little."""
        if not kept:
            problem = (
                "Every row is censored, so censored='drop' leaves none. Check terminal=, next_state= and "
                "time=. To evaluate single steps at discount=0, leave out next_state=, episode= and time=."
            )
            raise InputError(" ".join([problem, *self.warnings]))
        if clusters == 1:
            ways = names_in(roles.cluster_column) + names_in(roles.second_cluster)
            raise InputError(
                f"Grouping by {listing(ways)} puts all rows in "
                "one cluster, which gives no standard error. Name a finer cluster=, or pass cluster=False if "
                "the rows can count as independent."
            )
        return replace(
            self,
            dropped=dropped.rows,
            dropped_weight=dropped.weight,
            in_episodes=self.in_episodes or roles.episode is not None,
            can_end=roles.terminal is not None,
            endings_cut_off=bool(dropped.rows and self.cut_off and any_ending),
            cluster_buckets=roles.cluster_buckets,
        )
