"""How a parametric policy's arrays stand for a fit's states and actions."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError, listing
from ..policies.probabilities import code_of
from ..tables.coding import objects
from ..tables.columns import Floats
from ..tables.labels import plain
from .column_types import ColumnType, unpacked
from .frames import Frames
from .variables import distinct_rows

# An action with more logged values than this has no levels to give probabilities to.
MOST_LEVELS = 1024
# With no more than this, an integer may be meant as a place among them.
FEW_LEVELS = 20


class Normal(NamedTuple):
    """What a Gaussian policy does in some states."""

    mean: Floats
    std: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """The meaning of the columns that `apply` reads and returns.

    Attributes:
        state: The state's columns, in order.
        categories: For each of them that holds labels, those in the order of their codes.
        action: The action's columns.
        levels: The actions that probabilities refer to; tuples if there are several columns.
        numeric: Whether the action is one column of numbers.
        bounds: What actions are clipped to, if anything.
        gaussian: Whether `apply` gives the mean and standard deviation of the action before that.
    """

    state: tuple[str, ...]
    categories: dict[str, tuple[Hashable, ...]]
    action: tuple[str, ...]
    levels: tuple[Any, ...]
    numeric: bool
    bounds: tuple[float, float] | None = None
    gaussian: bool = False

    @staticmethod
    def of(rows: Frames, action: tuple[str, ...]) -> "Encoding":
        logged, types = rows.logged.frame, rows.style.types
        # Without the absorbed columns, a learned policy can act in levels that it has never seen.
        state = tuple(name for name in logged if name not in (*action, *rows.carried))

        def labelled(name: str) -> bool:
            # C(x) does not count, so that a policy acts alike under any formula.
            return logged[name].dtype != float and types[name].number is None

        def in_order(name: str) -> tuple[Hashable, ...]:
            return _in_order(logged[name].values, types[name])

        examples = distinct_rows((logged[name].values for name in action), len(logged))[0]
        levels: list[Any] = []
        if len(examples) <= MOST_LEVELS:
            orders = [in_order(name) for name in action]
            logs = zip(*(map(plain, unpacked(logged[name].values[examples])) for name in action), strict=True)
            levels = sorted(logs, key=lambda level: list(map(tuple.index, orders, level)))
        return Encoding(
            state=state,
            categories={name: in_order(name) for name in state if labelled(name)},
            action=action,
            levels=tuple(level if len(action) > 1 else level[0] for level in levels),
            numeric=len(action) == 1 and not labelled(action[0]),
        )

    def _require_columns(self, names: Collection[Any]) -> None:
        if lacking := [name for name in self.state if name not in names]:
            raise InputError(
                f"it was learned on the state columns {listing(self.state, 20)}, and these states lack "
                f"{listing(lacking)}. Put them in the state, or learn a policy without them."
            )

    def array(self, states: pd.DataFrame) -> Floats:
        """Return the (n, k) states."""
        self._require_columns(states.columns)
        array = np.empty((len(states), len(self.state)))
        for place, name in enumerate(self.state):
            array[:, place] = self._numbers(states[name].values, name)
        return array

    def _numbers(self, values: Any, name: str) -> Any:
        if name not in self.categories:
            if (numbers := unpacked(values)).dtype.kind not in "biuf":
                raise InputError(f"it reads {name!r} as numbers, but here that column holds labels.")
            return numbers
        known, values = self.categories[name], pd.Categorical(values)
        code = {label: code for code, label in enumerate(known)}
        found = (code_of(label, code) for label in values.categories)
        codes = np.array([-1 if place is None else place for place in found])[values.codes]
        if (codes < 0).any():
            raise InputError(
                f"it has no code for {listing(values[codes < 0].unique())} in {name!r}, only for "
                f"{listing(known, 12)}. Check the labels' type and spelling. For new ones, give the column "
                "declared categories, as pandas.Categorical does, before the logs are split or fitted."
            )
        return codes

    def require_shape(self, shape: tuple[int, ...], rows: int) -> None:
        """Refuse an output of `apply` that is neither probabilities nor actions."""
        single, count = len(self.action) == 1, len(self.levels)
        if self.gaussian or (shape == (rows,) and single) or (shape == (rows, count) and count):
            return
        forms = [f"(n, {count}) probabilities of the actions {listing(self.levels, 12)}"] * bool(count)
        forms += ["(n,) actions"] * single
        cure = " To learn probabilities of some values of a continuous action, list them in actions=."
        raise InputError(
            f"apply returns the shape {shape} for n={rows} states. It must return "
            f"{', or '.join(forms) or 'one action column: write this policy as a function of a table'}."
            + cure
            * (self.numeric and len(shape) == 2 and shape[1] > 1)
        )

    def clipped(self, actions: Floats) -> Floats:
        return np.clip(actions.astype(float), *self.bounds or (-np.inf, np.inf))

    def answer(self, output: Any) -> Any:
        """Return an output as a policy of a table would: actions, {action: probabilities} or a `Normal`."""
        if self.gaussian:
            return Normal(*output.T.astype(float))
        if output.ndim == 2:
            return dict(zip(self.levels, output.T.astype(float), strict=True))
        if self.bounds is not None:
            return self.clipped(output)
        are_places = np.isin(output, np.arange(len(self.levels))).all
        if self.numeric:
            are_actions = np.isin(output, self.levels).all
            ambiguous = len(self.levels) <= FEW_LEVELS and self.levels != tuple(range(len(self.levels)))
            if output.dtype.kind in "iu" and are_places() and (ambiguous or not are_actions()):
                raise InputError(
                    f"apply returns integers that look like places among the actions {listing(self.levels)}, "
                    "as argmax does. Return the actions themselves, as floats, or their probabilities."
                )
            return self._as_logged(output)
        if not are_places():
            raise InputError(
                f"apply must return whole numbers from 0 to {len(self.levels) - 1}, which stand for the "
                f"actions {listing(self.levels, 12)}, or their probabilities."
            )
        return objects(self.levels)[output.astype(np.intp)]

    def _as_logged(self, actions: Any) -> Floats:
        """Take the 0.1 of single precision for a logged 0.1, which as a double it is not."""
        if not self.levels or actions.dtype.kind != "f":
            return np.asarray(actions, float)
        logged = np.sort(np.array(self.levels, float))
        nearest = logged[np.searchsorted(logged.astype(actions.dtype), actions).clip(max=len(logged) - 1)]
        return np.where(nearest.astype(actions.dtype) == actions, nearest, actions)


def _in_order(values: Any, stored: ColumnType) -> tuple[Hashable, ...]:
    if stored.order:
        return tuple(stored.order)
    labels = [plain(label) for label in unpacked(values[distinct_rows([values], len(values))[0]])]
    try:
        return tuple(sorted(labels))  # type: ignore[type-var]
    except TypeError:
        return tuple(sorted(labels, key=repr))
