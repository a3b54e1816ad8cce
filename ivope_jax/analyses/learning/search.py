"""Learning a policy from a fit: a softmax over the viable actions, begun at the logging policy."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ...core.learning import rules
from ...core.learning.ascent import Ascent
from ...core.learning.goals import Goal, ModelGoal
from ...core.learning.optimize import climb
from ...core.statistics.stability import amplification, amplification_limit
from ...data.policies.action_terms import TableTerms
from ...data.policies.allowed import allowed_table
from ...data.policies.labels import action_columns, state_columns
from ...data.policies.logged import logged_shares
from ...data.rows.outcomes import alone
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import NotIdentifiedError
from ...problems.estimates import Solved
from ...problems.evaluating import evaluate
from ...problems.finite import FiniteMap
from ...problems.model_estimates import ModelEstimates
from ...problems.observed.estimates import ObservedReturns
from ...problems.problem import Problem
from ...runtime import programs
from .action_masks import ActionMasks, action_masks, never_ends
from .gains import gains_by_state
from .learned import LearnedPolicy
from .learned_table import LearnedTable
from .observed import return_goal
from .report import describe_policy, searched
from .settings import Settings

if TYPE_CHECKING:
    from .limits import Limited

# Restarts are for fits whose largest table is so small that they cost next to nothing.
RESTARTS, MOST_ENTRIES_FOR_RESTARTS = 4, 2**17
NEGLIGIBLE_PROBABILITY = 0.005
# Within limits, the first step changes no probability by more.
FIRST_REACH = 0.25


def learn(
    problem: Problem, finite: FiniteMap, settings: Settings, start: Any, allowed: Any, cost: object
) -> LearnedPolicy:
    """Do the work of `Fit.optimize`, without `policy=`."""
    discount, horizon = settings.discount, settings.horizon
    rng, cells, start = np.random.default_rng(settings.seed), problem.logs, finite.read_start(start)

    def task_of(example: Solved, cost: object, pessimism: float) -> _Task:
        setting = {"discount": discount, "start": start, "horizon": horizon, "cost": cost, "like": example}
        return _Task(example, partial(evaluate, example.problem.gross, **setting), pessimism)

    example = evaluate(
        problem.earning(settings.outcome), finite.any_policy()[None], discount, start, horizon, cost
    )
    task = task_of(example, cost, settings.pessimism)
    masks = task.masks(allowed_table(allowed, *finite.labels))
    counts = np.zeros(masks.allowed.shape)
    np.add.at(counts, (cells.state, cells.action), cells.count)
    # One imaginary row in each state lets every action begin with some chance.
    overall = counts.sum(axis=0) + 1
    logging, limited = _normalized(masks.taken * (counts + overall / overall.sum())), None
    if settings.limits:
        others = {
            name: task_of(example.earning(alone(name)), None, -settings.margin) for name in settings.limits
        }
        limited = task.search_within(others, logging, masks, settings)
        ascent, policy = limited.ascent, limited.ascent.params
    else:
        limit = task.limit(logging)
        ascent, policy = task.search(logging, masks, limit, settings.optimizer, settings.steps, rng)
        policy = task.tidied(policy, masks, limit)

    estimates = task.estimates_of({"learned": policy})
    return LearnedTable(
        **searched(estimates, settings, ascent, limited, describe_policy(finite, policy, masks, horizon)),
        _states=finite.listed_labels[0],
        _actions=finite.listed_labels[1],
        _columns=state_columns(cells),
        _action_columns=action_columns(cells),
        _policy=policy,
        _usual=int(overall.argmax()) if allowed is None else None,
        _gains=partial(gains_by_state, estimates.problem, policy, discount, start, horizon),
    )


def _normalized(weights: Any) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


def _softmax(logging: Array, open_states: Array, shifts: Array) -> Array:
    """Shift the logging policy's logits. Masked actions keep a probability of exactly zero."""
    return jax.nn.softmax(jnp.log(logging) + jnp.where(open_states[:, None], shifts, 0))


