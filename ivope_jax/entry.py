"""The ways in: from a user's table to a `Fit`."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax

from .fitting import Fit
from .inference.arguments import checked_estimator
from .inference.finite import FiniteProblem
from .logs.cells import Cells
from .logs.features import feature_table
from .logs.options import Options
from .scale.reading import read


def fit(
    data: Any,
    *,
    action: Any,
    instrument: Any,
    reward: Any,
    state: Any = None,
    next_state: Any = None,
    terminal: Any = None,
    episode: Any = None,
    time: Any = None,
    cluster: Any = None,
    count: Any = None,
    states: Sequence[Hashable] | None = None,
    actions: Sequence[Hashable] | None = None,
    features: Any = None,
    method: str = "two_stage",
    transitions: str = "instrumented",
    ridge: float = 0.0,
    missing: str = "raise",
    censored: str = "raise",
    cluster_buckets: int | None = None,
) -> Fit:
    """Fit logs with finitely many states, actions and instrument levels.

    Args:
        data: A pandas, Polars or Arrow table, a dict of arrays, a lazy Polars frame, a DuckDB relation, or
            an iterable of tables. It is read once and never changed.
        action: The column of actions.
        instrument: A column, or a list of columns and `lag`s to cross. Nothing else is crossed with it, so
            the usual choice is `[state, nudge]`.
        reward: The column of rewards.
        state: A column, or a list of columns whose labels are then tuples. None for a bandit.
        next_state: The column, or columns, of next states. Without this or `episode`, only discount 0 can
            be evaluated.
        terminal: A boolean column that marks true endings, after which nothing is earned.
        episode: With `time`, take each row's next state from its episode's next row.
        time: The column of integer times or dates that orders an episode.
        cluster: The column that groups dependent rows. None: the episode, if any. False: independent rows.
        count: A column of how many identical rows each row stands for. It is not a survey weight.
        states: The state labels in order, unlogged ones included. By default those in use, sorted.
        actions: The same for actions.
        features: None for one feature per (state, action); a function `f(state, action)` of labels that
            returns a vector; or an (S, A, d) array.
        method: "two_stage" (the paper's), "jackknife" or "efficient".
        transitions: "instrumented", or "direct" if only the rewards are confounded.
        ridge: λ in (Σ̂ + λI)⁻¹. Above zero, a value that is not identified is given, with a warning.
        missing: "raise" or "drop", for rows with a missing value.
        censored: "raise", "drop" or "keep", for rows that neither end nor have a next state.
        cluster_buckets: Hash whole clusters into this many groups, to bound the memory.

    Raises:
        InputError: The data or an argument cannot be used.
    """
    estimator = checked_estimator(method, transitions, ridge)
    options = Options(
        action=action,
        instrument=instrument,
        reward=reward,
        state=state,
        next_state=next_state,
        terminal=terminal,
        episode=episode,
        time=time,
        cluster=cluster,
        count=count,
        states=states,
        actions=actions,
        missing=missing,
        censored=censored,
        cluster_buckets=cluster_buckets,
    )
    return _fit(read(data, options), features, states, actions, estimator)


def _fit(cells: Cells, features: Any, states: Any, actions: Any, estimator: dict[str, Any]) -> Fit:
    declared = {"states_declared": states is not None, "actions_declared": actions is not None}
    table = feature_table(features, cells.states, cells.actions, **declared)
    with jax.enable_x64(True):
        # A copy that the caller cannot change, and that JAX can later use where it lies. It is made from a
        # view, since JAX remembers the float32 form of an array object that 32-bit code has closed over.
        table = None if table is None else jax.device_get(jax.device_put(table.view(), may_alias=False))
    return Fit(FiniteProblem.of(cells, table, **estimator))
