"""Every core function lowers for CUDA and TPU, with no call to the host. That needs no such device."""

import inspect
import re

import jax
import numpy as np
import pytest
from reference import SIZES, random_problem, random_rows

from ivope_jax import core

ROWS, (FEATURES, POLICY, START) = random_rows(200), random_problem()
AT = {"discount": 0.9, "start": START}
COINS = np.indices((20, 2)).sum(axis=0) % 2
EPISODES = core.Episodes(state=COINS, action=COINS, nudge=COINS, reward=COINS, chances=0 * COINS + 0.5)


def value(summary, **options):
    return core.value(core.fit(summary, FEATURES, **options), POLICY, **AT)


def on_model(function, *arguments, **options):
    return lambda summary: function(core.fit(summary), *arguments, **options)


def wide(state, action):
    return jax.nn.one_hot(2 * state + action, 256)


def on_functions(summary):
    state, action = np.indices((2**12, 2)).reshape(2, -1) % 2  # Enough rows to be solved by iteration.
    features = core.feature_function(wide, state=state, action=action, next_state=state, actions=np.arange(2))
    policies = jax.tree_util.Partial(lambda table, states: table[states], np.full((8, 2, 2), 0.5))
    summary = core.summarize_rows(instrument=core.by_rows(wide, state, action), reward=state)
    return core.evaluate(summary, features, policies, discount=0.9, start=np.arange(2))


CALLS = {
    "by_rows": lambda summary: core.summarize_rows(instrument=core.by_rows(abs, POLICY), reward=START),
    "feature_function": on_functions,
    "summarize": lambda summary: core.summarize(ROWS, **SIZES, max_cells=500),
    "summarize_rows": lambda summary: core.summarize_rows(instrument=POLICY, reward=START),
    "mean": lambda summary: core.mean(core.summarize_rows(instrument=POLICY, reward=START), POLICY),
    "merge": lambda summary: core.merge(summary, summary),
    "rho": core.rho,
    "conditional_features": lambda summary: core.conditional_features(core.rho(summary), FEATURES),
    "feature_moment": core.feature_moment,
    "reward_moment": core.reward_moment,
    "transition_moment": lambda summary: core.transition_moment(summary, FEATURES, POLICY),
    "fit": lambda summary: [
        value(summary, **options)
        for options in ({"method": "jackknife"}, {"method": "efficient"}, {"transitions": "direct"})
    ],
    "reward_coefficients": on_model(core.reward_coefficients),
    "transition_matrix": on_model(core.transition_matrix, POLICY),
    "value": on_model(core.value, POLICY, **AT, horizon=3),
    "value_coefficients": on_model(core.value_coefficients, POLICY, discount=0.9),
    "action_values": on_model(core.action_values, POLICY, discount=0.9),
    "state_values": on_model(core.state_values, POLICY, discount=0.9),
    "std_error": lambda summary: core.std_error(summary, None, POLICY, **AT),
    "evaluate": lambda summary: core.evaluate(summary, FEATURES, POLICY[None], **AT),
    "influence_parts": lambda summary: core.influence_parts(summary, FEATURES, POLICY, **AT),
    "influence": lambda summary: core.influence(value, summary).at(ROWS),
    "covariance": lambda summary: core.covariance(value, summary),
    "bootstrap": lambda summary: core.bootstrap(value, summary, jax.random.key(0), replicates=600),
    "optimize": lambda summary: core.optimize(summary, FEATURES, jax.nn.softmax, np.log(POLICY), **AT),
    "feature_loss": lambda summary: core.feature_loss(summary, FEATURES, POLICY, discount=0.9),
    "first_stage_f": lambda summary: core.first_stage_f(summary, FEATURES),
    "hansen_test": lambda summary: core.hansen_test(summary, FEATURES),
    "anderson_rubin_test": lambda summary: core.anderson_rubin_test(summary, FEATURES, POLICY, value=0, **AT),
    "corrected_returns": lambda summary: core.corrected_returns(EPISODES, np.eye(2)[None], discount=0.9),
    "nudge_basis": lambda summary: core.nudge_basis(EPISODES, num_states=2),
}


def test_no_function_is_left_out():
    assert set(CALLS) == {name for name in core.__all__ if not inspect.isclass(getattr(core, name))}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_it_lowers(name):
    traced = jax.jit(lambda rows: CALLS[name](core.summarize(rows, **SIZES))).trace(ROWS)
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert not re.search(r"custom_call @\w*(callback|lapack)", program), platform
