"""What the rows themselves show: how they were read, which were lost, and how few clusters they have."""

from ..data.rows.missing import in_rows
from ..data.rows.screening import LARGEST_REWARD
from ..errors import InputError
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from .contract import AUTOMATIC_LEVEL, Finding, check

# One row's share of a variance is about (reward / rows)², which must stay above 2e-308.
LEAST_SCALE = 1 / LARGEST_REWARD


@check(Problem, "fit")
def tiny_rewards(problem: Problem) -> Finding:
    """Rewards whose squares vanish in float64, and every standard error with them. These logs are refused."""
    low, high = problem.facts.reward_range
    # A constant reward still has noise in its sum, if episodes end.
    if 0 < (high - low or abs(high)) < LEAST_SCALE:
        raise InputError(
            f"The rewards lie between {low:.3g} and {high:.3g}. On a scale below {LEAST_SCALE:g} their "
            "squares vanish in floating point, and standard errors with them. Multiply the rewards by a "
            "constant before they are fitted or summarised; values and errors change by the same factor."
        )
    return Finding()


@check(Problem, "fit")
def reading(problem: Problem) -> Finding:
    """These need the table itself, which is gone by now, so `data/` has put them in words."""
    return Finding(*problem.facts.warnings)


MOST_DROPPED = 0.05


@check(Problem, "fit")
def dropped_censoring(problem: Problem) -> Finding:
    """Dropping censored rows biases values, unless they are like the rows that stay."""
    return Finding() if problem.nudges else _of_dropping(problem)


@check(ModelEstimates, "evaluate")
def dropped_from_model(estimates: ModelEstimates) -> Finding:
    """The same for `iv.randomized`, whose observed returns count those rows."""
    return _of_dropping(estimates.problem.gross) if estimates.problem.nudges else Finding()


def _of_dropping(problem: Problem) -> Finding:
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


MOST_INCOMPLETE = 0.1
MOST_WITHOUT_NEXT_STATE = 0.2


@check(Problem, "fit")
def lost_rows(problem: Problem) -> Finding:
    """Rows lost to `missing="drop"`, and next states that `censored="keep"` makes up for."""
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


# Intervals allow for the number of clusters, and hold from about this many on.
LEAST_CLUSTERS = 10
# Robust sets make no such allowance.
FEW_CLUSTERS = 30


@check(Problem, "fit")
def few_clusters(problem: Problem) -> Finding:
    """A handful of clusters cannot show how clusters vary."""
    clusters = problem.engine.num_clusters
    if clusters is None or clusters >= LEAST_CLUSTERS:
        return Finding()
    cure = " Raise cluster_buckets=." if clusters == problem.facts.cluster_buckets else ""
    return Finding(
        f"There are only {clusters} clusters{' in one of the two ways' * problem.two_way}. With fewer than "
        f"{LEAST_CLUSTERS}, intervals may be too narrow, above all if whole clusters were nudged.{cure}"
    )
