"""Signs in the logs that the formulas or the next states do not say what the user means."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import listing
from ..rows.episodes import Links
from ..tables.coding import Coded
from ..tables.labels import lookalikes
from .specification import Specification
from .variables import take

SAMPLE_ROWS = 2000


def typos(frame: pd.DataFrame, units: Mapping[Any, Coded]) -> list[str]:
    """Warn of labels that differ only in case or spaces."""
    labels = {name: x.categories for name in frame if isinstance(x := frame[name].values, pd.Categorical)}
    labels = {name: x.tolist() for name, x in labels.items() if x.inferred_type != "integer"}
    labels |= {name: unit.values() for name, unit in units.items() if unit.labels.dtype == object}
    return [found for name, values in labels.items() for found in lookalikes(f"values of {name!r}", values)]


def next_states(
    frame: pd.DataFrame,
    kept: NDArray[np.intp],
    arrivals: pd.DataFrame | None,
    following: NDArray[np.intp],
    links: Links | None,
    specification: Specification,
    names: tuple[Hashable, ...],
) -> list[str]:
    """Warn of state columns that should change with the action, or from step to step, and will not."""
    sample = take(frame, kept[:: len(kept) // SAMPLE_ROWS + 1], specification.features.variables)
    warnings = [
        f"Column {name!r} looks computed from the action {action!r}, but it counts as state, "
        "so no policy changes it. If it is, write the computation in features=, as in "
        f"I({action}**2)."
        for name in specification.state
        for action in specification.actions
        if _is_computed(sample, name, action)
    ]
    if specification.next_columns is None or arrivals is None:
        return warnings
    for name in specification.held:
        if sources := [source for source in specification.next_columns if _is_computed(sample, name, source)]:
            warnings.append(
                f"Column {name!r} looks computed from {sources[0]!r}, which next_state= changes while "
                f"{name!r} stays as it is. Write the computation in features=, or list both in next_state=."
            )
        elif twins := [twin for twin in (f"next_{name}", f"{name}_next") if twin in names]:
            warnings.append(
                f"next_state= does not list {name!r}, so it stays as it is, though the table has a column "
                f"{twins[0]!r}. List it, or write {{{name!r}: {name!r}}} to hold it on purpose."
            )
    if links is not None:
        rows = kept[(following[kept] >= 0) & (links.following[kept] >= 0)]
        stated, found = take(arrivals, rows), take(frame, links.following[rows], specification.state)
        checked = specification.held if links.dated else specification.state
        purposely = [name for name, source in specification.next_columns.items() if name == source]
        if differing := [n for n in checked if n not in purposely and _differ(stated[n], found[n])]:
            warnings.append(
                f"By next_state=, the next value of {listing(differing)} is not that of the episode's next "
                "row. next_state= was used, and columns that it does not list stay as they are. Leave it "
                "out to follow the episodes, or map a column to itself to hold it on purpose."
            )
    return warnings


def _differ(stated: pd.Series, found: pd.Series) -> bool:
    known = found.notna().to_numpy()
    left, right = np.asarray(stated)[known], np.asarray(found)[known]
    return not (
        np.allclose(left, right, rtol=1e-6, atol=0) if stated.dtype == float else (left == right).all()
    )


def _is_computed(sample: pd.DataFrame, name: str, source: str) -> bool:
    """Say whether a column is a curve in another, or its product with a third."""
    numbers = {column: sample[column].to_numpy() for column in sample.select_dtypes(float)}
    if (
        name not in numbers
        or source not in numbers
        or not np.isfinite([numbers[name], numbers[source]]).all()
    ):
        return False
    values, inputs = numbers.pop(name), numbers.pop(source)
    if len(values) < 30 or np.ptp(values) == 0:
        return False
    order = np.argsort(inputs)
    rise, run = np.diff(values[order]), np.diff(inputs[order])
    turns = np.count_nonzero(np.diff(np.sign(rise[rise != 0])))
    if not rise[run == 0].any() and turns <= 2 and np.count_nonzero(rise) > 1:
        return True
    with np.errstate(all="ignore"):
        products = (inputs * other for other in numbers.values() if np.count_nonzero(other != values) > 10)
        return any(np.allclose(values, product, rtol=1e-6, atol=0) for product in products)
