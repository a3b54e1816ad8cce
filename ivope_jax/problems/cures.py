"""Cures that several messages offer. Each is empty for a fit that has it already, or would refuse it."""

from .problem import Problem


def either(*cures: str) -> str:
    """Return a sentence that offers the cures which are not empty. There must be one."""
    *first, last = filter(None, cures)
    text = ", ".join([*first, f"or {last}"]) if first else last
    return f"{text[0].upper()}{text[1:]}."


def merge_states(problem: Problem) -> str:
    return "merge rare states" if problem.features.finite and problem.features.policy_shape[0] > 1 else ""


def coarsen(problem: Problem) -> str:
    """Return the way to put more rows behind each coefficient. Only finite states can be merged."""
    return merge_states(problem) or fewer_coefficients(problem)


def fewer_coefficients(problem: Problem) -> str:
    return "share strength through features=" if problem.features.tabular else "use fewer features"


def give_horizon(problem: Problem) -> str:
    return "give horizon=" if problem.method.takes_horizon else ""


def end_the_process(problem: Problem) -> str:
    """Return the sentence for a value that looks ahead without a horizon, and has no finite sum."""
    return either("lower the discount", give_horizon(problem), "mark true endings with terminal=")


def trust_the_randomisation(problem: Problem) -> str:
    if problem.facts.instrument_fixed or (problem.history and problem.history.nudges):
        return ""
    return "pass instrument=iv.randomized(nudge) if the nudge was randomised at each step"


def tell_states_apart(problem: Problem) -> str:
    """Return the sentence for a moving state that the instrument neither holds nor moves enough."""
    if problem.history and problem.history.nudges:
        nudges = problem.history.nudges
        cure = either(
            "raise lags=" * nudges.more_lags, "leave out markov=True" * nudges.markov, coarsen(problem)
        )
        return f"iv.randomized tells states apart by earlier nudges. {cure}"
    if problem.facts.instrument_fixed:
        return "Only an instrument that is drawn afresh at each step can stand in for a state that moves."
    lags = "add lags of the nudge to instrument="
    if not (problem.history and problem.history.has_earlier_rows):
        return "Earlier nudges can stand in for a state that moves, given episodes with episode= and time=."
    return either(trust_the_randomisation(problem), lags)


def explain_full_rank(problem: Problem, width: int) -> str:
    """Say why a value is missing though the first stage determines all the features, if it does."""
    if problem.rank < width:
        return ""
    if not problem.engine.model.support.all_followed:
        return (
            "some features vary only in censored rows, so the logs do not show what follows them. Mark those "
            "rows with terminal= if they are true endings, log their next states, or use fewer features."
        )
    return f"the fitted process has no finite value. {end_the_process(problem)}"


def leave_rows_out(problem: Problem) -> str:
    """Offer the default method, which thin levels do not bias, to a fit that has turned it down."""
    return "" if problem.chosen_since or problem.nudges else 'fit with method="auto"'


def explain_unusable(problem: Problem) -> str:
    """Say which rows the method cannot use and how to get them back, if there are any."""
    if not (lost := problem.unusable_rows):
        return ""
    rows = f"any of the {lost:,} rows" if uses_no_row(problem) else f"{lost:,} rows"
    clustered = problem.engine.num_clusters is not None and problem.method.leaves_out_clusters
    cause = "lie within one cluster" if clustered else "have one row"
    finer = "name a cluster= that cuts across the levels (cluster=False if the rows are independent)"
    cure = either(finer * clustered, "merge levels", 'fit with method="two_stage"')
    return (
        f"The {problem.method.name} could not use {rows}: their instrument levels {cause}, and leaving that "
        f"out leaves no instrument. {cure}"
    )


def uses_no_row(problem: Problem) -> bool:
    return problem.unusable_rows >= problem.num_rows
