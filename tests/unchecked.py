"""The rows of an evaluation before any is computed, so that asking about them compiles next to nothing."""

from ivope_jax.problems.evaluating import starting_from
from ivope_jax.problems.model_estimates import ModelEstimates


def unchecked(fit, discount, start, horizon=None):
    problem = fit._problem
    start = problem.feature_map.read_start(start)
    names, quantities = problem.values({"a": 0, "b": 1}, discount, start, horizon)
    return ModelEstimates(problem, names, starting_from(quantities, start, problem))
