"""Which state columns matter, and over what distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.formulas.frames import Frames
from ...data.formulas.variables import take
from ...data.matrices.padding import padded_size
from ...runtime import programs
from .coordinates import Coordinate, in_units, tamed
from .length_scales import CENTRES, Sample, learn_length_scales
from .powers import Powers

# With no more columns than this, keeping one costs less than wrongly dropping it.
FEW_COLUMNS = 2
# Relative to the greatest: the least weight of a column in distances, and that of one which was dropped.
LEAST_WEIGHT, WEIGHT_OF_DROPPED = 0.05, 0.3


@dataclass(frozen=True, eq=False)
class Relevance:
    """What the likelihood says of the state's columns.

    Attributes:
        weights: For each column, one over its length scale, relative to the greatest.
        columns: Those that matter, the weightiest first.
    """

    weights: dict[str, float]
    columns: tuple[str, ...]

    @staticmethod
    def of(
        frames: Frames, state: Sequence[Coordinate], action: Powers, cells: NDArray[np.intp]
    ) -> "Relevance":
        names = [coordinate.name for coordinate in state]
        reward, following = frames.logs.mean[cells], frames.logs.keys.get("next_state")
        ends = np.zeros(len(cells), bool) if following is None else following.codes[cells] == following.ended
        # Where episodes end, even a constant reward makes some states worth more than others.
        level = reward.mean() * (ends.any() and not ends.all())
        if (
            len(names) < 2
            or len(cells) <= CENTRES
            or not (unit := reward.std() * bool(np.ptp(reward)) or abs(level))
        ):
            return Relevance(dict.fromkeys(names, 1.0), tuple(names))
        rows, successor = take(frames.cells.frame, cells), frames.successor[cells]
        now = tamed(in_units(state, rows))
        later, going = now.copy(), successor >= 0
        if frames.arrivals is not None:
            later[going] = tamed(in_units(state, take(frames.arrivals, successor[going])))
        size = padded_size(len(cells))
        by_row = {
            "state": now,
            "next_state": later,
            "action": np.hstack([action(rows, 0), tamed(in_units(action.continuous, rows))]),
            "reward": tamed((reward - reward.mean()) / unit) + level / unit,
            "continues": 1.0 * (~ends & going.any()),
        }
        fields: dict[str, Any] = {name: np.resize(x, (size, *x.shape[1:])) for name, x in by_row.items()}
        fields["present"] = 1.0 * (np.arange(size) < len(cells))
        fields["column"] = np.repeat(np.arange(len(state)), [coordinate.width for coordinate in state])
        sample = Sample(**fields)
        found = programs.run(learn_length_scales, sample, num_columns=len(state))
        if not np.isfinite(found.inverse).all():
            return Relevance(dict.fromkeys(names, 1.0), tuple(names))
        kept = found.relevant | (len(names) <= FEW_COLUMNS)
        relative = found.inverse / found.inverse[kept].max(initial=1e-300)
        weights = np.where(kept, np.clip(relative, LEAST_WEIGHT, 1), WEIGHT_OF_DROPPED)
        order = [place for place in np.argsort(-weights, kind="stable") if kept[place]]
        return Relevance(dict(zip(names, weights.tolist(), strict=True)), tuple(names[j] for j in order))
