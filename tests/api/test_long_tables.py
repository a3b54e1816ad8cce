"""From real long tables to the reference values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from real_data import JOB_CORPS, STAR, always_and_never, reference_data, star, star_by_linearmodels

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

LINKED = {"next_state": None, "episode": "pupil", "time": "grade"}


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["school", False])
def test_star_from_its_long_table(cluster):
    logs = star()
    fit = iv.fit(
        logs.drop(columns="next_state").sample(frac=1, random_state=0), **STAR | LINKED, cluster=cluster
    )
    np.testing.assert_allclose(always_and_never(fit), star_by_linearmodels(cluster), rtol=1e-8)
    left = (logs.next_state.isna() & ~logs.done).sum()
    assert fit.num_rows == len(logs) - left and f"{left:,} censored" in str(fit)


def test_star_by_every_other_route():
    logs, options = star(), STAR | {"cluster": "school"}
    sites = [iv.summarize(part, **options | LINKED) for part in iv.split(logs, by="pupil")]
    fits = [
        iv.fit_cells(pd.concat(sites)),
        iv.fit(pl.from_pandas(logs).lazy(), **options),
        iv.fit((part for _, part in logs.groupby("grade")), **options),
    ]
    for fit in fits:
        np.testing.assert_allclose(always_and_never(fit), star_by_linearmodels("school"), rtol=1e-8)


@pytest.mark.slow
def test_job_corps():
    fit = iv.fit(reference_data("jobcorps.csv"), **JOB_CORPS)
    assert always_and_never(fit, "y1")[0][2] == pytest.approx(383.36, abs=0.005)


@pytest.mark.parametrize("cluster", ["school", False])
def test_counts_equal_repeated_rows_in_standard_errors_too(cluster):
    logs = star()
    logs["count"] = np.random.default_rng(0).integers(4, size=len(logs))
    options = STAR | {"cluster": cluster}
    counted = iv.fit(logs, **options, count="count")
    repeated = iv.fit(logs.loc[logs.index.repeat(logs["count"])], **options)
    assert counted.num_rows == repeated.num_rows
    np.testing.assert_allclose(always_and_never(counted), always_and_never(repeated), rtol=1e-9)
