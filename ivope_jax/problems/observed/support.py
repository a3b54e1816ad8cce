"""Whether the logs show the effects of what a policy changes.

Shrinkage gives every action an effect in every state. That is sound in a thin state, where an action is
missing by chance. It is not where the action never happens.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from ...core.returns.shrinkage import LEAST_F, first_stage_noise
from ...data.policies.action_terms import TableTerms
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...runtime import programs
from .design import Design

# The share of the discounted steps in which a policy's actions may be missing by chance.
MOST_UNSEEN = 0.05
ROUND_OFF = 1e-5


@dataclass(frozen=True, eq=False)
class Support:
    """For each row, directions in which the logged actions say nothing. Any one mix of them stands for all.

    Attributes:
        never: In the action's own terms, those that the logs lack though they have rows enough.
        unseen: In g, all that they lack, in that row's state and at its step.
    """

    design: Design
    never: Floats
    unseen: Floats

    @staticmethod
    def of(design: Design) -> "Support":
        weight, modifiers, whitener = design.weight * design.free, design.modifiers, design.whitener[:, :-1]
        k, size, rng = design.action.shape[1], whitener.shape[1], np.random.default_rng(0)
        rows = sparse.hstack(
            [sparse.diags_array(x) @ modifiers for x in (np.ones(len(weight)), *design.action.T)]
        )
        change = np.kron(np.eye(1 + k), whitener)
        gram = change.T @ (rows.T @ (sparse.diags_array(weight) @ rows)).toarray() @ change

        def null_mix(matrix: Floats) -> Floats:
            sizes, axes = np.linalg.eigh(matrix)
            null = axes[:, sizes < 1e-11 * sizes[-1]]
            return modifiers @ (change @ null @ rng.normal(size=null.shape[1])).reshape(1 + k, -1)[1:].T

        unseen = null_mix(gram)
        never = 0 * unseen
        if np.abs(unseen).max() > ROUND_OFF:
            least = LEAST_F * programs.on_host(first_stage_noise, weight, design.nudge.T, design.action.T)
            counts, states = np.linalg.eigh(gram[:size, :size])
            never = null_mix(gram + np.kron(np.eye(1 + k), states * np.maximum(least - counts, 0) @ states.T))
        for step in design.by_step:
            action = design.action[step] - design.action[step][design.free[step].argmax()]
            nudge = design.nudge[step] - np.average(design.nudge[step], 0, weight[step] + 1e-300)
            _, sizes, axes = np.linalg.svd(nudge.T * weight[step] @ action)
            unseen[step] += rng.normal(size=k) * (sizes < 1e-9 * weight[step].sum() + 1e-300) @ axes

        # Terms of the action that are redundant in the logs need not be so for a policy.
        logged = design.terms.logged[:, :-1] - design.centre
        mix = rng.normal(size=logged.shape[1]) / np.where(logged.any(axis=0), np.abs(logged).max(axis=0), 1)
        redundant = mix - design.whitening @ (design.action.T * weight @ (logged @ mix)) / (weight.sum() or 1)
        return Support(design, never @ design.whitening.T + redundant, unseen)

    def lacking(self, chosen: Floats) -> tuple[Mask, Mask]:
        """Select the rows in which a policy's action is `never` logged, and those in which it is `unseen`."""
        design = self.design
        shift = design.free[:, None] * (chosen - design.terms.logged)[:, :-1]
        never, unseen = (shift * self.never).sum(axis=1), (shift @ design.whitening * self.unseen).sum(axis=1)
        return np.abs(never) > 10 * ROUND_OFF, np.abs(unseen) > 10 * ROUND_OFF

    def gap(self, chosen: Floats, shares: Floats) -> int | None:
        """Return a row that leaves a policy without a value, if any, given the steps' shares of that."""
        (never, unseen), step, weight = self.lacking(chosen), self.design.terms.step, self.design.weight
        if never.any():
            return int(never.argmax())
        share = shares @ (np.bincount(step, weight * unseen) / np.bincount(step, weight))
        return int(unseen.argmax()) if share > MOST_UNSEEN else None

    def pairs(self) -> Mask:
        """Say for each finite state and action whether it can be chosen, and the logs show its effect."""
        terms, weight = cast(TableTerms, self.design.terms), self.design.weight * self.design.free
        (states, actions), found = terms.table.shape[:2], []
        for action in range(actions):
            lacking = self.lacking(terms.table[terms.state, action])
            never, unseen = (np.bincount(terms.state, weight * rows, states) for rows in lacking)
            found.append((never == 0) & (unseen < MOST_UNSEEN * np.bincount(terms.state, weight, states)))
        return np.column_stack(found)
