import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from scipy import stats

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")


@pytest.mark.parametrize("cluster", [None, "school"])
def test_p_values_are_near_those_of_the_regression_and_agree_with_the_intervals(cluster):
    rng = np.random.default_rng(0)
    z, u = rng.integers(0, 2, 400), rng.normal(size=400)
    a = (2 * z + u > 1).astype(int)
    logs = pd.DataFrame({"z": z, "a": a, "r": u - 0.3 * a, "school": np.arange(400) % 100})
    fit = iv.fit(logs, action="a", instrument="z", reward="r", cluster=cluster, actions=[0, 1, 2])
    result = fit.evaluate({"no": 0, "yes": 1, "never logged": 2}, discount=0, unidentified="nan")
    effect = result.contrast(["yes", "no", "never logged"], "no")

    model = IV2SLS.from_formula("r ~ 1 + [a ~ z]", logs)
    if cluster is None:
        expected = model.fit().pvalues.to_numpy()
    else:
        t = model.fit(cov_type="clustered", clusters=logs[cluster]).tstats.to_numpy() * np.sqrt(0.99)
        expected = 2 * stats.t(99).sf(np.abs(t))
    np.testing.assert_allclose([result.p_value[0], effect.p_value[0]], expected, rtol=0.1)
    assert result.p_value[0] >= expected[0] and effect.p_value[0] >= expected[1]
    assert effect.conf_int(1 - effect.p_value[0])[0, 1] == pytest.approx(0, abs=1e-9)
    assert effect.p_value[1] == 1 and np.isnan([effect.p_value[2], result.p_value[2]]).all()

    certain = iv.fit(
        logs.assign(r=2.0), action="a", instrument="z", reward="r", cluster=cluster, actions=[0, 1, 2]
    )
    assert certain.evaluate({"no": 0, "yes": 1, "again": 1}, discount=0).p_value.max() < 1e-50
