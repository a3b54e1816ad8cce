"""Learning a parametric policy, through its weights on a set of actions. No formula is differentiated."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from ...core.learning import rules
from ...core.learning.ascent import Ascent
from ...core.learning.coordinates import climb_evenly, even_axes
from ...core.learning.goals import Goal, ModelGoal
from ...core.learning.optimize import climb
from ...data.formulas.action_terms import RowTerms
from ...data.formulas.choices import Choice, Chooser
from ...data.formulas.forced import Forced
from ...data.formulas.frames import DistinctRows
from ...data.formulas.probe_states import ProbeStates
from ...data.formulas.variables import stack, take
from ...data.matrices.layout import dense
from ...data.matrices.padding import padded
from ...data.policies.parametric import Parametric
from ...data.rows.outcomes import alone
from ...data.tables.columns import Floats
from ...data.tables.tables import located
from ...errors import InputError, NotIdentifiedError, listing
from ...problems.estimates import Estimates
from ...problems.evaluating import evaluate
from ...problems.formula import FormulaMap
from ...problems.observed.corrections import Study
from ...problems.observed.estimates import ObservedReturns
from ...problems.problem import Problem
from ...runtime.quantities import looks_ahead
from .action_set import ActionSet, first_policy
from .clipping import MOSTLY_CLIPPED, edge_of_range, moved_into_range
from .learned import LearnedPolicy
from .learned_rule import LearnedRule
from .observed import return_goal
from .report import describe_parameters, searched
from .settings import Settings

if TYPE_CHECKING:
    from .limits import Limited

# Up to so many are searched in even coordinates. More begin by steps of this size.
FEW_PARAMETERS, NETWORK_STEP = 32, 0.01


def learn_parameters(
    problem: Problem, settings: Settings, policy: Any, actions: Any, start: Any, cost: Any
) -> LearnedPolicy:
    """Do the work of `Fit.optimize`, with `policy=`."""
    first = first_policy(policy)
    doubts = _held_fixed(first)
    problem.require_evaluable(settings.discount, settings.horizon)
    task = _Task(problem.earning(settings.outcome), settings, problem.feature_map.read_start(start), cost)
    choices = ActionSet.of(task.formula, first, actions, task.states)
    first, remarks, limited = replace(first, _encoding=choices.encoding), [], None
    if choices.clipped(first, task.states) > MOSTLY_CLIPPED:
        first = moved_into_range(first, choices, task.states)
        remarks.append("The first policy's actions were outside their range, so the search began nearer it.")

    if settings.limits:
        others = {
            name: replace(task, problem=problem.earning(alone(name)), cost=None) for name in settings.limits
        }
        limited = task.search_within(others, first, choices)
    ascent = limited.ascent if limited else task.search(first, choices)
    if np.isnan(ascent.objective):
        raise task.no_beginning(first)
    if not limited and choices.clipped(first._with(ascent.params), task.states) > MOSTLY_CLIPPED:
        # A long step may have passed the summit and landed where all is flat, so come back from the edge.
        edge = edge_of_range(first, first._with(ascent.params), choices, task.states)
        ascent = _better(ascent, task.search(edge, choices))
    learned = first._with(ascent.params)
    if not (np.ptp(ascent.curve) or ascent.blocked):
        doubts.append(
            "The search gained nothing. Unless the first policy was the best, its gradient is zero, as with "
            "argmax, a threshold or a network of zeros. Make it smooth, or begin at other parameters."
        )
    if share := choices.clipped(learned, task.states):
        remarks.append(
            f"Its action is clipped in {share:.1%} of the states, which .params alone will not do."
        )
    estimates = task.estimates(learned)
    doubts += _misled(estimates, ascent, settings.pessimism)
    described = describe_parameters(learned, settings.horizon, doubts + remarks)
    return LearnedRule(
        **searched(estimates, settings, ascent, limited, described, *doubts),
        _learned=learned,
        _probes=ProbeStates.of(learned, choices.encoding, task.formula.frames.logged.frame),
    )


def _misled(estimates: Estimates, ascent: Ascent, pessimism: float) -> list[str]:
    """Warn if the search climbed something other than what `evaluate` reports."""
    value, error = estimates.value[0], estimates.std_error[0]
    gap = abs(ascent.objective - (value - pessimism * error))
    return [
        f"The search's objective is {gap:.3g} away from that of the evaluated policy, so it may not be the "
        "best. Search again from it. If it returns actions, list 17 or more near them in actions=."
    ] * bool(gap > (2 + pessimism) * error + 1e-6 * abs(value))


def _better(first: Ascent, second: Ascent) -> Ascent:
    if not second.objective > first.objective:
        return first
    curve: Any = np.concatenate([first.curve[: int(first.steps) + 1], second.curve])
    return replace(second, curve=curve, steps=first.steps + 1 + second.steps)


def _held_fixed(policy: Parametric) -> list[str]:
    """Refuse a policy with nothing to learn, and name any integers that may have been meant as floats."""
    cure = "Write those that are to be learned as floats, such as 1.0."
    if not any(leaf.size for leaf in jax.tree.leaves(policy._free)):
        raise InputError(f"The parameters of policy= hold no floats, so there is nothing to learn. {cure}")
    whole = [
        f"params{jax.tree_util.keystr(path)}"
        for path, leaf in jax.tree.leaves_with_path(policy.params)
        if type(leaf) is int or (isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind == "i")
    ]
    return [f"Integers are held fixed: {listing(whole)}. {cure}"] * bool(whole)


@cache
def _default_optimizer(few: bool) -> Any:
    """Always the same object, by which the compiled search is found again."""
    import optax

    # Intercepts and slopes trade off along narrow ridges, which take curvature to follow. For a network, the
    # line search more than doubles the work of a step and gains nothing.
    return optax.lbfgs() if few else optax.rprop(NETWORK_STEP)


@dataclass(frozen=True, eq=False)
class _Task:
    """What is to be maximised."""

    problem: Problem
    settings: Settings
    start: Any
    cost: Any

    @property
    def formula(self) -> FormulaMap:
        return cast(FormulaMap, self.problem.feature_map)

    @property
    def setting(self) -> tuple[float, Any, int | None]:
        return self.settings.discount, self.start, self.settings.horizon

    @cached_property
    def opening(self) -> DistinctRows:
        return self.formula.start_states(self.start, self.settings.discount)

    @property
    def arrivals(self) -> pd.DataFrame | None:
        """The next states, if any of them matter."""
        arrivals, future = (
            self.formula.frames.arrivals,
            looks_ahead(self.settings.discount, self.settings.horizon),
        )
        return arrivals if future and arrivals is not None and len(arrivals) else None

    @cached_property
    def states(self) -> pd.DataFrame:
        """All those in which the policy acts."""
        return self.opening.frame if self.arrivals is None else stack(self.opening.frame, self.arrivals)

    def estimates(self, policy: Parametric) -> Estimates:
        """Evaluate a policy as `Fit.evaluate` does."""
        return evaluate(self.problem, {"learned": policy}, *self.setting, self.cost)

    def goal_from(self, first: Parametric, choices: ActionSet, pessimism: float) -> Goal:
        problem = self.problem.adapted({"first": first}, *self.setting)
        if self.cost is not None:  # The features must represent it for every action that the search may take.
            each = problem.values({label: label for label in choices.labels}, *self.setting)[1]
            problem = problem.charging(self.cost, each)
        with located("The actions that the search chooses among, which actions= can change"):
            return self.goal(problem, first, choices, pessimism)

    def search_within(
        self, others: Mapping[Hashable, "_Task"], first: Parametric, choices: ActionSet
    ) -> "Limited":
        from .limits import search_within  # Other searches are spared SciPy's solver.
        from .linear_steps import Region

        engine, settings, (leaves, structure) = (
            self.problem.engine,
            self.settings,
            jax.tree.flatten(first._free),
        )
        flat, cuts = (
            np.concatenate([np.ravel(x) for x in leaves], dtype=float),
            np.cumsum([x.size for x in leaves]),
        )
        few = len(flat) <= FEW_PARAMETERS
        axes = (
            engine.run(even_axes, first._free, choices.outputs(first, self.states), choices.knots)
            if few
            else None
        )

        def params_at(point: Floats) -> object:
            parts = np.split(flat + (point if axes is None else axes @ point), cuts[:-1])
            return jax.tree.unflatten(
                structure, [x.reshape(leaf.shape) for x, leaf in zip(parts, leaves, strict=True)]
            )

        def judge(params: object) -> dict[Hashable, Estimates]:
            return {name: task.estimates(first._with(params)) for name, task in others.items()}

        goals = [self.goal_from(first, choices, settings.pessimism)]
        goals += [task.goal_from(first, choices, -settings.margin) for task in others.values()]
        region = Region(0.5 if few else NETWORK_STEP)
        if (
            found := search_within(engine, goals, params_at, axes, 0 * flat, region, judge, settings)
        ) is None:
            raise self.no_beginning(first)
        return found

    def search(self, first: Parametric, choices: ActionSet) -> Ascent:
        problem, settings, goal = (
            self.problem,
            self.settings,
            self.goal_from(first, choices, self.settings.pessimism),
        )
        few = sum(leaf.size for leaf in jax.tree.leaves(first._free)) <= FEW_PARAMETERS
        options = {"optimizer": settings.optimizer or _default_optimizer(few), "steps": settings.steps}
        # A user's optimiser has a step size in the parameters' own units.
        if few and settings.optimizer is None:
            rule = choices.outputs(first, self.states), choices.knots
            return problem.engine.run(climb_evenly, goal, first._free, *rule, **options)  # type: ignore[no-any-return]
        return problem.engine.run(climb, goal, first._free, **options)  # type: ignore[no-any-return]

    def goal(self, problem: Problem, first: Parametric, choices: ActionSet, pessimism: float) -> Goal:
        settings, features = self.settings, cast(FormulaMap, problem.feature_map).rows
        frames, (opening, forced) = (
            self.formula.frames,
            self.formula.opening(self.start, settings.discount, False),
        )
        chooser = Chooser(frames, features.actions)
        actions = [chooser.ask(label, self.opening.frame, "actions=")[0].action for label in choices.labels]

        def mixed(mixing: Partial, states: pd.DataFrame) -> Partial:
            return Partial(rules.mixed, mixing, choices.outputs(first, states), choices.knots)

        def after_cells() -> Partial:
            if self.arrivals is None:
                return Partial(rules.constant, problem.feature_map.any_policy())
            at_arrivals = mixed(features.mixing(self.arrivals, actions), self.arrivals)
            apply = Partial(rules.after_rows, at_arrivals, padded(frames.successor, "edge"))
            if (later := Forced.after_cells(frames, features.actions)) is None:
                return apply
            going, chance = frames.successor >= 0, np.zeros((len(frames.successor), 1))
            kept = np.zeros((len(going), features.policy_width))
            states = take(self.arrivals, frames.successor[going])
            kept[going], chance[going, 0] = dense(features.following(states, (later.action,))), later.chance
            return Partial(rules.where_free, padded(1 - chance, "edge"), padded(chance * kept, "edge"), apply)

        example = self.estimates(first) if problem.nudges else None
        if isinstance(example, ObservedReturns):
            study = Study.of(problem, self.start, example.quantities)
            terms = cast(RowTerms, study.design.terms)
            states = terms.distinct_states()
            table = np.stack([terms.under(states.frame, (Choice(x, np.ones(1)),)) for x in actions], axis=1)
            later = after_cells() if study.episodes.has_tail else None
            weights = mixed(Partial(jnp.asarray), states.frame)
            return return_goal(study, states.kinds, table, weights, later, pessimism)

        share, states = opening.count / opening.count.sum(), opening.frame[list(self.opening.frame)]
        free = share * (1 - forced.chance) if forced else share
        start = mixed(features.mean_features(states, free, actions), states)
        if forced:
            kept = (share - free) @ features.expected(states, (forced.action,))
            start = Partial(rules.where_free, free.sum(), kept, start)
        return ModelGoal(
            estimator=problem.engine.factored(settings.discount, settings.horizon),
            apply=after_cells(),
            start=start,
            discount=settings.discount,
            pessimism=pessimism,
            horizon=problem.engine.loop(settings.horizon, settings.steps),
        )

    def no_beginning(self, first: Parametric) -> ValueError:
        estimates = self.estimates(first)
        if not np.isfinite(estimates.value + estimates.std_error)[0]:
            cause = replace(estimates, names=("first",)).explain(0)
            return NotIdentifiedError(
                f"The search cannot begin, since the first policy has no value. {cause}"
            )
        return NotIdentifiedError(
            "The search cannot begin: under the first policy the fitted process is unstable, or the gradient "
            "is not finite. Begin nearer the logging policy, lower the discount, or look for a root or a "
            "logarithm of zero in the policy's function."
        )
