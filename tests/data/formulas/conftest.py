"""One small panel, fitted mostly with six features and six instruments so that little is compiled."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv


def _logs():
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(600), 10)
    tax, hidden, noise = rng.standard_normal((3, 600))
    price = 2 + tax + hidden / 2
    stock = np.tile(rng.integers(5, 15, (60, 1)), (1, 11))
    for step in range(10):
        stock[:, step + 1] = np.rint(3 + 0.5 * stock[:, step] + price[week == step] + rng.normal(size=60))
    now, region = stock[:, :-1].ravel(), np.array(["east", "north", "south"])[shop % 3]
    profit = price + 0.3 * now - 0.01 * now**2 + shop % 3 + hidden + noise
    columns = {"shop": shop, "week": week, "stock": now, "later": stock[:, 1:].ravel(), "region": region}
    return pd.DataFrame(columns | {"tax": tax, "price": price, "profit": profit, "done": week == 9})


@pytest.fixture(scope="session")
def shops():
    logs, state = _logs(), "stock + I(stock**2) + C(region)"
    policies = {"flat": 2.0, "rule": lambda rows: 1 + 0.1 * np.asarray(rows["stock"])}
    roles = {"action": "price", "reward": "profit", "episode": "shop", "time": "week", "terminal": "done"}

    def fit(data=logs, state=state, **options):
        formulas = {"features": f"price + {state}", "instrument": f"tax + {state}"}
        return iv.fit_formula(data, **(formulas | roles | options))

    def numbers(fit, policies=policies, **options):
        result = fit.evaluate(policies, **({"discount": 0.9, "start": iv.FIRST_STATES} | options))
        return np.array([result.value, result.std_error])

    base = fit()
    return SimpleNamespace(logs=logs, fit=fit, numbers=numbers, base=base, expected=numbers(base))
