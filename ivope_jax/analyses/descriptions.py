"""What the reports on a fit and on an evaluation say."""

from ..checks.contract import findings, standing_warnings
from ..data.rows.outcomes import in_words
from ..problems.estimates import Estimates
from ..problems.problem import Problem
from ..problems.side_by_side import EachOutcome
from ..report.tables import MOST_ROWS, Section, number

TITLES = {
    "policy": "Policy values",
    "state": "State values",
    "action": "Action values",
    "coefficient": "Coefficients",
    "contrast": "Contrasts",
    "lift": "Lifts",
}


def describe_fit(problem: Problem) -> Section:
    outcomes = {"Outcomes": ", ".join(map(str, problem.logs.outcome_names))} if problem.logs.outcomes else {}
    return Section(
        "Fit",
        problem.description | problem.feature_map.sizes(problem) | outcomes,
        notes=findings(problem, None, "fit").warnings,
    )


def describe_estimates(estimates: Estimates, level: float, compared: bool) -> Section:
    quantities, problem = estimates.quantities, estimates.problem
    horizon = f", over {quantities.horizon:,} steps" if quantities.horizon else ""
    facts = estimates.facts | ({"Outcome": in_words(problem.logs.outcome)} if problem.logs.outcomes else {})
    facts |= {"Discount": f"{quantities.discount:g}{horizon}"}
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


def describe_outcomes(shown: Estimates, outcomes: EachOutcome) -> list[Section]:
    """Put the outcomes side by side, with the warnings that only they draw."""
    if not outcomes:
        return []
    each, said = {name: x.estimates for name, x in outcomes.items()}, standing_warnings(shown)

    def entry(estimates: Estimates, row: int) -> str:
        value, error = estimates.value[row], estimates.std_error[row]
        return "0 (0)" if estimates.is_round_off[row] else f"{number(value, error)} ({number(error, error)})"

    rows = [
        [name, *(entry(x, row) for x in each.values() if row < MOST_ROWS)]
        for row, name in enumerate(shown.names)
    ]
    notes = [
        f"For {name}: {x}" for name, one in each.items() for x in standing_warnings(one) if x not in said
    ]
    title = "Each outcome, with its standard error" + ", before costs" * bool(shown.problem.cost)
    return [Section(title, {}, [shown.quantities.kind, *map(str, each)], rows, notes)]


def axis_label(estimates: Estimates) -> str:
    """Say what the rows measure: which outcome, and over what time."""
    quantities, logs = estimates.quantities, estimates.problem.logs
    outcome = in_words(logs.outcome) if logs.named else "reward"
    outcome += ", less costs," * bool(estimates.problem.cost)
    steps = f"over {quantities.horizon:,} steps" if quantities.horizon else "over all steps"
    discounted = f", discounted by {quantities.discount:g}" * (quantities.discount < 1)
    opening = {"contrast": "difference in ", "lift": "relative change in ", "coefficient": "coefficient in "}
    time = steps + discounted if quantities.looks_ahead else "in one step"
    return f"{opening.get(quantities.kind, '')}{outcome} {time}"
