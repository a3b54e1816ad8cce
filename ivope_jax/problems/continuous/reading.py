"""From the arguments of `fit_continuous` to checked rows, by the route that formula fits take."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...data.cells.randomized import Randomized
from ...data.formulas.array_columns import ArrayStyle, Components, split_arrays
from ...data.formulas.frames import Frames
from ...data.formulas.reading import read_formula_logs
from ...data.formulas.sources import open_logs
from ...data.formulas.specification import Specification
from ...data.formulas.terms import bare_terms
from ...data.rows.roles import Lag, Roles, names_in
from ...data.tables.tables import Table, require_columns
from ...errors import InputError, listing


@dataclass(frozen=True, eq=False, kw_only=True)
class Columns(Specification):
    """A specification whose terms are all bare columns. They say what is read, and are not the features."""

    components: Components

    @property
    def curved(self) -> bool:
        return True

    @property
    def excluded(self) -> tuple[str, ...]:
        """The instrument's variables other than the state's."""
        return tuple(name for name in self.instrument.variables if name not in self.state)


def open_continuous_logs(data: Any, **options: Any) -> tuple[Columns, Table]:
    """Check the roles, and load their columns with any arrays split."""
    instrument = options.pop("instrument")
    randomized = instrument if isinstance(instrument, Randomized) else None
    options["next_state"] = _in_state_order(options["next_state"], names_in(options["state"]))
    for role in ("state", "next_state"):
        if hasattr(options[role], "tolist") and getattr(options[role], "ndim", 0) == 1:
            options[role] = _names(role, options[role].tolist())
    pair = (*names_in(options["state"]), *names_in(options["action"]))
    unconfounded = instrument is None or sorted(map(repr, names_in(instrument))) == sorted(map(repr, pair))
    instrument = pair if unconfounded else instrument
    whole = Roles(instrument=randomized.columns if randomized else instrument, **options)
    names, load = open_logs(data)
    require_columns(wanted := whole.all_columns, names)
    table, components = split_arrays(load(wanted), wanted, whole.variable_columns)
    if lagged := [lag for lag in whole.lags if lag._column in components]:
        raise InputError(f"{lagged[0]!r} reads an array. Give the components to lag columns of their own.")

    def split(role: str) -> Any:
        parts = (components.get(name, (name,)) for name in names_in(getattr(whole, role)))
        return None if getattr(whole, role) is None else sum(parts, ())

    roles = replace(whole, **{role: split(role) for role in ("state", "next_state", "action", "instrument")})
    _check(roles, instrumented=not (randomized or unconfounded))
    state, trusted = names_in(roles.state), names_in(roles.state if randomized else roles.instrument)
    specification = Columns(
        features=bare_terms("features", (*state, *names_in(roles.action))),
        instrument=bare_terms("instrument", trusted),
        next_columns=None if roles.next_state is None else dict(zip(state, roles.next_state, strict=True)),
        roles=roles,
        randomized=randomized,
        components=components,
        unconfounded=unconfounded,
    )
    require_columns(specification.columns, table.names)
    return specification, table


def read_continuous_logs(table: Table, specification: Columns) -> Frames:
    frames, components = read_formula_logs(table, specification), specification.components
    return replace(frames, style=ArrayStyle(None, frames.style.types, components)) if components else frames


def _names(role: str, listed: list[Any]) -> list[Any]:
    if not all(isinstance(name, str | int) for name in listed):
        raise InputError(f"{role}= names columns of the table. Put the array in the table, under a name.")
    return listed


def _in_state_order(next_state: Any, state: Iterable[Hashable]) -> Any:
    """A mapping is read as in `fit_formula`: columns that it does not list stay as they are."""
    if not isinstance(next_state, Mapping):
        return next_state
    if strangers := [name for name in next_state if name not in state]:
        raise InputError(f"next_state= gives a next value for {listing(strangers)}, which state= lacks.")
    return [next_state.get(name, name) for name in state]


def _check(roles: Roles, instrumented: bool) -> None:
    state, actions, instrument = map(names_in, (roles.state, roles.action, roles.instrument))
    if len(set(state)) < len(state):
        raise InputError(f"state= lists a column twice: {listing(state, 20)}.")
    if both := [name for name in (*actions, *roles.rewards) if name in state]:
        raise InputError(
            f"state= contains {listing(both)}, which comes after the state. To put the last action or reward "
            "in the state, give that a column of its own."
        )
    if not instrumented:
        return
    later = [name for name in names_in(roles.next_state) if name not in state]
    if confounded := [name for name in (*actions, *roles.rewards, *later) if name in instrument]:
        raise InputError(
            f"instrument= contains {listing(confounded)}, which would bring the confounding back. List only "
            "what moves the action from outside, and the state. If nothing is confounded, pass "
            "instrument=None."
        )
    if all(name in state and not isinstance(name, Lag) for name in instrument):
        raise InputError(
            "instrument= needs a column that moves the action and is not part of the state, such as a nudge."
        )
