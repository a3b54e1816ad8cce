"""A learned policy that is a function of parameters."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ...data.formulas.outputs import Outputs
from ...data.policies.parametric import Parametric
from ...data.tables.tables import located
from ...errors import InputError
from .learned import LearnedPolicy


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedRule(LearnedPolicy):
    """Fits ask its `_parametric`, which keeps the columns, codes and actions that it was learned with."""

    _learned: Parametric

    @property
    def _parametric(self) -> Parametric:
        return self._learned

    @property
    def params(self) -> Any:
        return self._learned.params

    @property
    def policy(self) -> NDArray[np.float64]:
        _no_table()

    @property
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        _no_table()

    def __call__(self, state: Any = None) -> Any:
        encoding = self._learned._encoding
        assert encoding is not None
        with located("The learned policy"):
            states = encoding.read(state)
            return encoding.answer(Outputs(self._learned, encoding, states, len(states))[0])


def _no_table() -> NoReturn:
    raise InputError(
        "A parametric policy has no table of states. Read .params, or call it on a table of states."
    )
