"""Made-up states with a policy's outputs there, by which its function is known again."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, listing
from ..policies.parametric import Parametric
from ..tables.columns import Floats
from .column_types import unpacked
from .encoding import Encoding
from .outputs import raw_outputs

# Candidates to spare, since a function may have no value where columns take values that never go together.
WITNESSES, CANDIDATES = 32, 512
SAMPLED_ROWS = 2**16
# Relative to the largest output. It lets single precision differ from one machine to another.
TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class ProbeStates:
    """(n, k) states, as `apply` gets them, and what it returns before any clipping."""

    states: Floats
    outputs: Floats

    @staticmethod
    def of(policy: Parametric, encoding: Encoding, logged: pd.DataFrame) -> "ProbeStates":
        """Each column is drawn by itself from a rounded range, so no logged row is given away."""
        rng, states = np.random.default_rng(0), np.empty((CANDIDATES, len(encoding.state)))
        for place, name in enumerate(encoding.state):
            if name in encoding.categories:
                states[:, place] = rng.permutation(np.arange(CANDIDATES) % len(encoding.categories[name]))
            else:
                sample = logged[name].values[:: len(logged) // SAMPLED_ROWS + 1]
                states[:, place] = _within(np.unique(unpacked(sample)).astype(float), rng.random(CANDIDATES))
        outputs = raw_outputs(policy, encoding, states).astype(float)
        kept = np.flatnonzero(np.isfinite(outputs).reshape(CANDIDATES, -1).all(axis=1))[:WITNESSES]
        return ProbeStates(states[kept], outputs[kept])

    def disagreement(self, policy: Parametric, encoding: Encoding) -> str | None:
        """Say where a policy's outputs are not these, if anywhere."""
        if not len(self.states):
            return None
        try:
            found = raw_outputs(policy, encoding, self.states)
        except InputError as error:
            return str(error)
        if found.shape != self.outputs.shape:
            return f"It returns {_form(found)}, where that returned {_form(self.outputs)}."
        wrong = ~(np.abs(found - self.outputs) <= TOLERANCE * np.abs(self.outputs).max())
        if not wrong.any():
            return None
        row = np.argwhere(wrong)[0][0]
        now, then = (np.array2string(np.asarray(x[row], float), precision=6) for x in (found, self.outputs))
        return (
            f"Where the columns {listing(encoding.state, 20) or '(none)'} are {self.states[row].tolist()}, "
            f"it returns {now}, and that returned {then}."
        )


def _form(outputs: Any) -> str:
    return "actions" if outputs.ndim == 1 else f"{outputs.shape[1]} numbers for each state"


def _within(distinct: Floats, shares: Floats) -> Floats:
    """Spread points over the middle nine tenths of some values, whose ends are rounded to two digits."""
    low, high = np.quantile(distinct, [0.05, 0.95])
    digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    low, high = round(float(low), digits), round(float(high), digits)
    whole = (distinct == np.rint(distinct)).all()
    return np.round(low + (high - low) * shares, 0 if whole else digits + 2)
