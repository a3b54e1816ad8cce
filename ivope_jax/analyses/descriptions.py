"""What the reports on a fit and on an evaluation say."""

from ..checks.contract import findings
from ..problems.estimates import Estimates
from ..problems.problem import Problem
from ..report.tables import MOST_ROWS, Section, number

TITLES = {
    "policy": "Policy values",
    "state": "State values",
    "action": "Action values",
    "coefficient": "Coefficients",
    "contrast": "Contrasts",
}


def describe_fit(problem: Problem) -> Section:
    return Section(
        "Fit",
        problem.description | problem.feature_map.sizes(problem),
        notes=findings(problem, None, "fit").warnings,
    )


def describe_estimates(estimates: Estimates, level: float, compared: bool) -> Section:
    quantities, problem = estimates.quantities, estimates.problem
    horizon = f", over {quantities.horizon:,} steps" if quantities.horizon else ""
    facts = estimates.facts | {"Discount": f"{quantities.discount:g}{horizon}"}
    facts |= {"Start": quantities.origin} if quantities.origin else {}
    facts |= {"Cost taken from each reward": problem.cost.words} if problem.cost else {}
    header = [quantities.kind, "value", "std. error", f"{100 * level:g}% low", "high"]
    columns = [estimates.value, estimates.std_error, *estimates.interval(level).T]
    if compared and (beside := estimates.beside):
        header += [beside[0], "its std. error"]
        columns += [beside[1].value, beside[1].std_error]
    found = findings(problem, estimates, "fit", "evaluate")
    rows = [
        [name, *(number(column[row], estimates.std_error[row]) for column in columns if row < MOST_ROWS)]
        for row, name in enumerate(estimates.names)
    ]
    return Section(TITLES[quantities.kind], facts, header, rows, [*found.warnings, *found.remarks])
