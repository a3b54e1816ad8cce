"""Programs and cell tables from each release give what they gave then, unless that was wrong."""

import json

import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv
from ivope_jax.problems.intervals import SamplingLaw
from ivope_jax.problems.model_estimates import ModelEstimates
from ivope_jax.problems.observed.estimates import ObservedReturns

from . import calls_16a9079, calls_f7596d0
from .corrections import CORRECTED, NO_LONGER_FIRED, RANDOMISED
from .recording import HERE

pytestmark = pytest.mark.release

RELEASES = {"16a9079": calls_16a9079.CALLS, "f7596d0": calls_f7596d0.CALLS}

# By a part of the result's name. All other numbers are pinned to 1e-8.
TOLERANCES = {
    # In standard errors. Two independent sets of 600 draws differ by 0.04 in spread and 0.07 in median.
    "bootstrap spread": {"atol": 0.15},
    "bootstrap centre": {"atol": 0.25},
    "optimiser/objective": {"rtol": 1e-3},
    "optimiser/policy": {"atol": 0.02},
    # The ends of robust sets and the multiple of a simultaneous band come from numerical searches.
    "/search/": {"rtol": 1e-4},
    # So do learned features. Between versions of JAX, the release's own values move by 2e-4.
    # Their damping has changed too, as the changelog says. On jax 0.12 that takes the errors 3e-3 away.
    "continuous/learned/std_error": {"rtol": 5e-3},
    "continuous/learned/": {"rtol": 2e-3},
    # These 400 episodes are shrunk a little, and their reference is not.
    "randomized_formula/v": {"rtol": 1e-3},
    "randomized_formula/s": {"rtol": 1e-2},
    # A trace of shrinkage settles what no row determines.
    **{name: {"rtol": 1e-5} for name in RANDOMISED},
}


@pytest.fixture
def textbook_errors(monkeypatch):
    """Leave out what intervals and absorbed effects have since come to allow for, as the changelog says."""

    def law(estimates):
        none, freedom = np.zeros(len(estimates.names)), estimates.degrees_of_freedom or 1e15
        return SamplingLaw(estimates.value, estimates.std_error, none, none + freedom, np.c_[none, none])

    for kind in (ModelEstimates, ObservedReturns):
        monkeypatch.setattr(kind, "law", property(law))
    monkeypatch.setattr("ivope_jax.runtime.absorbing.LEVERAGE_CAP", 0)


@pytest.mark.usefixtures("two_stages", "textbook_errors")
@pytest.mark.parametrize(("release", "call"), [(x, call) for x, calls in RELEASES.items() for call in calls])
def test_public_calls_give_the_released_results(release, call):
    released = json.loads((HERE / f"results_{release}.json").read_text())
    found = RELEASES[release].results(call)
    assert set(found) == {name for name in released if name.startswith(f"{call}/")}
    for name, values in found.items():
        if name.endswith("/fired"):
            assert set(values) == set(released[name]) - NO_LONGER_FIRED.get(name, set()), name
            continue
        expected = np.array(CORRECTED[name]() if name in CORRECTED else released[name])
        # An entry that is zero but for round-off is judged against its neighbours.
        exact = {"rtol": 1e-8, "atol": 1e-12 * np.abs(expected[np.isfinite(expected)]).max(initial=1)}
        tolerance = next((given for part, given in TOLERANCES.items() if part in name), exact)
        np.testing.assert_allclose(values, expected, **tolerance, err_msg=name)


def test_new_cell_tables_can_join_the_stored_ones(tmp_path):
    for name, table in calls_16a9079.stored_tables().items():
        table.to_csv(tmp_path / name, index=False)
        new, stored = pd.read_csv(tmp_path / name), pd.read_csv(HERE / name)
        alone, joined = (iv.fit_cells(x) for x in (stored, pd.concat([stored, new])))
        assert (joined.num_rows, joined.states) == (2 * alone.num_rows, alone.states)
        fits = iv.fit_cells(stored), iv.fit_cells(new[stored.columns])
        results = [
            fit.evaluate({"first": fit.actions[0]}, discount=0.9, start=iv.LOGGED_STATES) for fit in fits
        ]
        np.testing.assert_allclose(*([x.value, x.std_error] for x in results), rtol=1e-9)
