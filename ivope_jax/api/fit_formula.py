"""The way in for continuous states, actions and instruments, and for covariates."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..analyses.learning.cross_fitting import Refit
from ..data.arguments import checked_number
from ..data.tables.tables import Table
from ..problems.choice import read_method, with_chosen_method
from ..problems.problem import Problem
from .fitted import Fit, checked_fit


def fit_formula(
    data: Any,
    *,
    features: str,
    instrument: Any,
    action: str | Sequence[str],
    reward: str | Sequence[str],
    next_state: Mapping[str, str] | None = None,
    terminal: str | None = None,
    episode: str | Sequence[str] | None = None,
    time: str | None = None,
    cluster: Any = None,
    count: str | None = None,
    weight: str | None = None,
    method: str = "auto",
    transitions: str = "instrumented",
    ridge: float = 0.0,
    missing: str = "raise",
    censored: str = "raise",
    cluster_buckets: int | None = None,
    absorb: str | Sequence[str | Sequence[str]] | None = None,
) -> Fit:
    """Fit logs whose features and instrument are written as formulas. It needs the `formula` extra.

    The state is the variables of `features` other than the action. In `Fit.evaluate`, a policy is then one
    action, `{action: probability}`, a function from a table of states to actions or to
    `{action: probabilities}`, or `by_step` of those. That table is of the same library as `data`. A start is
    `FIRST_STATES`, `LOGGED_STATES` or a table of states.

    Formulas are formulaic's. They run as Python, and may use the caller's variables and functions.

    Args:
        data: Logs in any form that `fit` takes. All their rows are held in memory.
        features: φ(s, a), such as `"price + stock + C(region)"`. It has an intercept unless it starts `0 +`.
        instrument: The instrument's basis, such as `"tax + stock + C(region)"`. Nothing is added to it, so
            list the terms of the state that are not confounded. `lag(tax)` is the episode's previous value.
            Or `randomized(...)`, which trusts a nudge's randomisation alone; or None, as in `fit`.
        action: The column of actions, or a list of columns. An action is then a tuple.
        reward: The column of rewards, or a list of outcomes, which then share the rows and the first stage.
        next_state: Maps state columns to the columns of their next values. Those that it does not list stay
            as they are. Without this or `episode`, only discount 0 can be evaluated.
        terminal: A boolean column that marks true endings, after which nothing is earned.
        episode: A column, or a list of columns. With `time`, take each row's next state from
            its episode's next row.
        time: The column of integer times or dates that orders an episode.
        cluster: The column that groups dependent rows, or a list of two for two-way clusters. A tuple in
            the list crosses columns, as in `["firm", ("region", "year")]`. None: the
            episode, if any. False: independent rows.
        count: A column of how many identical rows each row stands for.
        weight: A column of sampling, importance or forgetting weights. Their scale does not matter, and they
            add no rows. A row of weight zero only serves as another's next state or lag.
        method: As in `fit`.
        transitions: As in `fit`.
        ridge: λ in (Σ̂ + λI)⁻¹, on the features as written.
        missing: "raise" or "drop", for rows with a missing value.
        censored: "raise", "drop" or "keep", for rows that neither end nor have a next state.
        cluster_buckets: Hash whole clusters into this many groups.
        absorb: Columns whose fixed effects are projected out of both formulas; a tuple among them crosses its
            columns. They may have any number of levels, and then so may a term of the instrument.

    Raises:
        InputError: The data or an argument cannot be used.
    """
    try:
        from ..problems.absorbed import absorbed_problem
        from ..problems.formula import formula_problem
    except ImportError as error:
        raise ImportError("fit_formula needs the formula extra: formulaic and cloudpickle.") from error
    from ..data.formulas.expressions import callers_names
    from ..data.formulas.reading import read_formula_logs
    from ..data.formulas.sources import open_logs
    from ..data.formulas.specification import Specification

    chosen, ridge = read_method(method, transitions), checked_number("ridge", ridge)
    columns, load = open_logs(data)
    specification = Specification.of(
        columns,
        callers_names(),
        features=features,
        instrument=instrument,
        action=action,
        reward=reward,
        next_state=next_state,
        terminal=terminal,
        episode=episode,
        time=time,
        cluster=cluster,
        count=count,
        weight=weight,
        missing=missing,
        censored=censored,
        cluster_buckets=cluster_buckets,
        absorb=absorb,
    )

    def fitted(table: Table) -> Problem:
        rows = read_formula_logs(table, specification)
        if specification.absorbed:
            problem = absorbed_problem(specification, rows, chosen, ridge)
        else:
            problem = with_chosen_method(formula_problem(specification, rows, chosen, ridge))
        return problem.naive if specification.unconfounded else problem

    table = load(specification.columns)
    return checked_fit(fitted(table), Refit.of(table, specification.roles, fitted))
