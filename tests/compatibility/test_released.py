"""Programs and cell tables from release 16a9079 give what they gave then."""

import json

import numpy as np
import pandas as pd
import pytest

from .released_calls import CALLS, HERE, results, stored_tables

RELEASED = json.loads((HERE / "released.json").read_text())

# Results of the release that were wrong, each with the reason. They must now differ.
CORRECTED = {
    "episodes/first states/std_error": "it took a start that was counted from the logs to be known",
    "shrunk/checks/amplification": "it left out unidentified states, which a ridge keeps in",
}

# By a part of the result's name. All other results are pinned to 1e-8.
TOLERANCES = {
    # In standard errors. Two independent sets of 600 draws differ by 0.04 in spread and 0.07 in median.
    "bootstrap spread": {"atol": 0.15},
    "bootstrap centre": {"atol": 0.25},
    "optimiser/objective": {"rtol": 1e-3},
    "optimiser/policy": {"atol": 0.02},
    # The ends of robust sets and the multiple of a simultaneous band come from numerical searches.
    "/search/": {"rtol": 1e-4},
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_public_calls_give_the_released_results(call):
    found = results(call)
    assert set(found) == {name for name in RELEASED if name.startswith(f"{call}/")}
    for name, values in found.items():
        released = np.array(RELEASED[name])
        if name in CORRECTED:
            assert not np.allclose(values, released, rtol=1e-8, atol=0), name
            continue
        # An entry that is zero but for round-off is judged against its neighbours.
        exact = {"rtol": 1e-8, "atol": 1e-12 * np.abs(released[np.isfinite(released)]).max(initial=1)}
        tolerance = next((given for part, given in TOLERANCES.items() if part in name), exact)
        np.testing.assert_allclose(values, released, **tolerance, err_msg=name)


def test_new_cell_tables_can_join_the_stored_ones(tmp_path):
    for name, table in stored_tables().items():
        table.to_csv(tmp_path / name, index=False)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(HERE / name), rtol=1e-10)
