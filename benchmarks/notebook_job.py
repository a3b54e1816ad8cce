"""An analyst's first questions, for `first_answers` to run in a fresh process under any release.

It prints each step's seconds and answers as JSON.
"""

import json
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any


def steps(folder: str) -> Iterator[tuple[str, Any]]:
    import pandas as pd

    import ivope_jax as iv

    yield "import", []
    world = iv.simulate.clinic()
    fit = iv.fit(pd.read_csv(f"{folder}/clinic.csv"), **world.columns, episode="patient", time="visit")
    at = {"discount": 0.9, "start": world.start}
    result = fit.evaluate(world.policies, **at)
    yield "evaluate", [*result.value, *result.std_error]
    str(result.summary())
    yield "summary", []
    gain = result.contrast("always high", "always low")
    yield "contrast", [*gain.value, *gain.std_error]
    near, far = (fit.evaluate(world.policies, **at, horizon=horizon) for horizon in (5, 20))
    yield "two horizons", [*near.value, *near.std_error, *far.value, *far.std_error]
    str(fit.diagnostics()), str(result.diagnostics())
    yield "both diagnostics", []
    result.bootstrap()
    yield "bootstrap", []
    result.robust_set()
    yield "robust set", []
    fit.optimize(**at)
    yield "optimize", []
    panel = iv.fit_formula(
        pd.read_csv(f"{folder}/cigarettes.csv"),
        features="price + habit + C(state) + C(year)",
        instrument="tax + habit + C(state) + C(year)",
        action="price",
        reward="sales",
        next_state={"habit": "sales"},
        cluster="state",
    )
    prices = panel.evaluate({"dearer": 4.7, "base": 4.6}, discount=0.9, start=iv.LOGGED_STATES)
    change = prices.contrast("dearer", "base")
    yield "formula and contrast", [*change.value, *change.std_error]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seconds, answers, last = {}, [], time.perf_counter()
    for name, numbers in steps(sys.argv[1]):
        seconds[name], last = time.perf_counter() - last, time.perf_counter()
        answers += numbers
    print(json.dumps({"seconds": seconds, "answers": answers}))
