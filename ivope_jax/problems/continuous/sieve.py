"""A sieve: feature sets of growing size, each with an instrument that is rich enough to identify it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.features.per_row import PerRow
from ...core.features.product import Product
from ...data.formulas.expectations import RowFeatures
from ...data.formulas.frames import Frames
from ...data.formulas.variables import take
from ...data.matrices import layout
from ...data.matrices.conditioning import Conditioning
from ...data.matrices.padding import padded
from ...data.rows.history import History
from ...errors import InputError
from .bumps import Bumps, polynomial_width
from .coordinates import Coordinate, sample_cells
from .instruments import Instruments, Needs
from .powers import Powers
from .products import ProductDesign, ProductMap, in_core
from .reading import Columns
from .relevance import Relevance

LEAST_ROWS_PER_FEATURE, MOST_DEGREE = 8, 6
# A fit holds the state's functions twice, on the host and again on the device.
MOST_ENTRIES = 2**27
# A doubling divides the bumps' spacing by 2^(1/k). In more columns, values can stand still and be wrong.
MOST_REFINED = 3


@dataclass(frozen=True)
class Size:
    """How rich the features are.

    Attributes:
        columns: The state columns that the bumps read.
        order: With each step, a continuous action gains a degree, and its slopes twice the state functions.
    """

    columns: tuple[str, ...]
    bumps: int
    order: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrays:
    """Features and an instrument, as the labelled layer and the core each hold them."""

    rows: RowFeatures
    features: PerRow
    instrument: Any
    history: History | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sieve:
    """What all the sizes share."""

    frames: Frames
    actions: tuple[str, ...]
    state: dict[str, Coordinate]
    action: Powers
    relevance: Relevance
    instruments: Instruments
    most_features: int

    @staticmethod
    def of(specification: Columns, frames: Frames, most_features: int) -> "Sieve":
        state = {name: Coordinate.of(frames.cells, name, frames.arrivals) for name in specification.state}
        action, cells = Powers.of(frames.cells, specification.actions), sample_cells(frames, specification)
        return Sieve(
            frames=frames,
            actions=specification.actions,
            state=state,
            action=action,
            most_features=most_features,
            relevance=Relevance.of(frames, list(state.values()), action, cells),
            instruments=Instruments(specification, frames, take(frames.cells.frame, cells)),
        )

    @property
    def first(self) -> Size:
        """The size to grow from. Smaller ones could agree only because both miss what so many rows show."""
        columns, frames = self.relevance.columns, self.frames
        # An instrument that has to move the state as well identifies far less.
        bumps = np.cbrt(frames.cells.count.sum()) / (1 if all(map(self.instruments.trusts, columns)) else 4)
        bumps = min(
            bumps, self.most_features / 8 / len(self.action.levels), MOST_ENTRIES / 8 / len(frames.successor)
        )
        return Size(columns, 3 * 2 ** int(np.log2(max(bumps / 2, 1))))

    def steps(self, size: Size) -> list[Size]:
        """Return the next size along each axis, if there are two, and last that along all of them."""
        by_state = replace(size, bumps=2 * size.bumps)
        with_action = [replace(x, order=size.order + 1) for x in (size, by_state)]
        return [by_state, *with_action] if self.action.continuous else [by_state]

    @property
    def most_degree(self) -> int:
        """The highest power of a continuous action that the instrument can identify."""
        most = self.instruments.most_terms
        return max((k for k in range(1, MOST_DEGREE + 1) if len(self.action.degrees(k)) <= most), default=1)

    def refined(self, size: Size) -> tuple[str, ...]:
        """Return the state columns in which a doubling makes the features markedly finer."""
        return (
            size.columns
            if sum(self.state[name].labels is None for name in size.columns) <= MOST_REFINED
            else ()
        )

    def affords(self, size: Size) -> bool:
        """Say whether the logs and the memory suffice, before anything is built."""
        width = sum(self._sizes(size, size.bumps + self._polynomial_terms(size))[1])
        by_rows = self.frames.cells.count.sum() / LEAST_ROWS_PER_FEATURE
        return (
            width <= min(self.most_features, by_rows)
            and size.bumps * len(self.frames.successor) <= MOST_ENTRIES
        )

    def _polynomial_terms(self, size: Size) -> int:
        return polynomial_width([self.state[name] for name in size.columns], self.linear(size))

    def arrays(self, size: Size) -> Arrays:
        frames, cells = self.frames, self.frames.cells
        smooth = [self.state[name] for name in size.columns]
        weights = [self.relevance.weights[name] for name in size.columns]
        layout.check_size(2 * size.bumps * len(cells.count), "The functions of the state")
        bumps, logged = Bumps.of(
            smooth, weights, self.linear(size), size.bumps, cells, self.instruments.sample
        )
        by_degree, sizes = self._sizes(size, bumps.width)
        if sum(sizes) > self.most_features:
            raise InputError(
                f"{len(sizes):,} terms of the action times the functions of the state would be "
                f"{sum(sizes):,} features, and max_features={self.most_features:,}. Raise that, merge "
                "actions or labels, or use iv.fit_formula."
            )
        design = ProductDesign(action=self.action, degree=len(by_degree) - 1, state=bumps, sizes=sizes)
        logged = padded(logged, "edge")
        following: Any = logged  # Never read, if no row has a next state.
        if frames.arrivals is not None and len(frames.arrivals):
            following = bumps(frames.arrivals)[padded(frames.successor, "edge")]
        columns = [coordinate.name for coordinate in bumps.smooth + bumps.linear]
        rows = in_core(self.action(cells.frame, design.degree), logged, sizes)
        instrument, history = self.instruments.basis(
            Needs(
                state=bumps,
                logged=logged,
                columns=columns,
                terms=len(sizes),
                by_degree=by_degree,
                features=rows,
            )
        )
        fields: dict[str, Any] = {
            "following": following,
            "damping": bumps.damping,
            "constant": design.constant,
        }
        unchanged = Conditioning(None, {})
        return Arrays(
            rows=ProductMap(design=design, conditioning=unchanged, actions=self.actions, slots=None),
            features=Product(rows=rows, **fields),
            instrument=instrument,
            history=history,
        )

    def linear(self, size: Size) -> list[Coordinate]:
        """Return the columns outside the bumps that keep a linear term, which is all that there is room for.

        A policy may still target on one, and the instrument's chances may still depend on it.
        """
        randomized = self.instruments.specification.randomized
        usable = [name for name in self.state if randomized or self.instruments.trusts(name)]
        others = [self.state[name] for name in usable if name not in size.columns]
        others.sort(key=lambda coordinate: coordinate.width)
        terms = len(self.action.degrees(1)) * np.cumsum([coordinate.width for coordinate in others])
        room = min(self.frames.cells.count.sum() / LEAST_ROWS_PER_FEATURE, self.most_features) / 3
        return others[: np.searchsorted(terms, room, "right")]

    def _sizes(self, size: Size, available: int) -> tuple[list[int], tuple[int, ...]]:
        """Return how many state functions each degree of the action meets, and each of its terms.

        An instrument says less of each higher power, so each gets fewer.
        """
        degree = min(size.order + 1, self.most_degree) if self.action.continuous else 0
        linear = 1 + sum(max(self.state[name].width - 1, 1) for name in size.columns)
        spare = sum(max(coordinate.width - 1, 1) for coordinate in self.linear(size))
        wanted = [available, spare + (linear + 1) * 2**size.order - 1]
        wanted += [2 ** (size.order + 2 - power) - 1 for power in range(2, degree + 1)]
        by_degree = [min(count, available) for count in wanted[: degree + 1]]
        return by_degree, tuple(by_degree[power] for power in self.action.degrees(degree))
