"""Which column plays which role, and what to do about incomplete rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from ...errors import InputError, listing

# The options that may list several columns.
_LISTS = ("instrument", "state", "next_state", "action", "episode", "cluster")


@dataclass(frozen=True, repr=False)
class Lag:
    """An instrument column, read some steps earlier in the episode. Made by `lag`."""

    _column: Hashable
    _steps: int

    def __repr__(self) -> str:
        return f"lag({self._column!r})" if self._steps == 1 else f"lag({self._column!r}, {self._steps})"


def lag(column: str, steps: int = 1) -> Lag:
    """Name a column's earlier value in the same episode, for use inside `instrument=`.

    Rows with no such earlier row, at the start of an episode or after a gap, form a level of their own.

    Args:
        column: The column to look back at.
        steps: How many steps back.

    Example:
        `instrument=[iv.lag("nudge"), "nudge"]` crosses the previous nudge with the present one.
    """
    _check_name("The column of iv.lag", column)
    if not is_whole(steps, least=1):
        raise InputError(f"iv.lag looks back a whole number of steps, 1 or more, not {steps!r}.")
    return Lag(column, int(steps))


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The options that every kind of fit has. Lists of columns are kept as tuples.

    Attributes:
        outcomes: Set if `reward=` was a list. `reward` is then its first.
    """

    action: Any
    instrument: Any
    reward: Any
    state: str | Sequence[str] | None = None
    next_state: str | Sequence[str] | None = None
    terminal: str | None = None
    episode: str | Sequence[str] | None = None
    time: str | None = None
    cluster: str | Sequence[str | Sequence[str]] | Literal[False] | None = None
    count: str | None = None
    weight: str | None = None
    missing: str = "raise"
    censored: str = "raise"
    cluster_buckets: int | None = None
    absorbs: bool = False
    outcomes: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.reward, list | tuple) and self.reward:
            object.__setattr__(self, "outcomes", tuple(self.reward))
            object.__setattr__(self, "reward", self.reward[0])
        for role in _LISTS:
            if isinstance(getattr(self, role), list):
                object.__setattr__(self, role, tuple(getattr(self, role)))
        if isinstance(self.cluster, tuple):  # Each way is a column, or several that are crossed.
            ways = (names_in(way) if isinstance(way, list | tuple) else (way,) for way in self.cluster)
            object.__setattr__(self, "cluster", tuple(way[0] if len(way) == 1 else way for way in ways))
        self._check_names()
        for role in ("episode", "cluster"):
            names = names_in(getattr(self, role))
            if len(names) == 1 and not isinstance(
                names[0], tuple
            ):  # Its clusters are those of the bare name.
                object.__setattr__(self, role, names[0])
        self._check_choices()
        self._check_combinations()

    @property
    def rewards(self) -> tuple[Any, ...]:
        return self.outcomes or (self.reward,)

    @property
    def lags(self) -> tuple[Lag, ...]:
        return tuple(name for name in names_in(self.instrument) if isinstance(name, Lag))

    @property
    def follows_episodes(self) -> bool:
        """Whether a row's next state, or a lag, comes from another row of its episode."""
        return self.time is not None and (self.next_state is None or bool(self.lags))

    @property
    def instrument_columns(self) -> tuple[Any, ...]:
        """The table's columns that the instrument reads, now or at a lag."""
        return tuple(name._column if isinstance(name, Lag) else name for name in names_in(self.instrument))

    @property
    def cluster_column(self) -> str | Sequence[str] | None:
        """The column that groups dependent rows, or several that are crossed. Of two ways, the first."""
        if self.cluster is False:
            return None
        return self.episode if self.cluster is None else names_in(self.cluster)[0]

    @property
    def second_cluster(self) -> Any:
        """The column or crossed columns of the second way, for two-way clusters."""
        return self.cluster[1] if isinstance(self.cluster, tuple) and len(self.cluster) == 2 else None

    @property
    def variable_columns(self) -> tuple[Any, ...]:
        """The columns of states, instruments and actions, which each kind of fit reads in its own way."""
        states = names_in(self.state) + names_in(self.next_state)
        return tuple(dict.fromkeys((*states, *self.instrument_columns, *names_in(self.action))))

    @property
    def unit_columns(self) -> tuple[Any, ...]:
        """The columns that identify episodes, steps and clusters."""
        clusters = names_in(self.cluster_column) + names_in(self.second_cluster)
        return tuple(dict.fromkeys(names_in(self.episode) + names_in(self.time) + clusters))

    @property
    def columns(self) -> tuple[Any, ...]:
        """All the columns that are read, other than the rewards."""
        others = self.unit_columns + names_in(self.terminal) + names_in(self.count) + names_in(self.weight)
        return tuple(dict.fromkeys(self.variable_columns + others))

    @property
    def all_columns(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self.columns + self.rewards))

    @property
    def required_columns(self) -> tuple[Any, ...]:
        """The columns that every row must fill. A blank next state is censoring, not a missing value."""
        present = (name for name in names_in(self.instrument) if name not in self.lags)
        variables = (*names_in(self.state), *present, *names_in(self.action), *self.unit_columns)
        others = (*self.rewards, *names_in(self.terminal), *names_in(self.count), *names_in(self.weight))
        return tuple(dict.fromkeys(variables + others))

    def _check_names(self) -> None:
        for name in self.rewards:
            _check_name("Each entry of reward=" if self.outcomes else "reward=", name)
        if len(set(self.rewards)) < len(self.rewards):
            raise InputError(f"reward= lists a column twice: {listing(self.rewards)}.")
        if not names_in(self.action) or (self.episode is not None and not names_in(self.episode)):
            role = "episode" if names_in(self.action) else "action"
            raise InputError(f"{role}= names no column. Give a column's name, or a list of names.")
        if len(set(map(str, names_in(self.action)))) < len(names_in(self.action)):
            raise InputError(f"action= lists a column twice: {listing(self.action)}.")
        if self.cluster is not None and not 1 <= len(names_in(self.cluster)) <= 2:
            raise InputError(
                "cluster= takes one column, or two for two-way clusters, and not "
                f"{len(names_in(self.cluster))}. Leave out any whose groups lie within another's. If several "
                "columns identify one cluster together, give them as a tuple: cluster=[('region', 'year')]."
            )
        for role in ("terminal", "time", "count", "weight"):
            if (name := getattr(self, role)) is not None:
                _check_name(f"{role}=", name)
        for role in _LISTS:
            for name in () if role == "cluster" and self.cluster is False else names_in(getattr(self, role)):
                if role == "cluster" and isinstance(name, tuple) and name:
                    for part in name:
                        _check_name("Each crossed column of cluster=", part)
                elif not (role == "instrument" and isinstance(name, Lag)):
                    _check_name(f"Each entry of {role}=", name)

    def _check_choices(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise InputError(f"missing= is 'raise' or 'drop', not {self.missing!r}.")
        if self.censored not in ("raise", "drop", "keep"):
            raise InputError(f"censored= is 'raise', 'drop' or 'keep', not {self.censored!r}.")
        buckets = self.cluster_buckets
        if buckets is not None and not (is_whole(buckets, least=2) and int(buckets) < 2**64):
            raise InputError(
                f"cluster_buckets= is a whole number, 2 or more and below 2**64, not {buckets!r}. A few "
                "hundred are enough."
            )

    def _check_combinations(self) -> None:
        if self.next_state is not None and len(names_in(self.next_state)) != len(names_in(self.state)):
            raise InputError(
                f"state= names {listing(names_in(self.state))} but next_state= names "
                f"{listing(names_in(self.next_state))}. Give one next-state column for each state column."
            )
        if self.time is not None and self.episode is None:
            raise InputError(
                "time= needs episode=, the column that says which rows belong together. For one long "
                "trajectory, name a constant column and pass cluster=False."
            )
        if self.episode is not None and self.time is None and self.next_state is None:
            raise InputError(
                "episode= needs time=, the column that orders an episode's rows, or else next_state=. "
                "The order of the table is never used. If the rows only share a unit, pass cluster= instead."
            )
        if self.lags and self.time is None:
            raise InputError("iv.lag needs episode= and time=, to find the earlier row.")
        if self.cluster_buckets is not None and self.cluster_column is None:
            raise InputError("cluster_buckets= needs cluster= or episode=, the clusters to put in buckets.")
        if self.cluster_buckets is not None and self.second_cluster is not None:
            raise InputError(
                "cluster_buckets= does not apply to two-way clusters. Leave it out, or name one column in "
                "cluster=."
            )


def names_in(option: Any) -> tuple[Any, ...]:
    """Return the columns that an option names: none, one or several."""
    if option is None:
        return ()
    return tuple(option) if isinstance(option, list | tuple) else (option,)


def is_whole(number: Any, *, least: int) -> bool:
    """Tell whether an argument is an integer, not a boolean, of at least the given size."""
    return isinstance(number, Integral) and not isinstance(number, bool) and int(number) >= least


def _check_name(what: str, name: Any) -> None:
    if isinstance(name, Lag):
        raise InputError(f"{name!r} can only be used inside instrument=.")
    if isinstance(name, bool) or not isinstance(name, str | Integral):
        raise InputError(f"{what} must be the name of one column of the table, not a {type(name).__name__}.")
