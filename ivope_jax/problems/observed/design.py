"""From an experiment's rows to the core's panel: g(a), the instrument Z, and the modifiers f."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.returns.correction import Panel, Plan
from ...core.returns.design import instrument, prompted_part
from ...core.returns.shrinkage import LEAST_F, TRACE
from ...data.matrices import layout
from ...data.matrices.conditioning import orthonormalising
from ...data.matrices.padding import padded_size
from ...data.policies.action_terms import ActionTerms, Chosen
from ...data.rows.history import History, wald_p_value
from ...data.rows.two_way import variance_for_test
from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime import programs
from .episodes import Episodes, MarkovNeeded
from .modifiers import Modifiers, before, chance_terms, count_dummies, forecast

# Of one step's regression, and of the inverses of all the steps.
MOST_COEFFICIENTS, MOST_ENTRIES = 2**12, 2**26
# Steps are padded to a multiple of this, so that nearby horizons share a program.
STEPS_AT_ONCE = 8
# Dummies for the number of earlier nudges widen intervals much, so the logs must call for them at this level.
COUNT_LEVEL = 0.005
MOST_TESTED = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Arrays run over the episodes' rows, step by step.

    Attributes:
        weight: Within each step they add up to its effective number of rows.
        action: g = (the terms − `centre`) `whitening`, which has unit covariance in the free rows.
        expected: Roughly its mean, given the state and the chances.
        spare: The nudge's contrasts that do not move g.
        known: What is known of each row itself, and `with_past` that and its earlier nudges.
        counts: Dummies for the number of those, and `by_count` whether f has them too.
        control: A forecast of the reward, which modifies no effect.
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
    spare: Floats
    known: Modifiers
    with_past: Modifiers
    counts: Floats
    control: Floats
    by_count: bool = False
    charged: bool = True

    @staticmethod
    def of(history: History, episodes: Episodes, terms: ActionTerms) -> "Design":
        """Raises `MarkovNeeded`."""
        nudges, rows, step = history.nudges, episodes.rows[episodes.rows >= 0], terms.step
        assert nudges is not None and nudges.terms is not None
        mass, free, centred = history.mass[rows], nudges.free[rows], nudges.centred[rows]
        weight = mass * (np.bincount(step, mass) / np.bincount(step, mass**2 / history.count[rows]))[step]
        chosen, randomised, logged = weight * free, weight * centred.any(axis=1), terms.logged[:, :-1]
        if free.any() and not randomised.any():
            raise MarkovNeeded("none of the rows that the start leads to was randomised")

        state, steps = sparse.csr_array(nudges.terms[rows]), len(episodes.rows)
        state = state[:, np.unique(state.indices)]
        _refuse_oversized(state.shape[1], 1, steps)
        known = Modifiers.of_state(state).beside(chance_terms(nudges, rows, randomised))
        centre = logged[free.argmax()] + ratio(chosen @ (logged - logged[free.argmax()]), chosen.sum())
        # Where nothing is free, one idle term keeps the shapes.
        whitening = _choices(logged - centre, known, chosen) if free.any() else np.zeros((len(centre), 1))
        action = nudge = spare = (logged - centre) @ whitening
        if free.any():
            nudge, spare = _instruments(nudges.scaled[rows], centred, action, randomised)

        # Earlier actions may change this one's effect, and a policy changes them all at once. Only their
        # random part is free of whatever else makes people act.
        expected = known.fitted(action, chosen, LEAST_F)
        prompted = programs.on_host(prompted_part, action - expected, centred, randomised)
        unset = np.empty(0)
        return Design(
            episodes=episodes,
            terms=terms,
            reward=unset,
            weight=weight,
            free=free,
            centre=centre,
            whitening=whitening,
            action=action,
            expected=expected,
            nudge=nudge,
            spare=spare,
            known=known,
            with_past=known.beside(*before(episodes, prompted)[: steps - 1]),
            counts=count_dummies(episodes, nudges, rows),
            control=unset,
        ).earning(history)

    def earning(self, history: History) -> "Design":
        """Return it with a history's rewards, and all that depends on them."""
        rows = self.episodes.rows[self.places]
        control = forecast(history, rows, self.known, self.weight)
        design = replace(self, reward=history.reward[rows], control=control, by_count=False)
        if self.counts.shape[1] > 2 and design._effects_vary_with(self.counts) < COUNT_LEVEL:
            design = replace(design, by_count=True)
        _refuse_oversized(design.modifiers.shape[1], self.action.shape[1], len(self.episodes.rows))
        return design

    @cached_property
    def _with_control(self) -> Modifiers:
        return self.with_past.beside(*[self.counts] * self.by_count, self.control)

    @property
    def modifiers(self) -> sparse.csr_array:
        """f, and last the control."""
        return self._with_control.matrix

    @property
    def whitener(self) -> Floats:
        return self._with_control.whitener

    def _unexplained(self, columns: Floats) -> Floats:
        """Return what f and the control leave of some columns, at each step."""
        fitted = [self._with_control.fitted(columns, self.weight, TRACE, rows) for rows in self.by_step]
        return columns - np.vstack(fitted)

    def _p_value(self, left: Floats, right: Floats, unit: NDArray[np.intp]) -> float:
        """Test that each product of a left and a right column has mean zero, given each episode's unit."""
        unit = unit[self.places[1]]
        sums = np.array([np.bincount(unit, self.weight * x * y) for x in left.T for y in right.T], float)
        return wald_p_value(sums.sum(axis=1), *variance_for_test(sums, None))

    def _effects_vary_with(self, columns: Floats) -> float:
        """Test whether the nudge's effect on the sum of the later rewards has a part that f lacks."""
        later = self.laid_out(self.reward - self.reward.mean())[::-1].cumsum(axis=0)[::-1][self.places]
        outcome, *rest = self._unexplained(np.column_stack([later, columns])).T
        beyond = np.where(np.abs(rest) > 1e-6, rest, 0).T
        return self._p_value(self.nudge[:, :3] * outcome[:, None], beyond, np.arange(self.shape[1]))

    def spare_p_value(self, unit: NDArray[np.intp]) -> float:
        """Test that the nudge's levels agree on what the action does to the reward, if any are spare."""
        if not self.spare.any():
            return 1.0
        reward, *action = self._unexplained(np.column_stack([self.reward, self.action])).T
        weighted, terms = self.nudge.T * self.weight, np.transpose(action)
        residual = reward - terms @ np.linalg.lstsq(weighted @ terms, weighted @ reward)[0]
        if np.abs(residual).max() <= 1e-6 * np.ptp(self.reward):
            return 1.0
        return self._p_value(self.spare[:, :MOST_TESTED], residual[:, None], unit)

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
            "nudge": self.nudge,
            "followed": episodes.followed[self.places],
        }
        fields: dict[str, Any] = {name: self.laid_out(values) for name, values in arrays.items()}
        if np.array_equal(episodes.going, episodes.followed):
            fields["followed"] = None
        return cast(Panel, programs.shared_with_device(Panel(**fields, modifiers=by_step)))

    def plan(self, chosen: Chosen) -> Plan:
        logged, terms = self.terms.logged, chosen.terms
        action = self.action + (terms - logged)[:, :-1] @ self.whitening
        foreseen = np.where(
            chosen.reacts[self.terms.step, None],
            chosen.typical_shift[:, :-1] @ self.whitening,
            action - self.expected,
        )
        cost = self.charged * np.where(self.free, terms[:, -1], logged[:, -1])
        return cast(
            Plan, programs.on_host(Plan.of, self.panel, *map(self.laid_out, (action, foreseen, cost)))
        )


