"""From real long tables to the reference values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from real_data import JOB_CORPS, STAR, reference_data

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

LINKED = {"next_state": None, "episode": "pupil", "time": "grade"}
VALUES = [239.81553725, 220.48566185, 19.32987540]
BY_SCHOOL = [5.34952327, 5.32997663, 4.69506367]
BY_ROW = [2.57187009, 1.82922143, 3.36463833]


def always_and_never(fit, start="g0"):
    """Return the two values and their contrast, then the three standard errors."""
    result = fit.evaluate({"always": 1, "never": 0}, discount=1, start=start)
    contrast = result.contrast("always", "never")
    return [[*result.value, *contrast.value], [*result.std_error, *contrast.std_error]]


@pytest.mark.slow
@pytest.mark.parametrize(("cluster", "errors"), [("school", BY_SCHOOL), (False, BY_ROW)])
def test_star_from_its_long_table(cluster, errors):
    star = reference_data("star.csv").drop(columns="next_state").sample(frac=1, random_state=0)
    fit = iv.fit(star, **STAR | LINKED, cluster=cluster)
    np.testing.assert_allclose(always_and_never(fit), [VALUES, errors], rtol=1e-6)
    assert fit.num_rows == 13_123
    assert "3,206 censored" in str(fit)


def test_star_by_every_other_route():
    star, options = reference_data("star.csv"), STAR | {"cluster": "school"}
    sites = [iv.summarize(part, **options | LINKED) for part in iv.split(star, by="pupil")]
    fits = [
        iv.fit_cells(pd.concat(sites)),
        iv.fit(pl.from_pandas(star).lazy(), **options),
        iv.fit((part for _, part in star.groupby("grade")), **options),
    ]
    for fit in fits:
        np.testing.assert_allclose(always_and_never(fit), [VALUES, BY_SCHOOL], rtol=1e-6)


@pytest.mark.slow
def test_job_corps():
    fit = iv.fit(reference_data("jobcorps.csv"), **JOB_CORPS)
    assert always_and_never(fit, "y1")[0][2] == pytest.approx(383.36, abs=0.005)


@pytest.mark.parametrize("cluster", ["school", False])
def test_counts_equal_repeated_rows_in_standard_errors_too(cluster):
    star = reference_data("star.csv")
    star["count"] = np.random.default_rng(0).integers(4, size=len(star))
    options = STAR | {"cluster": cluster}
    counted = iv.fit(star, **options, count="count")
    repeated = iv.fit(star.loc[star.index.repeat(star["count"])], **options)
    assert counted.num_rows == repeated.num_rows
    np.testing.assert_allclose(always_and_never(counted), always_and_never(repeated), rtol=1e-9)
