"""What the reports on a fit and on an evaluation say."""

from dataclasses import replace
from typing import Any

from ..checks.contract import findings
from ..data.policies.start import LoggedStart, Subgroup, is_placed
from ..data.rows.two_way import clusters_among, each_way
from ..problems.estimates import Estimates
from ..problems.problem import Problem
from ..report.tables import MOST_ROWS, Section, number
from ..runtime.quantities import Quantities

TITLES = {
    "policy": "Policy values",
    "state": "State values",
    "action": "Action values",
    "coefficient": "Coefficients",
    "contrast": "Contrasts",
}


def _facts(problem: Problem) -> dict[str, object]:
    source, summary = problem.engine.source, problem.engine.source.summary
    clusters = " × ".join(f"{clusters_among(way, None):,}" for way in each_way(summary.cluster, summary.ways))
    estimator = source.method.label if problem.instrumented else "no instrument"
    estimator += f", ridge {source.ridge:g}" * bool(source.ridge)
    rows = f"{problem.num_rows:,}, " + (f"in {clusters} clusters" if clusters else "taken as independent")
    rows += ", in two ways" * problem.two_way
    rows += f"; {problem.logs.kept_censored:,} censored and kept" * bool(problem.logs.kept_censored)
    reasons = {**problem.facts.left_out, "alone in their instrument level": problem.unusable_rows}
    left_out = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    weights = (
        {"Effective rows, by their weights": f"{problem.effective_rows:,.0f}"} if problem.weighted else {}
    )
    return (
        {"Estimator": estimator, "Rows": rows} | weights | ({"Rows left out": left_out} if left_out else {})
    )


def describe_start(start: Any) -> str | None:
    if start is None:
        return None
    if isinstance(start, LoggedStart):
        return start.value
    if isinstance(start, Subgroup):
        return start.words
    is_table = hasattr(start, "__len__") and not isinstance(start, str | tuple)
    return "the distribution given" if is_table else repr(start) if isinstance(start, str) else str(start)


def starting_from(quantities: Quantities, start: Any, problem: Problem) -> Quantities:
    """Note what reports and checks need to know of the user's start."""
    varied = isinstance(start, Subgroup) and start.varied
    size = start.rows.sample_size(problem.engine.source.summary) if varied else None
    return replace(quantities, origin=describe_start(start), start_size=size, placed=is_placed(start))


def describe_fit(problem: Problem) -> Section:
    return Section(
        "Fit",
        _facts(problem) | problem.feature_map.sizes(problem),
        notes=findings(problem, None, "fit").warnings,
    )


def describe_estimates(estimates: Estimates, level: float, naive: bool) -> Section:
    quantities, problem = estimates.quantities, estimates.problem
    horizon = f", over {quantities.horizon:,} steps" if quantities.horizon else ""
    facts = (
        _facts(problem)
        | problem.feature_map.learned_features
        | {"Discount": f"{quantities.discount:g}{horizon}"}
    )
    facts |= {"Start": quantities.origin} if quantities.origin else {}
    facts |= {"Cost taken from each reward": problem.cost.words} if problem.cost else {}
    header = [quantities.kind, "value", "std. error", f"{100 * level:g}% low", "high"]
    columns = [estimates.value, estimates.std_error, *estimates.interval(estimates.quantile(level)).T]
    if naive and problem.instrumented:
        header += ["no instrument", "its std. error"]
        columns += [estimates.naive.value, estimates.naive.std_error]
    found = findings(problem, estimates, "fit", "evaluate")
    rows = [
        [name, *(number(column[row], estimates.std_error[row]) for column in columns if row < MOST_ROWS)]
        for row, name in enumerate(estimates.names)
    ]
    return Section(TITLES[quantities.kind], facts, header, rows, [*found.warnings, *found.remarks])
