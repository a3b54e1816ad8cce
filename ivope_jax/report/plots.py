"""Plots of plain arrays. Each draws on `ax`, or on new axes, and returns the axes."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .axes import LITERAL, axes_for, label_rows, legend, row_height

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#555555")
MOST_CURVES = 6
# The share of a learned policy's plot that its actions take.
BARS = 0.3
MOST_HISTOGRAMS = 12
MOST_LEGEND_ENTRIES = 10
# Draws that differ by less than this share of their size show only round-off.
LEAST_SPREAD = 1e-12


def _finite(numbers: ArrayLike) -> NDArray[np.float64]:
    """Turn infinities, which have no place on an axis, into gaps."""
    numbers = np.asarray(numbers, float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _intervals(ax: "Axes", value: ArrayLike, interval: ArrayLike | None, shift: float, **style: Any) -> Any:
    """Draw a point and a bar on each row, and return a handle for the legend."""
    rows = np.arange(np.size(value)) + shift
    size = float(np.clip(0.45 * row_height(ax, len(rows)), 1.5, 6))
    if interval is not None:
        low, high = _finite(interval).T
        ax.hlines(rows, low, high, color=style["color"], linewidth=size / 3.5)
    return ax.plot(value, rows, linestyle="none", markersize=size, **style)[0]


def _finish_rows(
    ax: "Axes", names: Sequence[object], value: ArrayLike, label: str, indent: float = 0.01
) -> "Axes":
    """Name the rows and the axis, and mark the rows that have no estimate."""
    label_rows(ax, names)
    missing, across = np.flatnonzero(~np.isfinite(value)), ax.get_yaxis_transform()
    if row_height(ax, len(names)) >= 9:
        for row in missing:
            ax.text(indent, float(row), "no estimate", transform=across, va="center", color="0.4", fontsize=8)
    else:
        ax.plot(np.full(len(missing), indent), missing, "x", transform=across, color="0.4", markersize=3)
        label += " (×: no estimate)" * bool(len(missing))
    ax.set_xlabel("\n".join(textwrap.fill(x, 70) for x in label.splitlines()), **LITERAL)
    ax.locator_params(axis="x", nbins=6)
    ax.grid(axis="x", color="0.9")
    ax.set_axisbelow(True)
    return ax


def values(
    names: Sequence[object],
    value: ArrayLike,
    interval: ArrayLike,
    others: tuple[str, ArrayLike, ArrayLike] | None = None,
    *,
    label: str = "value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot estimates with their (P, 2) intervals, beside any others: a name, values and intervals."""
    ax = axes_for(ax, len(names))
    shift = 0.0 if others is None else 0.15
    ours = _intervals(ax, value, interval, -shift, color=COLOURS[0], marker="o", zorder=3)
    if others is not None:
        theirs = _intervals(ax, *others[1:], shift, color=COLOURS[1], marker="s", fillstyle="none")
        legend(ax, [ours, theirs], ["estimate", others[0]])
    return _finish_rows(ax, names, value, label)


