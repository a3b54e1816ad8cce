"""Public calls whose results were recorded on release 16a9079, with `cells_v1*.csv`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import ivope_jax as iv
from ivope_jax import core

from .recording import HERE, Calls, estimates, fields, resampled

CLINIC = iv.simulate.clinic()
TABULAR = iv.simulate.tabular(num_states=4, num_actions=2, num_levels=4, ending=0.15, shock=0.3)
LOW_RANK = iv.simulate.low_rank(num_states=12, num_actions=3, num_features=5, num_levels=4, ending=0.1)
CONTINUOUS = iv.simulate.continuous()
CALLS = Calls()


def fit_checks(fit):
    names = "first_stage_f classical_f joint_f classical_joint_f j_statistic j_p_value num_levels rank"
    return fields(fit.diagnostics(), f"{names} j_degrees_of_freedom thin_share")


def value_checks(result):
    names = "first_stage_f relative_bias spectral_radius amplification allowed_range sigma_min coverage rate"
    return fields(
        result.diagnostics(), f"{names} transition_difference transition_std_error transition_p_value"
    )


def sets(result, **options):
    return {name: found.intervals for name, found in result.robust_set(**options).items()}


def at(world, **changes):
    return {"discount": 0.9, "start": world.start} | changes


def cut_off_episodes():
    logs = TABULAR.episodes(600, 8, seed=3)
    return logs, TABULAR.columns | {"next_state": None, "episode": "episode", "time": "time"}


@CALLS.add
def clinic():
    fit = iv.fit(CLINIC.sample(5000, seed=0), **CLINIC.columns)
    result = fit.evaluate({"high": "high", "low": "low"}, discount=0.9, start="moderate")
    contrast, sensitivity = result.contrast("high", "low"), result.sensitivity(0.1)
    learned = fit.optimize(discount=0.9, start="moderate")
    return {
        "values": estimates(result) | {"cov": result.cov(), "interval": result.conf_int(0.9)},
        "contrast": estimates(contrast) | {"rows needed": contrast.rows_needed(0.5)},
        "states": estimates(result.state_values("high")),
        "actions": estimates(result.action_values("low")),
        "rewards": estimates(fit.coefficients()),
        "naive": estimates(fit.naive().evaluate({"high": "high"}, discount=0.9, start="moderate")),
        "sensitivity": fields(sensitivity, "bias_per_delta interval breakdown"),
        "fit checks": fit_checks(fit),
        "value checks": value_checks(result) | {"visitation": result.diagnostics().visitation("high")},
        "classical sets": sets(result, homoskedastic=True),
        "search": {"sets": sets(result), "band": result.conf_int(simultaneous=True)},
        "draws": resampled(result),
        "optimiser": {"objective": learned.curve.max(), "policy": learned.policy},
    }


@CALLS.add
def horizons():
    fit = iv.fit(CLINIC.sample(5000, seed=0), **CLINIC.columns)
    policies = {"taper": iv.by_step(["high", "high", "low"]), "low": "low"}
    result = fit.evaluate(policies, discount=1, start="moderate", horizon=3)
    return {"values": estimates(result), "amplification": result.diagnostics().amplification}


@CALLS.add
def shared_features():
    fit = iv.fit(LOW_RANK.sample(6000, seed=1), features=LOW_RANK.features, **LOW_RANK.columns)
    result = fit.evaluate(LOW_RANK.policies, **at(LOW_RANK))
    return {
        "values": estimates(result),
        "undiscounted": estimates(fit.evaluate(LOW_RANK.policies, **at(LOW_RANK, discount=1))),
        "horizon": estimates(fit.evaluate(LOW_RANK.policies, **at(LOW_RANK, horizon=4))),
        "coefficients": estimates(result.coefficients("first")),
        "fit checks": fit_checks(fit),
        "value checks": value_checks(result),
    }


@CALLS.add
def large_grid():
    world = iv.simulate.low_rank(num_states=40, num_actions=3, num_levels=4, ending=0.1, strength=0.3)
    fit = iv.fit(world.sample(100_000), features=world.features, **world.columns)
    result = fit.evaluate(world.policies, **at(world))
    return {"values": estimates(result) | {"cov": result.cov()}, "draws": resampled(result)}


@CALLS.add
def estimators():
    logs, found = TABULAR.sample(4000, seed=2), {}
    for name, options in {
        "jackknife": {"method": "jackknife"},
        "efficient": {"method": "efficient"},
        "direct": {"transitions": "direct"},
        "ridge": {"ridge": 1e-3},
    }.items():
        result = iv.fit(logs, **TABULAR.columns, **options).evaluate(TABULAR.policies, **at(TABULAR))
        found[name] = estimates(result)
        if name == "direct":
            found[name] |= value_checks(result)
        if name == "jackknife":
            found["draws"] = resampled(result)
    return found


@CALLS.add
def episodes():
    logs, columns = cut_off_episodes()
    fit, kept = (iv.fit(logs, **columns, censored=choice) for choice in ("drop", "keep"))
    result = fit.evaluate(TABULAR.policies, **at(TABULAR))
    jackknife = iv.fit(logs, **columns, censored="drop", method="jackknife")
    lagged = iv.fit(logs, **columns | {"instrument": ["state", iv.lag("nudge"), "nudge"]}, censored="drop")
    buckets = iv.fit(logs, **columns, censored="drop", cluster_buckets=40)
    return {
        "dropped": estimates(result) | {"interval": result.conf_int(), "rows": fit.num_rows},
        "kept": estimates(kept.evaluate(TABULAR.policies, **at(TABULAR))),
        "first states": estimates(fit.evaluate(TABULAR.policies, discount=0.9, start=iv.FIRST_STATES)),
        "jackknife": estimates(jackknife.evaluate(TABULAR.policies, **at(TABULAR))),
        "lagged": estimates(lagged.evaluate(TABULAR.policies, **at(TABULAR))),
        "buckets": estimates(buckets.evaluate(TABULAR.policies, **at(TABULAR))),
        "fit checks": fit_checks(fit),
        "strength": fields(result.diagnostics(), "first_stage_f relative_bias"),
        "draws": resampled(result),
    }


@CALLS.add
def bandit():
    world = iv.simulate.bandit(num_actions=3, num_levels=6)
    logs = pd.DataFrame(world.sample(3000, seed=4)).assign(times=lambda rows: 1 + rows.index % 3)
    logs.loc[::50, "reward"] = np.nan
    fit = iv.fit(logs, action="action", instrument="nudge", reward="reward", count="times", missing="drop")
    result = fit.evaluate({"a": 0, "b": 1, "mix": {0: 0.5, 2: 0.5}}, discount=0)
    learning, _ = iv.split(logs, by=None, fraction=0.3, seed=5)
    return {
        "values": estimates(result) | {"best": [name in result.best() for name in result.names]},
        "fit checks": fit_checks(fit),
        "split": learning.index.to_numpy()[:20],
    }


@CALLS.add
def unidentified():
    logs = TABULAR.sample(4000, seed=5)
    logs["action"] = np.where(logs["state"] == 3, 0, logs["action"])
    result = iv.fit(logs, **TABULAR.columns).evaluate(
        {"0": 0, "1": 1}, discount=0.9, start=0, unidentified="nan"
    )
    bounds = result.bounds((-5, 5))
    return {
        "values": estimates(result),
        "bounds": fields(bounds, "low high chance") | {"ci": bounds.conf_int()},
    }


def stuck_nudge():
    logs = TABULAR.sample(4000, seed=5)
    return logs | {"nudge": np.where(logs["state"] == 3, 0, logs["nudge"])}


@CALLS.add
def shrunk():
    result = iv.fit(stuck_nudge(), **TABULAR.columns, ridge=1e-4).evaluate({"1": 1}, discount=0.9, start=0)
    return {
        "values": estimates(result),
        "checks": fields(result.diagnostics(), "amplification spectral_radius"),
    }


@CALLS.add
def formulas():
    world, policies = CONTINUOUS, {"flat": 0.5, "rule": lambda rows: 0.3 * rows["state"]}
    logs, columns = world.episodes(400, 6, seed=6), {"features": world.features, **world.columns}
    fit = iv.fit_formula(logs, **columns)
    result = fit.evaluate(policies, **at(world))
    found = {
        "values": estimates(result),
        "contrast": estimates(result.contrast("rule", "flat")),
        "horizon": estimates(fit.evaluate(policies, **at(world, horizon=3))),
        "rewards": estimates(fit.coefficients()),
        "naive": estimates(fit.naive().evaluate(policies, **at(world))),
        "sensitivity": result.sensitivity(0.1).bias_per_delta,
        "fit checks": fit_checks(fit),
        "value checks": value_checks(result),
        "classical sets": sets(result, homoskedastic=True),
        "draws": resampled(result),
    }
    richer = columns | {"instrument": columns["instrument"] + " + lag(nudge) + I(nudge**3)"}
    richer |= {"next_state": None, "episode": "episode", "time": "time", "censored": "drop"}
    for method in ("two_stage", "jackknife", "efficient"):
        panel = iv.fit_formula(logs, **richer, method=method)
        found[method] = estimates(panel.evaluate(policies, **at(world)))
    return found | {"panel checks": fit_checks(panel)}


@CALLS.add
def pure_functions():
    logs, features, policy = LOW_RANK.sample(6000, seed=1), LOW_RANK.features, np.full((12, 3), 1 / 3)
    shared = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
    rows, setting = core.Transitions(instrument=logs["nudge"], **shared), at(LOW_RANK)
    with jax.enable_x64(True):
        summary = core.summarize(rows, num_states=12, num_actions=3, num_instruments=4, crossed=True)
        model = core.fit(core.merge(summary, summary), features)

        def value(summary):
            return core.value(core.fit(summary, features), policy, **setting)

        parts = core.influence_parts(summary, features, policy, **setting)
        draws = core.bootstrap(value, summary, jax.random.key(0), replicates=600)
        std_error = core.std_error(summary, features, policy, **setting)
        ascent = core.optimize(summary, features, jax.nn.softmax, jnp.zeros((12, 3)), **setting)
        return jax.device_get(
            {
                "explained": core.conditional_features(core.rho(summary), features),
                "moments": {
                    "features": core.feature_moment(summary, features),
                    "reward": core.reward_moment(summary, features),
                    "transition": core.transition_moment(summary, features, policy),
                    "one-hot": core.transition_moment(summary, None, policy)[:6],
                },
                "rewards": core.reward_coefficients(model),
                "transitions": core.transition_matrix(model, policy),
                "coefficients": core.value_coefficients(model, policy, discount=0.9),
                "states": core.state_values(model, policy, discount=0.9),
                "actions": core.action_values(model, policy, discount=0.9, horizon=2),
                "gradient": jax.grad(lambda table: core.value(model, table, **setting))(policy),
                "errors": [std_error, jax.jit(lambda s: core.covariance(value, s))(summary)],
                "influence": [part.at(rows)[:10] for part in parts],
                "draws": {"bootstrap spread": draws.std() / std_error},
                "optimiser": {"objective": ascent.objective},
            }
        )


@CALLS.add
def per_row_functions():
    logs = CONTINUOUS.sample(2000, seed=7)
    state, action, nudge, following = (logs[name] for name in ("state", "action", "nudge", "next_state"))

    def terms(state, action):
        return np.column_stack([state**0, state, state**2, action, state * action, action**2])

    features, policy = terms(state, action), terms(following, 0.3 * following)
    setting = {"discount": 0.9, "start": terms(np.ones(1), np.full(1, 0.3))[0]}
    with jax.enable_x64(True):
        summary = core.summarize_rows(
            instrument=terms(state, nudge), reward=logs["reward"], cluster=np.arange(2000) // 5
        )
        model = core.fit(summary, features)
        return jax.device_get(
            {
                "value": core.value(model, policy, **setting),
                "std_error": core.std_error(summary, features, policy, **setting),
                "transitions": core.transition_matrix(model, policy),
            }
        )


def stored_tables():
    """Return the cell tables to store: one of labelled rows, and one of cut-off episodes with a lag."""
    logs, columns = cut_off_episodes()
    columns |= {"instrument": ["state", iv.lag("nudge"), "nudge"], "censored": "keep", "cluster_buckets": 6}
    return {
        "cells_v1.csv": iv.summarize(pd.DataFrame(CLINIC.sample(5000, seed=0)), **CLINIC.columns),
        "cells_v1_episodes.csv": iv.summarize(pd.DataFrame(logs), **columns, states=[3, 2, 1, 0]),
    }


@CALLS.add
def stored_cells():
    clinic, cut_off = (
        iv.fit_cells(pd.read_csv(HERE / name)) for name in ("cells_v1.csv", "cells_v1_episodes.csv")
    )
    return {
        "clinic": estimates(clinic.evaluate({"high": "high", "low": "low"}, discount=0.9, start="moderate")),
        "episodes": estimates(cut_off.evaluate({"0": 0, "1": 1}, discount=0.9, start=0)),
        "first states": cut_off.evaluate({"0": 0}, discount=0.9, start=iv.FIRST_STATES).value,
        "labels": {"states": cut_off.states, "rows": [clinic.num_rows, cut_off.num_rows]},
    }
