"""Absorbed effects: speed beside pyfixest, and the coverage of an examiner design.

    python -m benchmarks.absorb speed
    python -m benchmarks.absorb examiners
    python -m benchmarks.absorb patents patent_examiners.csv

The file is the data of Farre-Mensa, Hegde and Ljungqvist (2020), as Kolesár's ManyIV has it.
"""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ivope_jax as iv
from benchmarks.harness import compare, peak_gigabytes, print_machine, timed


def customers(rows: int) -> pd.DataFrame:
    """Return logs with effects for 100,000 customers and 100 weeks."""
    rng = np.random.default_rng(0)
    customer, week = rng.integers(10**5, size=rows), rng.integers(100, size=rows)
    effect = rng.normal(size=10**5)[customer] + rng.normal(size=100)[week]
    hidden, tax, stock, noise = rng.normal(size=(4, rows))
    price = tax + hidden + effect / 2
    columns = {"customer": customer, "week": week, "stock": stock, "tax": tax, "price": price}
    return pd.DataFrame(columns | {"sales": effect + stock - price + hidden + noise})


def price_effects(logs: pd.DataFrame) -> Any:
    formulas = {"features": "price + stock", "instrument": "tax + stock", "absorb": ["customer", "week"]}
    table = iv.fit_formula(
        logs, **formulas, action="price", reward="sales", cluster="customer"
    ).coefficients()
    return table.value, table.std_error


def peer(logs: pd.DataFrame) -> Any:
    import pyfixest

    # Its leanest settings. Singletons stay, so that both count the same clusters.
    options = {"lean": True, "copy_data": False, "store_data": False, "fixef_rm": "none"}
    formula, factors = "sales ~ stock | customer + week | price ~ tax", pyfixest.ssc(k_adj=False)
    result = pyfixest.feols(formula, logs, {"CRV1": "customer"}, ssc=factors, **options)
    return result.coef()[["price", "stock"]].to_numpy(), result.se()[["price", "stock"]].to_numpy()


def speed() -> None:
    for rows, repeats in ((10**6, 3), (10**7, 2)):
        logs = customers(rows)
        timings = (timed(partial(job, logs), repeats) for job in (price_effects, peer))
        # Ours raises each score for the leverage of its week, which is about 100 over the rows.
        compare(f"{rows:,} rows, effects of 100,000 and 100 levels, clustered", *timings, target=1, rtol=1e-4)
    print(f"peak memory of either {peak_gigabytes():.1f} GB")


def applications(seed: int, varied: bool) -> pd.DataFrame:
    """Return 4,000 decisions by 500 examiners in 50 offices, over 8 years. Approval is worth 1 on average.

    If `varied`, caseloads, noise and the worth of approval all differ.
    """
    rng, design = np.random.default_rng(seed), np.random.default_rng(0)
    load = design.lognormal(0, 0.8 * varied, 500)
    examiner, year = design.choice(500, 4000, p=load / load.sum()), design.integers(8, size=4000)
    office, (hidden, noise, worth) = examiner // 10, rng.normal(size=(3, 4000))
    effect = design.normal(size=(50, 8))[office, year]
    approved = 0.6 * design.normal(size=500)[examiner] + effect / 2 + hidden > 0
    outcome = effect + approved * (1 + varied * worth) + hidden + noise * (1 + varied * (examiner % 3) / 2)
    columns = {"examiner": examiner, "office": office, "year": year}
    return pd.DataFrame(columns | {"approved": approved.astype(int), "outcome": outcome})


def examiners(logs: int = 300) -> None:
    design = {"features": "approved", "instrument": "C(examiner)", "absorb": [("office", "year")]}
    for varied in (False, True):
        for method in ("two_stage", "auto", "jackknife"):
            found = []
            for seed in range(1, logs + 1):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    data = applications(seed, varied)
                    fit = iv.fit_formula(data, **design, action="approved", reward="outcome", method=method)
                    table = fit.coefficients()
                found.append((table.value[0] - 1, table.std_error[0], bool(caught)))
            error, std_error, warned = np.transpose(found)
            print(
                f"{'varied' if varied else 'even'}, {method}: bias {error.mean():.3f}, spread "
                f"{error.std():.3f}, std. error {std_error.mean():.3f}, coverage "
                f"{np.mean(abs(error) < 1.96 * std_error):.1%}, warned {warned.mean():.0%}",
                flush=True,
            )


def patents(path: str) -> None:
    design = {
        "features": "dallowed",
        "instrument": "C(examiner)",
        "absorb": "ind_year",
        "method": "jackknife",
    }
    roles, data = {"action": "dallowed", "reward": "ln_total_patents_appl"}, pd.read_csv(path)
    timing = timed(lambda: iv.fit_formula(data, **design, **roles).coefficients(), repeats=0)
    print(timing.answer, f"{timing.first:.0f} s; peak memory {peak_gigabytes():.2f} GB (target 2)", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", choices=("speed", "examiners", "patents"), default="speed")
    parser.add_argument("file", nargs="?")
    arguments = parser.parse_args()
    print_machine()
    jobs = {"speed": speed, "patents": partial(patents, arguments.file)}
    jobs.get(arguments.job, examiners)()


if __name__ == "__main__":
    main()
