"""Rows lost to `missing="drop"`, and next states that `censored="keep"` makes up for."""

from ..data.rows.missing import in_rows
from ..problems.problem import Problem
from .contract import AUTOMATIC_LEVEL, Finding, check

MOST_INCOMPLETE = 0.1
MOST_WITHOUT_NEXT_STATE = 0.2


@check(Problem, "fit")
def lost_rows(problem: Problem) -> Finding:
    facts = problem.facts
    if facts.uneven_loss < AUTOMATIC_LEVEL:
        return Finding(
            f"Rows lack a value or a next state more often at some values of the instrument than at others "
            f"(p = {facts.uneven_loss:.2g}). The rows that remain are then no longer randomised, and "
            "estimates are biased. Recover the lost values, or fill them in with a best and a worst case "
            "and fit both."
        )
    found, total, of = [], problem.effective_rows + facts.dropped_weight, " of the weight" * problem.weighted
    if (share := facts.incomplete_weight / (total + facts.incomplete_weight)) > MOST_INCOMPLETE:
        found.append(
            f"missing='drop' left out {in_rows(facts.incomplete)} "
            f"({share:.1%}{of}). Values are biased if those differ from "
            "the rows that stay. Fill in what you can, and compare."
        )
    if not facts.dropped and (share := facts.lost_weight / total) > MOST_WITHOUT_NEXT_STATE:
        found.append(
            "censored='keep' relies on similar rows to make up for the next states of "
            f"{in_rows(facts.lost_next_states)} ({share:.1%}{of}). Values are biased if "
            "those who vanish differ from those who stay. If they left for good, mark them with terminal=; "
            "if the logs stop at a fixed step, say so with episode= and time=."
        )
    return Finding(*found)