def _refuse_oversized(modifiers: int, effects: int, steps: int) -> None:
    size = modifiers * (1 + effects)
    if size > MOST_COEFFICIENTS or steps * size**2 > MOST_ENTRIES:
        most = min(math.isqrt(MOST_ENTRIES // steps), MOST_COEFFICIENTS)
        raise InputError(
            f"Correcting the observed returns would take {size:,} coefficients at each step, about one for "
            f"each state and action, and over {steps:,} steps the limit is {most:,}. Shorten horizon=, "
            "describe the state by fewer labels or by a few terms in iv.fit_formula, or pass markov=True to "
            "iv.randomized."
        )


def _choices(logged: Floats, known: Modifiers, weight: Floats) -> Floats:
    """Return the change that gives centred terms unit covariance, less any direction that f determines.

    Where states have arms of their own, which set is on offer is no choice, and has no effect to find.
    """
    whitening = orthonormalising(ratio(logged.T * weight @ logged, weight.sum()))
    left = logged @ whitening - known.fitted(logged @ whitening, weight, TRACE)
    spread, axes = np.linalg.eigh(ratio(left.T * weight @ left, weight.sum()))
    return np.asarray(whitening @ axes[:, spread > 1e-9])


def _instruments(scaled: Floats, centred: Floats, action: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Return Z, which counts the nudge's levels alike, and the contrasts of those that do not move g."""
    moved, k = scaled.T * weight @ action / weight.sum(), action.shape[1]
    if not k or np.linalg.matrix_rank(moved, tol=1e-9 * np.abs(scaled).max()) < k:
        raise MarkovNeeded("the nudge's levels alone cannot tell the actions' effects apart")
    return programs.on_host(instrument, scaled, centred, action, weight), scaled @ linalg.null_space(moved.T)
