import sys

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from ivope_jax.report import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
pyplot.switch_backend("agg")

# As mathematics this would not parse, and a legend would hide it for its underscore.
AWKWARD = r"_$\frac{$ <b>"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def draw(kind, names, ax=None):
    value = np.arange(len(names), dtype=float)
    value[1] = np.nan
    interval = value[:, None] + [-1, 1]
    if kind == "values":
        return plots.values(names, value, interval, ("other", value + 1, interval + 1), label=AWKWARD, ax=ax)
    if kind == "first_stage":
        return plots.first_stage(names, names, np.full((len(names),) * 2, 1 / len(names)), ax=ax)
    if kind == "draws":
        return plots.draws(names, value + np.linspace(-1, 1, 50)[:, None], value, ax=ax)
    return plots.sensitivity(names, value, interval, np.ones(len(names)), 0.5, ax=ax)


def words(ax):
    return [*ax.get_yticklabels(), *ax.get_legend().get_texts()]


@pytest.mark.parametrize("rows", [2, 200])
@pytest.mark.parametrize("kind", ["values", "first_stage", "draws", "sensitivity"])
def test_labels_stay_text_apart_and_inside_the_figure(kind, rows):
    ax = draw(kind, [AWKWARD, *(f"{'a long name ' * 12}{row}" for row in range(1, rows))])
    ax.figure.draw_without_rendering()
    assert AWKWARD in [text.get_text() for text in words(ax)]
    for text in words(ax):
        box = text.get_window_extent()
        assert box.x0 >= 0 and box.x1 <= ax.figure.bbox.x1
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert not any(above.overlaps(below) for above, below in zip(boxes, boxes[1:], strict=False))
    assert ax.bbox.width > 0.25 * ax.figure.bbox.width


@pytest.mark.parametrize("kind", ["values", "first_stage", "draws", "sensitivity"])
def test_given_axes_are_used_and_no_figure_is_opened(kind):
    ax = Figure().subplots()
    assert draw(kind, ["a", ("b", 1), None], ax) is ax
    assert ax.has_data() and not pyplot.get_fignums()


def test_values_are_drawn_on_their_own_rows():
    ax = plots.values(["a", "b", "c"], [1, np.nan, 3], [[0, 2], [np.nan] * 2, [2.5, 4]])
    first, _, last = ax.collections[0].get_segments()
    np.testing.assert_array_equal([first, last], [[[0, 0], [2, 0]], [[2.5, 2], [4, 2]]])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[1, 0], [np.nan, 1], [3, 2]])
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("no estimate", 1)]
    assert ax.get_legend() is None and ax.yaxis_inverted()


def test_names_that_differ_only_in_the_middle_stay_distinct():
    ax = draw("values", [f"{'x' * 50}{row}{'x' * 50}" for row in range(3)])
    assert len({text.get_text() for text in ax.get_yticklabels()}) == 3


def test_shares_are_stacked_by_level():
    ax = plots.first_stage(["no", "yes"], ["low", "high"], [[0.8, 0.2], [0.3, 0.7]])
    low = ax.collections[0].get_paths()[0]
    assert list(low.contains_points([(0.79, 0), (0.81, 0), (0.29, 1), (0.31, 1)])) == [True, False] * 2


def test_wild_failed_and_constant_draws_do_not_hide_the_others():
    draws = np.column_stack([np.linspace(0, 1, 1000), np.ones(1000)])
    draws[:3, 0] = [1e9, np.nan, np.inf]
    low, high = plots.draws(["a", "b"], draws, [0.5, 1]).get_xlim()
    assert -0.2 < low < 0.1 and 0.9 < high < 1.2


def test_sensitivity_widens_the_interval_by_the_bias():
    corners = plots.sensitivity(["a"], [2], [[1, 3]], [4], 0.5).collections[0].get_paths()[0].vertices
    assert set(map(tuple, corners)) == {(0, 1), (0, 3), (0.5, -1), (0.5, 5)}


def test_the_best_restart_is_drawn_last():
    ax = plots.learning_curve([[0, 1, 2], [0, 1, 5], [0, 9, np.nan]])
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), [0, 1, 5])
    assert len(plots.learning_curve([0, 1]).lines) == 1


def test_without_matplotlib_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="plot extra"):
        draw("first_stage", ["a", "b"])
