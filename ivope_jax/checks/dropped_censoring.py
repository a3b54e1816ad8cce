"""Dropping censored rows biases values, unless they are like the rows that stay."""

from ..data.rows.missing import in_rows
from ..problems.problem import Problem
from .contract import Finding, check

MOST_DROPPED = 0.05


@check(Problem, "fit")
def dropped_censoring(problem: Problem) -> Finding:
    facts = problem.facts
    share = facts.dropped and facts.dropped_weight / (facts.dropped_weight + problem.effective_rows)
    of = " of the weight" * problem.weighted
    what = f"censored='drop' left out {in_rows(facts.dropped)} ({share:.1%}{of})"
    keep = "censored='keep'"
    if problem.engine.source.summary.absorbed is not None:
        if facts.cut_off and not facts.can_end and not facts.lost_next_states:
            return Finding()  # Only the last step is lost, for everyone alike.
        keep += ", for which the effects in absorb= must be written as C(column)"
    if facts.endings_cut_off:
        return Finding(
            f"{what}, and the logs stop at a fixed step. Terminal rows at that step stay and the others go, "
            f"so episodes seem to end sooner than they do and values are biased. Use {keep}."
        )
    if share > MOST_DROPPED:
        return Finding(
            f"{what}. Values are biased if those differ from the rows that stay, as when terminal rows can "
            f"never be censored. Compare with {keep}."
        )
    return Finding()
