"""The ways in: from a user's table to a `Fit`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from jax.sharding import Mesh

from ..analyses.learning.cross_fitting import Refit
from ..data.arguments import checked_number
from ..data.cells.cell_table import read_cell_table
from ..data.cells.features import finite_features
from ..data.cells.options import Options
from ..data.logs.logs import Logs
from ..data.sources.reading import gather_cell_tables, loaded, read_cells
from ..data.tables.devices import flat_mesh
from ..data.tables.tables import Table, as_table
from ..problems.choice import read_method, with_chosen_method
from ..problems.finite import finite_problem
from ..problems.problem import Problem
from .fitted import Fit, checked_fit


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
    weight: Any = None,
    states: Sequence[Hashable] | None = None,
    actions: Sequence[Hashable] | None = None,
    features: Any = None,
    method: str = "auto",
    transitions: str = "instrumented",
    ridge: float = 0.0,
    missing: str = "raise",
    censored: str = "raise",
    cluster_buckets: int | None = None,
    mesh: Mesh | None = None,
) -> Fit:
    """Fit logs with finitely many states, actions and instrument levels.

    Args:
        data: A pandas, Polars or Arrow table, a dict of arrays, a lazy Polars frame, a DuckDB relation, or
            an iterable of tables. It is read once and never changed. Named levels of a pandas index count
            as columns.
        action: The column of actions, or a list of columns whose labels are then tuples.
        instrument: `randomized(...)`, for a nudge that was randomised at each step. Or a column, or a list of
            columns and `lag`s to cross, such as `[state, nudge]`, which trusts the state too. None assumes
            that nothing is confounded, which is ordinary off-policy evaluation.
        reward: The column of rewards, or a list of outcomes, which then share the rows and the first stage.
        state: A column, or a list of columns whose labels are then tuples. None for a bandit.
        next_state: The column, or columns, of next states. Without this or `episode`, only discount 0 can
            be evaluated.
        terminal: A boolean column that marks true endings, after which nothing is earned.
        episode: A column, or a list of columns that identify an episode together. With `time`, each row's
            next state is taken from its episode's next row.
        time: The column that orders an episode: integer steps, dates, periods or ordered categories.
        cluster: The column that groups dependent rows, or a list of two for two-way clusters. A tuple in
            the list crosses columns, as in `["firm", ("region", "year")]`. None: the
            episode, if any. False: independent rows.
        count: A column of how many identical rows each row stands for.
        weight: A column of sampling, importance or forgetting weights. Their scale does not matter, and they
            add no rows. A row of weight zero only serves as another's next state or lag.
        states: The state labels in order, unlogged ones included. By default those in use, sorted or
            in their declared order.
        actions: The same for actions.
        features: None for one feature per (state, action); a function `f(state, action)` of labels that
            returns a vector; or an (S, A, d) array.
        method: "auto" takes "two_stage", the paper's estimator, where the instrument is strong for its number
            of levels, and otherwise "shrunk_jackknife". There are also "jackknife" and "efficient".
        transitions: "instrumented", or "direct" if only the rewards are confounded.
        ridge: λ in (Σ̂ + λI)⁻¹. Above zero, a value that is not identified is given, with a warning.
        missing: "raise" or "drop", for rows with a missing value.
        censored: "raise", "drop" or "keep", for rows that neither end nor have a next state.
        cluster_buckets: Hash whole clusters into this many groups, to bound the memory.
        mesh: A `jax.sharding.Mesh` over which rows, policies and bootstrap replicates are split. If it spans
            several processes, each passes its own rows and all get the same fit.

    Raises:
        InputError: The data or an argument cannot be used.
    """
    chosen, ridge = read_method(method, transitions), checked_number("ridge", ridge)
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
        weight=weight,
        states=states,
        actions=actions,
        missing=missing,
        censored=censored,
        cluster_buckets=cluster_buckets,
    )
    mesh = flat_mesh(mesh)
    logs = read_cells(data := loaded(data, options), options, mesh)
    by_pair = finite_features(features, logs, options)

    def fitted(logs: Logs) -> Problem:
        problem = with_chosen_method(finite_problem(logs, by_pair, chosen, ridge, mesh))
        return problem.naive if instrument is None else problem

    def of_part(part: Table) -> Problem:
        labelled = replace(options, states=None if state is None else logs.states, actions=logs.actions)
        return fitted(read_cells(part.native, labelled, mesh))

    whole = None if mesh is not None and mesh.is_multi_process else as_table(data)
    return checked_fit(fitted(logs), Refit.of(whole, options, of_part))


def fit_cells(
    table: Any,
    *,
    features: Any = None,
    method: str = "auto",
    transitions: str = "instrumented",
    ridge: float = 0.0,
    states: Sequence[Hashable] | None = None,
    actions: Sequence[Hashable] | None = None,
    censored: str = "raise",
    mesh: Mesh | None = None,
) -> Fit:
    """Fit a cell table, with the same results as `fit` on the logs behind it.

    Args:
        table: What `summarize` or its SQL gives, or several such tables concatenated, in any frame type.
        features: As in `fit`.
        method: As in `fit`.
        transitions: As in `fit`.
        ridge: As in `fit`.
        states: As in `fit`. By default, the labels that were declared to `summarize`, or else those in use.
        actions: The same for actions.
        censored: "drop" or "keep". By default, the choice that was given to `summarize`.
        mesh: As in `fit`.

    Raises:
        InputError: The table or an argument cannot be used.
    """
    chosen, ridge, mesh = read_method(method, transitions), checked_number("ridge", ridge), flat_mesh(mesh)
    logs, options = read_cell_table(
        gather_cell_tables(table, mesh), states=states, actions=actions, censored=censored
    )
    problem = finite_problem(logs, finite_features(features, logs, options), chosen, ridge, mesh)
    return checked_fit(with_chosen_method(problem))