def first_stage(
    levels: Sequence[object],
    actions: Sequence[object],
    shares: ArrayLike,
    *,
    label: str = "share of the instrument level's rows",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the (levels, actions) table of each action's share of a level's rows."""
    listed = np.unique(np.linspace(0, len(actions) - 1, MOST_LEGEND_ENTRIES).round().astype(int))
    ax = axes_for(ax, max(len(levels), len(listed) // 2))
    from matplotlib import colormaps

    few = len(actions) <= len(COLOURS)
    colours: Any = COLOURS if few else colormaps["viridis"](np.linspace(0, 1, len(actions)))
    bounds = np.pad(np.nancumsum(_finite(shares), axis=1), [(0, 0), (1, 0)])
    edges = np.arange(len(levels) + 1) - 0.5
    # One polygon for each action, since a bar for each cell takes minutes with thousands of levels.
    bounds = np.vstack([bounds, bounds[-1:]]).T
    bands = [
        ax.fill_betweenx(edges, left, right, step="post", facecolor=colour, linewidth=0)
        for left, right, colour in zip(bounds, bounds[1:], colours, strict=False)
    ]
    if (room := row_height(ax, len(levels))) >= 5:
        ax.hlines(edges, 0, 1, color="white", linewidth=room / 6)
    title = "action" if len(listed) == len(actions) else f"action ({len(listed)} of {len(actions):,})"
    legend(ax, [bands[action] for action in listed], [actions[action] for action in listed], title)
    label_rows(ax, levels)
    ax.set(xlim=(0, 1), xlabel=label)
    return ax


def choices(
    names: Sequence[object],
    actions: Sequence[object],
    chances: ArrayLike,
    gain: ArrayLike,
    interval: ArrayLike,
    *,
    label: str,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a policy's (S, A) chances in each state and, to their right, what that gains."""
    taken = np.flatnonzero(np.any(chances, axis=0)).tolist()
    ax = axes_for(ax, len(names) + 2)
    # The bars lie within the axes, in room that the gains leave, so that any layout holds both.
    _intervals(ax, gain, interval, 0, color="black", marker="o", zorder=3)
    ax.axvline(0, color="0.5", linewidth=0.8)
    _finish_rows(ax, names, gain, textwrap.fill(label, 45), indent=BARS + 0.03)
    (low, high), ticks = ax.get_xlim(), ax.get_xticks()
    ax.set(xticks=ticks[(low <= ticks) & (ticks <= high)], xlim=(high - (high - low) / (0.95 - BARS), high))
    ax.spines["bottom"].set_bounds(low, high)
    ax.xaxis.label.set_x((1.05 + BARS) / 2)
    bars, shares = ax.inset_axes((0, 0, BARS, 1)), np.asarray(chances)[:, taken]
    first_stage(names, [actions[x] for x in taken], shares, label="chance", ax=bars)
    bars.set(yticks=[], ylabel="")
    bars.get_legend().set_bbox_to_anchor((1.02, 1), ax.transAxes)  # type: ignore[union-attr]
    return ax


def _histogram(ax: "Axes", row: int, sample: NDArray[np.float64]) -> Any:
    """Draw a row's histogram and return it, or None if its draws do not vary."""
    # A few wild replicates would squeeze all the others into one bin.
    low, high = np.quantile(sample if len(sample) else [0], [0.005, 0.995])
    if high - low <= LEAST_SPREAD * abs(high):
        return None
    counts, edges = np.histogram(sample, 40, (low, high))
    floor = row + 0.35
    heights = floor - 0.8 * counts / max(counts.max(), 1)
    return ax.stairs(heights, edges, baseline=floor, fill=True, color=COLOURS[5])


def draws(
    names: Sequence[object],
    draws: ArrayLike,
    value: ArrayLike,
    *,
    label: str = "value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot (replicates, P) bootstrap draws around the estimates: histograms, or for many rows quantiles."""
    ax = axes_for(ax, len(names) * (2 if len(names) <= MOST_HISTOGRAMS else 1))
    samples = [column[np.isfinite(column)] for column in np.asarray(draws, float).T]
    if len(names) <= MOST_HISTOGRAMS:
        shapes = [shape for row, sample in enumerate(samples) if (shape := _histogram(ax, row, sample))]
        handles, keys, shift = shapes[:1], ["middle 99% of draws"][: len(shapes)], 0.35
    else:
        tails = [0.025, 0.25, 0.75, 0.975]
        ends = np.array([np.quantile(sample if len(sample) else [np.nan], tails) for sample in samples]).T
        rows, width = np.arange(len(names)), min(0.6 * row_height(ax, len(names)), 6)
        outer = ax.hlines(rows, ends[0], ends[3], color=COLOURS[5], linewidth=width / 3)
        inner = ax.hlines(rows, ends[1], ends[2], color=COLOURS[0], linewidth=width)
        handles, keys, shift = [outer, inner], ["95% of draws", "50%"], 0.0
    estimate = _intervals(ax, value, None, shift, color="black", marker="o", zorder=3)
    legend(ax, [*handles, estimate], [*keys, "estimate"])
    return _finish_rows(ax, names, value, label)


def sensitivity(
    names: Sequence[object],
    value: ArrayLike,
    interval: ArrayLike,
    bias_per_delta: ArrayLike,
    delta: float,
    *,
    label: str = "value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot how the (P, 2) intervals for a valid instrument widen as its direct effect grows to `delta`.

    Many curves would hide each other, so beyond a few rows only their two ends are drawn.
    """
    value, interval = _finite(value), _finite(interval)
    widened = interval + delta * np.outer(_finite(bias_per_delta), [-1, 1])
    if len(names) > MOST_CURVES or delta == 0:
        ax = axes_for(ax, len(names))
        width = min(0.6 * row_height(ax, len(names)), 6)
        wide = ax.hlines(np.arange(len(names)), widened[:, 0], widened[:, 1], COLOURS[4], linewidth=width)
        valid = _intervals(ax, value, interval, 0, color=COLOURS[0], marker="o", zorder=3)
        legend(ax, [valid, wide], ["valid instrument", f"direct effect up to {delta:g}"])
        return _finish_rows(ax, names, value, label)
    ax = axes_for(ax)
    bands = []
    for centre, near, far, colour in zip(value, interval, widened, COLOURS, strict=False):
        low, high = np.column_stack([near, far])
        bands.append(ax.fill_between([0, delta], low, high, facecolor=(colour, 0.18), edgecolor=colour))
        ax.plot([0, delta], [centre, centre], color=colour, linestyle="--", linewidth=1)
    if (widened[:, 0] <= 0).any() and (widened[:, 1] >= 0).any():
        ax.axhline(0, color="black", linewidth=0.8)
    keys = [f"{name} (no estimate)" if np.isnan(v) else name for name, v in zip(names, value, strict=True)]
    legend(ax, bands, keys, "interval")
    ax.set(xlim=(0, delta), xlabel="δ, the instrument's largest direct effect on the reward")
    ax.set_ylabel(textwrap.fill(label, 36), **LITERAL)
    return ax


def learning_curve(curve: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the objective by step. Given a row for each restart, the one that ends highest stands out."""
    ax = axes_for(ax)
    curves = np.atleast_2d(_finite(curve))
    best = int(np.nan_to_num(curves[:, -1], nan=-np.inf).argmax())
    others = (
        ax.plot(np.delete(curves, best, axis=0).T, color="0.75", linewidth=0.8) if curves[1:].size else []
    )
    (chosen,) = ax.plot(curves[best], color=COLOURS[0], marker="o", markevery=[-1])
    if others:
        legend(ax, [chosen, others[0]], ["best restart", "others"])
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="step", ylabel="objective on the training logs")
    return ax
