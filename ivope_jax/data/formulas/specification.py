"""What the user asked for: two formulas, and the roles of the other columns."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from ...errors import InputError, listing
from ..cells.randomized import Randomized
from ..rows.roles import Lag, Roles, names_in
from ..tables.tables import require_columns
from .terms import Terms, parse, state_formula


@dataclass(frozen=True, eq=False, kw_only=True)
class Specification:
    """Checked arguments of `fit_formula`.

    Attributes:
        next_columns: Where each state variable that changes has its next value. None without `next_state`.
        randomized: If that is the instrument, `instrument` holds the state's terms that it is crossed with.
        absorbed: For each fixed effect that is projected out, the columns that it crosses.
        unconfounded: Whether the features are their own instrument.
    """

    features: Terms
    instrument: Terms
    next_columns: Mapping[str, Any] | None
    roles: Roles
    randomized: Randomized | None
    absorbed: tuple[tuple[str, ...], ...] = ()
    unconfounded: bool = False

    @staticmethod
    def of(
        columns: tuple[Hashable, ...],
        scope: Mapping[str, Any],
        *,
        features: Any,
        instrument: Any,
        next_state: Any,
        absorb: Any = None,
        **options: Any,
    ) -> "Specification":
        if next_state is not None and not isinstance(next_state, Mapping):
            raise InputError(
                "next_state= maps each state column that changes to the column of its next value, as in "
                f"{{'stock': 'next_stock'}}; got {next_state!r}."
            )
        moves = None if next_state is None else dict(next_state)
        terms, randomized = parse("features", features, columns, scope), None
        actions = names_in(options["action"])
        if isinstance(instrument, Randomized):
            instrument, randomized = state_formula(terms, actions), instrument
        basis = parse("instrument", features if instrument is None else instrument, columns, scope)
        if absorbed := _read_absorbed(absorb, columns, actions):
            terms, basis = terms.absorbing(name for effect in absorbed for name in effect), basis.absorbing()
        state = tuple(name for name in terms.variables if name not in actions)
        roles = Roles(
            instrument=randomized.columns
            if randomized
            else (*basis.columns, *(Lag(*lag) for lag in basis.lags.values())),
            state=state,
            next_state=None if moves is None else tuple(moves.get(name, name) for name in state),
            absorbs=bool(absorbed),
            **options,
        )
        specification = Specification(
            features=terms,
            instrument=basis,
            next_columns=moves,
            roles=roles,
            randomized=randomized,
            absorbed=absorbed,
            unconfounded=instrument is None,
        )
        require_columns(specification.columns, columns)
        specification._check()
        return specification

    @property
    def actions(self) -> tuple[str, ...]:
        """The columns that make up the action."""
        return names_in(self.roles.action)

    @property
    def state(self) -> tuple[str, ...]:
        return names_in(self.roles.state)

    @property
    def held(self) -> tuple[str, ...]:
        """The state variables that `next_state` leaves as they are."""
        return (
            ()
            if self.next_columns is None
            else tuple(name for name in self.state if name not in self.next_columns)
        )

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the formulas read in the row itself."""
        return tuple(dict.fromkeys(self.features.columns + self.instrument.columns))

    @property
    def columns(self) -> tuple[Any, ...]:
        """All the columns that are read."""
        return self.roles.all_columns

    @property
    def curved(self) -> bool:
        """Whether the features may bend in the action, which then needs powers of a continuous nudge."""
        return any(piece.use != "bare" for piece in self.features.pieces if piece.reads(self.actions))

    def uses(self, variable: str) -> set[str]:
        return self.features.uses(variable) | self.instrument.uses(variable)

    def _check(self) -> None:
        for action in self.actions:
            if action not in self.features.variables:
                raise InputError(
                    f"features= does not use the action {action!r}, so no policy would matter. Add it."
                )
            if action in self.instrument.variables and not self.unconfounded:
                raise InputError(
                    f"instrument= contains the action {action!r}, which would bring the confounding back. "
                    "List only what moves the action from outside, and the state. If nothing is confounded, "
                    "pass instrument=None."
                )
        # A further outcome may be the action itself, as the number of messages sent is.
        counted = set(self.roles.outcomes[1:]) & set(self.actions)
        if both := [name for name in self.roles.rewards if name in self.variables and name not in counted]:
            raise InputError(
                f"The reward {both[0]!r} cannot appear in a formula or in absorb=. To put the last reward in "
                "the state, give that a column of its own."
            )
        if strangers := [name for name in self.next_columns or () if name not in self.state]:
            raise InputError(
                f"next_state= gives a next value for {listing(strangers)}, but its keys must be among the "
                f"state's columns, those of features= other than the action: {listing(self.state) or 'none'}."
            )


def _read_absorbed(absorb: Any, columns: tuple[Hashable, ...], actions: tuple[str, ...]) -> Any:
    listed = list(absorb) if isinstance(absorb, Set) or getattr(absorb, "ndim", 0) == 1 else absorb
    effects = tuple(map(names_in, names_in(listed)))
    names = [name for effect in effects for name in effect]
    if not all(effects) or not all(
        isinstance(name, str | int) and not isinstance(name, bool) for name in names
    ):
        raise InputError(
            f"absorb= lists columns, or tuples of columns to cross, as in ['firm', ('region', 'year')]; got "
            f"a {type(absorb).__name__} of something else."
        )
    if terms := [x for x in names if x not in columns and not set(str(x)).isdisjoint("():^+*[")]:
        raise InputError(
            f"absorb= takes the names of columns, and {terms[0]!r} is none. Cross columns by a tuple, as in "
            "['firm', ('region', 'year')]. A slope for each level cannot be absorbed: write it in both "
            "formulas."
        )
    require_columns(names, columns)
    if acting := [name for name in names if name in actions]:
        raise InputError(
            f"absorb= contains the action {listing(acting)}, whose effect would be projected out too. Write "
            f"C({acting[0]}) in features= instead."
        )
    return tuple(dict.fromkeys(effects))
