"""Learning a policy from a fit: a softmax over the viable actions, begun at the logging policy."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ...core.learning.ascent import Ascent
from ...core.learning.optimize import climb
from ...core.statistics.stability import amplification, amplification_limit
from ...data.policies.allowed import allowed_table
from ...data.policies.labels import action_columns, state_columns
from ...data.tables.columns import Floats
from ...errors import NotIdentifiedError
from ...problems.estimates import Estimates
from ...problems.finite import FiniteMap
from ...problems.problem import Problem
from ...runtime import programs
from ..descriptions import starting_from
from .action_masks import ActionMasks, action_masks, never_ends
from .learned import LearnedPolicy
from .learned_table import LearnedTable
from .report import describe_policy, describe_search, warn_of_search
from .settings import Settings

# Restarts are for fits whose largest table is so small that they cost next to nothing.
RESTARTS, MOST_ENTRIES_FOR_RESTARTS = 4, 2**17
NEGLIGIBLE_PROBABILITY = 0.005


def learn(problem: Problem, finite: FiniteMap, settings: Settings, start: Any, allowed: Any) -> LearnedPolicy:
    """Do the work of `Fit.optimize`, without `policy=`."""
    discount, horizon, pessimism = settings.discount, settings.horizon, settings.pessimism
    rng = np.random.default_rng(settings.seed)
    cells, (states, actions) = problem.logs, finite.labels
    start = problem.feature_map.read_start(start)
    problem.require_evaluable(discount, horizon)
    task = _Task(problem, discount, finite.start_chances(start, discount), horizon, pessimism)
    masks = action_masks(problem, allowed_table(allowed, states, actions), task.start, discount, horizon)

    counts = np.zeros(masks.allowed.shape)
    np.add.at(counts, (cells.state, cells.action), cells.count)
    # One imaginary row in each state lets every action begin with some chance.
    overall = counts.sum(axis=0) + 1
    logging = _normalized(masks.taken * (counts + overall / overall.sum()))
    limit = task.limit(logging)
    ascent, policy = task.search(logging, masks, limit, settings.optimizer, settings.steps, rng)
    policy = task.tidied(policy, masks, limit)

    _, quantities = problem.values(policy[None], discount, start, horizon)
    estimates = Estimates(problem, ("learned",), starting_from(quantities, start, problem))
    warn_of_search(estimates, ascent)
    return LearnedTable(
        converged=bool(ascent.converged),
        _states=finite.listed_labels[0],
        _actions=finite.listed_labels[1],
        _columns=state_columns(cells),
        _action_columns=action_columns(cells),
        _policy=policy,
        _curve=np.asarray(ascent.curve)[: int(ascent.steps) + 1],
        _usual=int(overall.argmax()) if allowed is None else None,
        _report=(
            describe_search(estimates, pessimism, ascent),
            describe_policy(finite, policy, masks, horizon),
        ),
    )


def _normalized(weights: Any) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


def _softmax(logging: Array, open_states: Array, shifts: Array) -> Array:
    """Shift the logging policy's logits. Masked actions keep a probability of exactly zero."""
    return jax.nn.softmax(jnp.log(logging) + jnp.where(open_states[:, None], shifts, 0))


@dataclass(frozen=True, eq=False)
class _Task:
    """What is to be maximised."""

    problem: Problem
    discount: float
    start: Floats
    horizon: int | None
    pessimism: float

    def estimates(self, policies: Floats, names: tuple[str, ...]) -> Estimates:
        quantities = self.problem.values(policies, self.discount, self.start, self.horizon)[1]
        return Estimates(self.problem, names, quantities)

    def amplification(self, policy: Floats) -> float:
        engine = self.problem.engine
        return float(engine.judge(amplification, engine.model, policy, self.discount, horizon=self.horizon))

    def limit(self, logging: Floats) -> float:
        return float(programs.on_host(amplification_limit, self.amplification(logging), self.discount))

    def search(
        self,
        logging: Floats,
        masks: ActionMasks,
        limit: float,
        optimizer: Any,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Ascent, Floats]:
        """Climb from the logging policy and from some near it, and keep the best."""
        estimator = self.problem.engine.factored(self.discount, self.horizon)
        apply = Partial(_softmax, logging, masks.open_states)

        def climb_from(shifts: Floats) -> tuple[Ascent, Floats]:
            task = (apply, shifts, self.discount, self.start, self.pessimism)
            ascent = self.problem.engine.run(
                climb, estimator, *task, horizon=self.horizon, optimizer=optimizer, steps=steps, solves=steps
            )
            return ascent, programs.run(_softmax, *apply.args, ascent.params)

        best, policy = climb_from(np.zeros_like(logging))
        if np.isnan(best.objective):
            raise self.no_beginning(logging)
        largest = max(np.size(leaf) for leaf in jax.tree.leaves((estimator, self.problem.engine.model)))
        for _ in range(RESTARTS - 1 if largest <= MOST_ENTRIES_FOR_RESTARTS else 0):
            other, other_policy = climb_from(0.5 * rng.standard_normal(logging.shape))
            # A restart must do clearly better, so that ties and round-off leave the result alone.
            margin = 1e-3 * (best.objective - best.curve[0]) + 1e-12 * abs(best.objective)
            if other.objective > best.objective + margin and self.amplification(other_policy) < limit:
                best, policy = other, other_policy
        return best, policy

    def no_beginning(self, logging: Floats) -> NotIdentifiedError:
        estimates = self.estimates(logging[None], ("logging",))
        if self.discount == 1 and not estimates.assessment.ends[0]:
            return never_ends(self.problem, "Under the logging policy, where the search begins")
        cause = (
            "the fitted process is unstable. Lower the discount, use fewer features or add a ridge."
            if np.isfinite(estimates.value + estimates.std_error)[0]
            else self.problem.explain(estimates.quantities, 0)
        )
        return NotIdentifiedError(f"The search cannot begin, since even for the logging policy {cause}")

    def tidied(self, policy: Floats, masks: ActionMasks, limit: float) -> Floats:
        """Remove the traces of other actions that a softmax leaves, unless they are worth something."""
        greedy = np.eye(policy.shape[1])[policy.argmax(axis=1)]
        floor = np.minimum(NEGLIGIBLE_PROBABILITY, policy.max(axis=1, keepdims=True))
        tidy = np.stack([greedy, _normalized(policy * (policy >= floor)), policy])
        tidy = np.where(masks.open_states[:, None], tidy, policy)
        estimates = self.estimates(tidy, ("greedy", "trimmed", "as found"))
        if self.discount == 1 and not estimates.assessment.ends[1]:
            raise never_ends(self.problem, "Under the best policy")
        objective = estimates.value - self.pessimism * estimates.std_error
        slack = 1e-3 * estimates.std_error[2] + 1e-12 * abs(objective[2])
        for row in range(2):
            if objective[row] >= objective[2] - slack and self.amplification(tidy[row]) < limit:
                return tidy[row]
        return policy
