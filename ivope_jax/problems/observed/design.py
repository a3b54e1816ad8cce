"""From an experiment's rows to the core's panel: g(a), the instrument Z, and the modifiers f."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.returns.correction import Panel, Plan
from ...core.returns.shrinkage import LEAST_F, TRACE
from ...data.matrices import layout
from ...data.matrices.conditioning import condition, orthonormalising
from ...data.matrices.padding import padded_size
from ...data.policies.action_terms import ActionTerms
from ...data.rows.history import History
from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime import programs
from .episodes import Episodes, MarkovNeeded

# Of one step's regression, and of the inverses of all the steps.
MOST_COEFFICIENTS, MOST_ENTRIES = 2**12, 2**26
# Steps are padded to a multiple of this, so that nearby horizons share a program.
STEPS_AT_ONCE = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Arrays run over the episodes' rows, step by step.

    Attributes:
        weight: Within each step they add up to its effective number of rows.
        action: g = (the terms − `centre`) `whitening`, which has unit covariance in the free rows.
        whitener: For f, as `penalties` takes it.
        charged: Whether the costs count.
    """

    episodes: Episodes
    terms: ActionTerms
    reward: Floats
    weight: Floats
    free: Mask
    centre: Floats
    whitening: Floats
    action: Floats
    expected: Floats
    nudge: Floats
    modifiers: sparse.csr_array
    whitener: Floats
    charged: bool = True

    @staticmethod
    def of(history: History, episodes: Episodes, terms: ActionTerms) -> "Design":
        """Raises `MarkovNeeded`."""
        nudges, rows, step = history.nudges, episodes.rows[episodes.rows >= 0], terms.step
        assert nudges is not None and nudges.terms is not None
        mass, free, scaled = history.mass[rows], nudges.free[rows], nudges.scaled[rows]
        weight = mass * (np.bincount(step, mass) / np.bincount(step, mass**2 / history.count[rows]))[step]
        randomised = weight * scaled.any(axis=1)
        if not randomised.any():
            raise MarkovNeeded("none of the rows that the start leads to was randomised")

        chosen, logged = weight * free, terms.logged[:, :-1]
        chances, state = _varying(nudges.chances[rows], randomised), sparse.csr_array(nudges.terms[rows])
        state, earlier = state[:, np.unique(state.indices)], min(len(episodes.rows) - 1, 2)
        centre = logged[free.argmax()] + chosen @ (logged - logged[free.argmax()]) / chosen.sum()
        whitening = orthonormalising((logged - centre).T * chosen @ (logged - centre) / chosen.sum())
        k = whitening.shape[1]
        _refuse_oversized(2 + state.shape[1] + chances.shape[1] + earlier * k, k, len(episodes.rows))
        state, whitener = _state_terms(state)
        known = sparse.csr_array(sparse.hstack([state, chances], format="csr"))
        whitener = linalg.block_diag(whitener, np.eye(chances.shape[1]))

        # Where states have arms of their own, which set is on offer is no choice, and has no effect to find.
        action = (logged - centre) @ whitening
        left = action - _regressed(action, known, whitener, chosen, TRACE)
        spread, axes = np.linalg.eigh(left.T * chosen @ left / chosen.sum())
        whitening, action = whitening @ axes[:, spread > 1e-9], action @ axes[:, spread > 1e-9]
        moved, k = scaled.T * randomised @ action / randomised.sum(), action.shape[1]
        if not k or np.linalg.matrix_rank(moved, tol=1e-9 * np.abs(scaled).max()) < k:
            raise MarkovNeeded("the nudge's levels alone cannot tell the actions' effects apart")

        expected = _regressed(action, known, whitener, chosen, LEAST_F)
        past = [*_earlier_actions(episodes, (action - expected) * free[:, None]), _mean_so_far(history, rows)]
        return Design(
            episodes=episodes,
            terms=terms,
            reward=history.reward[rows],
            weight=weight,
            free=free,
            centre=centre,
            whitening=whitening,
            action=action,
            expected=expected,
            nudge=scaled @ np.linalg.pinv(moved).T,
            modifiers=sparse.csr_array(sparse.hstack([known, np.column_stack(past)], format="csr")),
            whitener=linalg.block_diag(whitener, np.eye(earlier * k + 1)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The panel's steps and episodes, with their padding."""
        steps, count = self.episodes.rows.shape
        return steps + -steps % STEPS_AT_ONCE * (steps > 1), padded_size(count)

    @cached_property
    def places(self) -> tuple[NDArray[np.intp], ...]:
        return np.nonzero(self.episodes.rows >= 0)

    @cached_property
    def by_step(self) -> list[slice]:
        """The rows of each step."""
        cuts = np.searchsorted(self.terms.step, np.arange(len(self.episodes.rows) + 1))
        return [slice(*pair) for pair in pairwise(cuts)]

    def laid_out(self, values: NDArray[Any]) -> NDArray[Any]:
        """Put a value, or a vector, for each row in its place in the panel. Episodes are the last axis."""
        table = np.zeros(
            self.shape + values.shape[1:],
            np.result_type(values, np.int32 if values.dtype.kind == "i" else float),
        )
        table[self.places] = values
        return np.ascontiguousarray(np.moveaxis(table, 1, -1))

    @cached_property
    def panel(self) -> Panel:
        """It has NumPy leaves."""
        episodes, (steps, count), modifiers = self.episodes, self.shape, self.modifiers
        place = np.ravel_multi_index(self.places, self.shape)
        spread = sparse.csr_array(
            (np.ones(len(place)), (place, np.arange(len(place)))), (steps * count, len(place))
        )
        slots = layout.choose_slots(layout.slots_needed(modifiers), modifiers.shape[1])
        by_step = jax.tree.map(
            lambda leaf: leaf[: steps * count].reshape(steps, count, -1),
            layout.to_core(spread @ modifiers, slots),
        )
        arrays = {
            "reward": self.reward,
            "weight": self.weight,
            "free": self.free,
            "going": episodes.going[self.places],
        }
        arrays |= {
            "action": self.action,
            "expected": self.expected,
            "nudge": self.nudge,
            "followed": episodes.followed[self.places],
        }
        fields: dict[str, Any] = {name: self.laid_out(values) for name, values in arrays.items()}
        if np.array_equal(episodes.going, episodes.followed):
            fields["followed"] = None
        return cast(Panel, programs.shared_with_device(Panel(**fields, modifiers=by_step)))

    def plan(self, chosen: Floats, reacts: Mask) -> Plan:
        """Lay out what a policy has `Chosen`."""
        logged = self.terms.logged
        action = self.laid_out(self.action + (chosen - logged)[:, :-1] @ self.whitening)
        cost = self.laid_out(self.charged * np.where(self.free, chosen[:, -1], logged[:, -1]))
        steps = np.pad(1.0 * reacts, (0, self.shape[0] - len(reacts)))
        return cast(Plan, programs.on_host(Plan.of, self.panel, action, cost, steps))


def _refuse_oversized(modifiers: int, effects: int, steps: int) -> None:
    size = modifiers * (1 + effects)
    if size > MOST_COEFFICIENTS or steps * size**2 > MOST_ENTRIES:
        most = min(math.isqrt(MOST_ENTRIES // steps), MOST_COEFFICIENTS)
        raise InputError(
            f"Correcting the observed returns would take {size:,} coefficients at each step, about one for "
            f"each state and action, and over {steps:,} steps the limit is {most:,}. Merge states, shorten "
            "horizon=, describe the state by a few terms in iv.fit_formula, or pass markov=True to "
            "iv.randomized."
        )


def _state_terms(terms: sparse.csr_array) -> tuple[sparse.csr_array, Floats]:
    """Put a constant first. Also return the change that gives one row in each state the identity."""
    length, width = terms.shape
    terms = condition(terms, np.ones(length), np.arange(width)).apply(terms)
    terms = sparse.csr_array(sparse.hstack([np.ones((length, 1)), terms], format="csr"))
    mixed = terms @ np.random.default_rng(0).normal(size=1 + width)
    distinct = terms[np.unique(mixed, return_index=True)[1]]
    change = orthonormalising((distinct.T @ distinct).toarray() / distinct.shape[0])
    return terms, change / np.sqrt(change.shape[1])


def _varying(chances: Floats, weight: Floats) -> Floats:
    """Standardise the chances that differ between randomised rows. They may tell who gains more."""
    chances = chances[:, np.ptp(chances[weight > 0], axis=0) > 1e-9]
    centred = (chances - np.average(chances, 0, weight)) * (weight > 0)[:, None] if chances.size else chances
    return np.asarray(centred / np.sqrt(weight @ centred**2 / weight.sum()))


def _regressed(
    action: Floats, terms: sparse.csr_array, whitener: Floats, weight: Floats, ridge: float
) -> Floats:
    """Predict g over all the steps. A ridge keeps each row out of its own prediction."""
    weighted = sparse.diags_array(weight) @ terms
    gram = whitener.T @ (weighted.T @ terms).toarray() @ whitener + ridge * np.eye(whitener.shape[1])
    return np.asarray(terms @ (whitener @ np.linalg.solve(gram, whitener.T @ (weighted.T @ action))))


def _earlier_actions(episodes: Episodes, action: Floats) -> list[Floats]:
    """Return the last action's surprise, and the sum of those before it.

    They may change this one's effect, as in fatigue. A policy changes them all at once, so a correction that
    left that out would be biased.
    """
    present = episodes.rows >= 0
    padding = np.zeros((2 + len(present), present.shape[1], action.shape[1]))
    padding[2:][present] = action
    return [padding[1:-1][present], padding[:-2].cumsum(axis=0)[present]][: len(present) - 1]


def _mean_so_far(history: History, rows: NDArray[np.intp]) -> Floats:
    """Return the standardised mean of each row's earlier rewards, which predicts much of a return."""
    rewards = history.reward[history.rows]
    standard = ratio(history.reward - rewards.mean(), rewards.std())
    return ratio(*history.sums_so_far(np.column_stack([standard, np.ones(len(standard))]))[rows].T)
