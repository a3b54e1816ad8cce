"""Plots of numbers that are constant, missing or infinite."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from ivope_jax.report import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
STEPS = np.arange(400)
COLUMNS = {
    "round-off": 0.3 + np.spacing(0.3) * (STEPS % 3),
    "all but one alike": 1e20 * (1 + (STEPS == 0)),
    "zero": 0.0 * STEPS,
    "missing": np.nan * STEPS,
    "infinite": np.where(STEPS % 2, np.inf, -np.inf),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_plot_is_drawn(name):
    column, figure = COLUMNS[name], Figure()
    axes = iter(figure.subplots(7))
    for rows in (1, 13):
        names, value, interval = range(rows), column[1 : rows + 1], column[: 2 * rows].reshape(rows, 2)
        plots.draws(names, np.tile(column[:, None], rows), value, ax=next(axes))
        plots.sensitivity(names, value, interval, np.abs(value), 0.5 * (rows == 1), ax=next(axes))
    plots.values(names, value, interval, ("other", value, interval), ax=next(axes))
    plots.first_stage(names, "ab", np.abs(interval), ax=next(axes))
    plots.learning_curve(column, ax=next(axes))
    for ax in figure.axes:
        assert np.isfinite([*ax.get_xticks(), *ax.get_ylim()]).all()


@pytest.mark.parametrize("name", ["round-off", "all but one alike"])
def test_draws_that_do_not_vary_show_the_estimate_alone(name):
    ax = plots.draws(["a"], COLUMNS[name][:, None], COLUMNS[name][1:2], ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["estimate"]


def test_an_infinite_estimate_is_marked():
    ax = plots.values("ab", [np.inf, 1], [[-np.inf, np.inf], [0, 2]], ax=Figure().subplots())
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("no estimate", 0)]
