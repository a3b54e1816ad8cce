"""Public calls whose results, and the checks that they set off, were recorded on release f7596d0.

A release's results are never recorded again. The next one adds calls of its own, and runs `CALLS.record`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import ivope_jax as iv

from .recording import HERE, Calls, estimates, judged, resampled

PUSH = iv.simulate.push()
TABULAR = iv.simulate.tabular(num_states=4, num_actions=2, num_levels=4, ending=0.15, shock=0.3)
CONTINUOUS = iv.simulate.continuous(strength=2)
USE = {"today": iv.as_logged(), "everyone": 1, "no one": 0}
EIGHT_WEEKS = {"discount": 0.9, "horizon": 8, "start": iv.FIRST_STATES}
PRICES = {"flat": 0.5, "rule": lambda rows: 0.3 * rows["state"]}
CALLS = Calls()


def push_fit(logs, **changes):
    return iv.fit(logs, **PUSH.columns | changes)


@CALLS.add
def readme():
    fit = push_fit(PUSH.episodes(5000, 8, seed=0))
    result = fit.evaluate(USE, **EIGHT_WEEKS, cost={1: 2.3})
    gains = result.contrast(["everyone", "no one"], "today")
    return {
        "values": judged(result) | {"cov": result.cov()},
        "gains": judged(gains) | {"interval": gains.conf_int(), "p": gains.p_value},
        "subgroup": judged(fit.evaluate(USE, **EIGHT_WEEKS | {"start": {"tier": "plus"}})),
        "draws": resampled(gains),
    }


@CALLS.add
def randomized_designs():
    logs, churning = (
        world.episodes(5000, 8, seed=0) for world in (PUSH, iv.simulate.push(selective_churn=0.1))
    )
    fits = {
        "the nudge is the action": push_fit(logs, action="push"),
        "estimated chances": push_fit(logs, instrument=iv.randomized("push")),
        "wrong chances": push_fit(logs, instrument=iv.randomized("push", probability=0.5)),
        "selective churn": push_fit(churning),
    }
    return {name: judged(fit.evaluate(USE, **EIGHT_WEEKS)) for name, fit in fits.items()}


@CALLS.add
def randomized_formula():
    logs = CONTINUOUS.episodes(400, 6, seed=6)
    roles = {"action": "action", "reward": "reward", "episode": "episode", "time": "time", "censored": "keep"}
    fit = iv.fit_formula(
        logs, features="state + action", instrument=iv.randomized("nudge", given=[]), **roles
    )
    return judged(fit.evaluate(PRICES, discount=0.8, start=iv.FIRST_STATES))


@CALLS.add
def weights():
    logs = TABULAR.episodes(600, 8, seed=3)
    rows = len(logs["time"])
    logs |= {"recency": 0.8 ** logs["time"], "wild": np.random.default_rng(0).pareto(1.0, rows)}
    logs |= {"site": logs["episode"] % 40, "week": logs["episode"] % 31 + logs["time"]}
    roles = TABULAR.columns | {"episode": "episode", "time": "time", "weight": "recency"}
    fits = {
        "episodes": iv.fit(logs, **roles),
        "rows": iv.fit(logs, **roles, cluster=False),
        "two ways": iv.fit(logs, **roles, cluster=["site", "week"]),
        "uneven": iv.fit(logs, **roles | {"weight": "wild"}),
    }
    setting = {"discount": 0.9, "start": iv.FIRST_STATES}
    found = {name: judged(fit.evaluate(TABULAR.policies, **setting)) for name, fit in fits.items()}
    stored = iv.fit_cells(pd.read_csv(HERE / "cells_v2.csv"))
    return found | {"stored cells": judged(stored.evaluate({"on": 1}, **setting))}


@CALLS.add
def absorbed():
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(2400), 12)
    effect, (tax, demand, stock) = rng.normal(size=200)[shop] + np.sin(week), rng.normal(size=(3, 2400))
    price = 5 + tax + demand + effect
    logs = {"shop": shop, "week": week, "tax": tax, "price": price, "stock": stock, "size": 1 + shop % 3}
    logs |= {"sales": 20 - price + stock + 2 * demand + effect, "later": stock / 2 + price / 5 + demand}
    design = {"features": "price + stock", "instrument": "tax + stock", "absorb": ["shop", "week"]}
    design |= {"action": "price", "reward": "sales", "next_state": {"stock": "later"}, "cluster": "shop"}
    fit = iv.fit_formula(logs, **design, weight="size")
    result = fit.evaluate({"dear": 6, "cheap": 4}, discount=0.8, start=iv.LOGGED_STATES)
    return {
        "coefficients": estimates(fit.coefficients()),
        "values": judged(result),
        "contrast": judged(result.contrast("dear", "cheap")),
    }


@CALLS.add
def examiners():
    rng = np.random.default_rng(0)
    examiner, hidden = rng.integers(300, size=2400), rng.normal(size=2400)
    approved = 1 * (rng.normal(size=300)[examiner] + hidden > 0)
    logs = {"examiner": examiner, "office": examiner // 10, "approved": approved, "growth": approved + hidden}
    design = {"features": "approved", "instrument": "C(examiner)", "absorb": "office"}
    design |= {"action": "approved", "reward": "growth"}
    methods = ("two_stage", "jackknife")
    return {
        method: judged(iv.fit_formula(logs, **design, method=method).coefficients()) for method in methods
    }


@CALLS.add
def logged_policies_and_costs():
    roles = {"action": "action", "reward": "reward", "episode": "episode", "time": "time", "censored": "drop"}
    formulas = {"features": CONTINUOUS.features, "instrument": CONTINUOUS.columns["instrument"]}
    fit = iv.fit_formula(CONTINUOUS.episodes(400, 6, seed=6), **formulas, **roles)
    policies = {"today": iv.as_logged(), "dearer": iv.as_logged(lambda rows: rows["action"] + 0.2)}
    setting = {"discount": 0.8, "start": iv.FIRST_STATES, "cost": lambda rows, action: 0.1 * action**2}
    result = fit.evaluate(policies, **setting)
    return {
        "values": judged(result),
        "contrast": judged(result.contrast("dearer", "today")),
        "far away": judged(fit.evaluate({"far": 30.0}, **setting)),
    }


def line(params, states):
    return params[0] + params[1] * states[:, 0]


@CALLS.add
def parametric():
    fit = iv.fit_formula(CONTINUOUS.sample(2000, seed=7), features=CONTINUOUS.features, **CONTINUOUS.columns)
    setting = {"discount": 0.8, "start": iv.LOGGED_STATES}
    stack = iv.parametric(line, np.array([[0.5, 0.0], [0.0, 0.3], [1.0, -0.2]]), stacked=True)
    learned = fit.optimize(policy=iv.parametric(line, np.zeros(2)), **setting)
    return {
        "stack": judged(fit.evaluate(stack, **setting)),
        "optimiser": {"objective": learned.curve.max(), "policy": learned.params},
    }


@CALLS.add
def continuous():
    logs = CONTINUOUS.sample(2000, seed=7)
    logs["idle"], logs["next_idle"] = np.random.default_rng(0).normal(size=(2, 2000))
    roles = {"state": ["state", "idle"], "next_state": ["next_state", "next_idle"]}
    roles |= {"action": "action", "instrument": ["nudge", "state", "idle"], "reward": "reward"}

    def too_few(state, action):
        return jnp.concatenate([jnp.ones(1), jax.nn.softplus(state), action[None]])

    fits = {
        "learned": iv.fit_continuous(logs, **roles),
        "given": iv.fit_continuous(logs, **roles, features=too_few),
    }
    setting = {"discount": 0.8, "start": iv.LOGGED_STATES}
    return {name: judged(fit.evaluate(PRICES, **setting)) for name, fit in fits.items()}