@dataclass(frozen=True, eq=False)
class _Task:
    """What is to be maximised: estimates like the `example`."""

    example: Solved
    estimates_of: Callable[[object], Solved]
    pessimism: float

    @property
    def problem(self) -> Problem:
        return self.example.problem

    @property
    def discount(self) -> float:
        return self.example.quantities.discount

    @property
    def horizon(self) -> int | None:
        return self.example.quantities.horizon

    @property
    def uses_model(self) -> bool:
        return not isinstance(self.example, ObservedReturns) or self.example.study.episodes.has_tail

    def estimates(self, policies: Floats) -> Solved:
        """The model's search takes the start as known."""
        found = self.estimates_of(policies)
        known = found.quantities.taken_as_known() if isinstance(found, ModelEstimates) else None
        return replace(found, quantities=known) if known else found

    def masks(self, allowed: Mask) -> ActionMasks:
        masks, start = ActionMasks(allowed, allowed, allowed), self.example.quantities.start
        if self.uses_model:
            masks = action_masks(self.problem, allowed, start, self.discount, self.horizon)
        if not isinstance(self.example, ObservedReturns):
            return masks
        seen = self.example.study.support.pairs()
        return ActionMasks(allowed, masks.identified & seen, masks.viable & seen)

    def amplification(self, policy: Floats) -> float:
        if not self.uses_model:
            return 1.0
        engine = self.problem.engine
        return float(engine.judge(amplification, engine.model, policy, self.discount, horizon=self.horizon))

    def goal(self, weights: Partial, steps: int) -> Goal:
        example, engine, apply = self.example, self.problem.engine, weights
        if self.problem.logs.forced is not None:
            free, forced = np.hsplit(logged_shares(self.problem.logs, forced_apart=True), 2)
            apply = Partial(rules.where_free, free.sum(axis=1, keepdims=True), forced, weights)
        if isinstance(example, ObservedReturns):
            terms = cast(TableTerms, example.study.design.terms)
            return return_goal(example.study, terms.state, terms.table, weights, apply, self.pessimism)
        return ModelGoal(
            estimator=engine.factored(self.discount, self.horizon),
            apply=apply,
            start=example.quantities.start,
            discount=self.discount,
            pessimism=self.pessimism,
            horizon=engine.loop(self.horizon, steps),
        )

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
        apply = Partial(_softmax, logging, masks.open_states)
        goal = self.goal(apply, steps)

        def climb_from(shifts: Floats) -> tuple[Ascent, Floats]:
            ascent = self.problem.engine.run(climb, goal, shifts, optimizer=optimizer, steps=steps)
            return ascent, programs.run(_softmax, *apply.args, ascent.params)

        best, policy = climb_from(np.zeros_like(logging))
        if np.isnan(best.objective):
            raise self.no_beginning(logging)
        model = self.problem.engine.model if self.uses_model else None
        largest = max(np.size(leaf) for leaf in jax.tree.leaves((goal, model)))
        for _ in range(RESTARTS - 1 if largest <= MOST_ENTRIES_FOR_RESTARTS else 0):
            other, other_policy = climb_from(0.5 * rng.standard_normal(logging.shape))
            # A restart must do clearly better, so that ties and round-off leave the result alone.
            margin = 1e-3 * (best.objective - best.curve[0]) + 1e-12 * abs(best.objective)
            if other.objective > best.objective + margin and self.amplification(other_policy) < limit:
                best, policy = other, other_policy
        return best, policy

    def search_within(
        self, others: Mapping[Hashable, "_Task"], logging: Floats, masks: ActionMasks, settings: Settings
    ) -> "Limited":
        """Move the probabilities themselves, since the best policy within limits mixes its actions."""
        from scipy import sparse  # Other searches are spared these imports.

        from .limits import search_within
        from .linear_steps import Region

        def policy_at(point: Floats) -> Floats:
            return _normalized(np.where(point < 1e-7, 0, point).reshape(logging.shape))

        def judge(policy: Floats) -> dict[Hashable, Solved]:
            return {name: task.estimates_of({"learned": policy}) for name, task in others.items()}

        (states, actions), fixed = logging.shape, ~masks.open_states[:, None]
        low, high = np.where(fixed, logging, 0).ravel(), np.where(fixed, logging, masks.taken).ravel()
        region = Region(
            FIRST_REACH,
            low,
            high,
            sparse.csr_array(sparse.kron(sparse.eye_array(states), np.ones((1, actions)))),
        )
        goals = [task.goal(Partial(jnp.asarray), settings.steps) for task in (self, *others.values())]
        found = search_within(
            self.problem.engine, goals, policy_at, None, logging.ravel(), region, judge, settings
        )
        if found is None:
            raise self.no_beginning(logging)
        return found

    def no_beginning(self, logging: Floats) -> NotIdentifiedError:
        estimates = self.estimates(logging[None])
        if self.discount == 1 and _never_ends(estimates, 0):
            return never_ends(self.problem, "Under the logging policy, where the search begins")
        cause = (
            "The fitted process is unstable. Lower the discount, use fewer features or add a ridge."
            if np.isfinite(estimates.value + estimates.std_error)[0]
            else replace(estimates, names=("logging",)).explain(0)
        )
        return NotIdentifiedError(f"The search cannot begin, even at the logging policy. {cause}")

    def tidied(self, policy: Floats, masks: ActionMasks, limit: float) -> Floats:
        """Remove the traces of other actions that a softmax leaves, unless they are worth something."""
        greedy = np.eye(policy.shape[1])[policy.argmax(axis=1)]
        floor = np.minimum(NEGLIGIBLE_PROBABILITY, policy.max(axis=1, keepdims=True))
        tidy = np.stack([greedy, _normalized(policy * (policy >= floor)), policy])
        tidy = np.where(masks.open_states[:, None], tidy, policy)
        estimates = self.estimates(tidy)
        if self.discount == 1 and _never_ends(estimates, 1):
            raise never_ends(self.problem, "Under the best policy")
        objective = estimates.value - self.pessimism * estimates.std_error
        slack = 1e-3 * estimates.std_error[2] + 1e-12 * abs(objective[2])
        for row in range(2):
            if objective[row] >= objective[2] - slack and self.amplification(tidy[row]) < limit:
                return tidy[row]
        return policy


def _never_ends(estimates: Solved, row: int) -> bool:
    return isinstance(model := estimates.by_model, ModelEstimates) and not model.assessment.ends[row]
