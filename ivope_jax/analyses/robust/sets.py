"""Which route each row's robust set takes, and the error of what was counted from the logs."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.uncertainty.resampling import require_one_way
from ...data.arguments import checked_level
from ...errors import InputError, listing, warn
from ...problems.estimates import Estimates, Solved
from ...problems.model_estimates import ModelEstimates
from ...problems.observed.estimates import ObservedReturns
from ...runtime.progress import in_progress
from .confidence_set import NOT_DETERMINED, WHOLE_LINE, ConfidenceSet, Note, Pieces, widened
from .inversion import inversion
from .observed import ReweightedReturns
from .regression import targets_by_policy
from .reweighted import ReweightedRow, Reweighting
from .search import MANY_STARTS, Search

# In standard errors from the estimate: where the ends of the set lie if the instrument is strong.
HINTS = np.array([-8, -4, -2.5, -1.5, 1.5, 2.5, 4, 8])


def robust_sets(estimates: Estimates, level: Any, homoskedastic: bool) -> dict[Hashable, ConfidenceSet]:
    """Return each row's set, and warn once of each doubt."""
    if not any(map(estimates.source, range(len(estimates.names)))):
        raise InputError(
            "robust_set is for values and their contrasts from one start. It does not cover lifts, "
            "differences between subgroups or cross-fitted values."
        )
    level = _checked(estimates, level, homoskedastic)
    notes: dict[str, dict[Hashable, None]] = defaultdict(dict)
    sets, pieces_of = {}, _route(estimates, level, homoskedastic)
    for row, name in enumerate(in_progress("Robust sets", estimates.names)):

        def note(message: str, name: Hashable = name) -> None:
            notes[message][name] = None

        sets[name] = ConfidenceSet(pieces_of(row, note))
        if not sets[name].intervals:
            note(
                "no value fits all the instrument's levels, so the set is empty. Either the instrument is "
                f"invalid or the features are wrong, or this is a chance of under {1 - level:.2g}."
            )
    for message, names in notes.items():
        warn(f"Robust set for {listing(names)}: {message}")
    return sets


def _route(estimates: Estimates, level: float, homoskedastic: bool) -> Callable[[int, Note], Pieces]:
    if not isinstance(estimates, Solved):
        route = cache(partial(_route, level=level, homoskedastic=homoskedastic))

        def of_source(row: int, note: Note) -> Pieces:
            if (found := estimates.source(row)) is None:
                note(NOT_DETERMINED)
                return WHOLE_LINE
            return route(found[0])(found[1], note)

        return of_source
    if isinstance(estimates, ObservedReturns) and not homoskedastic:
        return ReweightedReturns(estimates, level).pieces
    # The classical set takes effects to be alike, as the model does.
    model = estimates.markov if isinstance(estimates, ObservedReturns) else cast(ModelEstimates, estimates)
    known = _taken_as_known(model)
    margins, reweighting = (
        _start_margins(model, known, level) * (not homoskedastic),
        Reweighting(known, level),
    )

    def pieces(row: int, note: Note) -> Pieces:
        test = _test(reweighting, row, homoskedastic, note)
        hints = model.value[row] + HINTS * model.std_error[row]
        return widened(
            test.pieces(hints) if isinstance(test, Search) else test, model.value[row], margins[row]
        )

    return pieces


def accepts(
    estimates: ModelEstimates, values: ArrayLike, level: float = 0.95, homoskedastic: bool = False
) -> NDArray[np.bool_]:
    """Say whether each row's set holds one value, for a known start and without a search for its ends."""
    reweighting = Reweighting(_taken_as_known(estimates), _checked(estimates, level, homoskedastic))

    def holds(row: int, value: float) -> bool:
        test = _test(reweighting, row, homoskedastic, lambda _: None)
        if isinstance(test, Search):
            return test.test(test.form.angle(value), [test.form.two_stage], MANY_STARTS)
        return value in ConfidenceSet(test)

    return np.array([holds(*pair) for pair in enumerate(np.broadcast_to(values, len(estimates.names)))])


def _taken_as_known(estimates: ModelEstimates) -> ModelEstimates:
    quantities = estimates.quantities.taken_as_known()
    return estimates if quantities is None else ModelEstimates(estimates.problem, estimates.names, quantities)


def _start_margins(estimates: ModelEstimates, known: ModelEstimates, level: float) -> NDArray[np.float64]:
    """Return the half-width that the error of a start, or a policy, counted from the logs adds."""
    return estimates.quantile(level) * np.sqrt(np.fmax(estimates.std_error**2 - known.std_error**2, 0))


def _is_one_regression(estimates: Estimates) -> bool:
    """Say whether each term is a coefficient of one linear IV regression on all the rows."""
    quantities, summary = estimates.quantities, estimates.problem.engine.source.summary
    return not quantities.looks_ahead or (quantities.horizon is None and summary.followed is None)


def _checked(estimates: Estimates, level: Any, homoskedastic: Any) -> float:
    level = checked_level(level)
    if not isinstance(homoskedastic, bool | np.bool_):
        raise InputError(f"homoskedastic must be True or False; got {homoskedastic!r}.")
    summary = estimates.problem.engine.source.summary
    if not summary.instrument.has_gram:
        raise InputError(
            "robust_set does not apply beside absorb= to a term of the instrument with many levels, each of "
            "which would cost it a degree of freedom. Use method='jackknife', and judge it by diagnostics()."
        )
    if homoskedastic and summary.absorbed is not None:
        raise InputError(
            "The classical Anderson-Rubin set counts the fixed effects, which absorb= does not. Leave out "
            "homoskedastic=True, or write the effects as C(column)."
        )
    require_one_way(summary, "A robust set")
    if homoskedastic and estimates.problem.weighted:
        raise InputError(
            "The classical Anderson-Rubin set does not cover weight=, which makes the rows' noise unequal. "
            "Leave out homoskedastic=True."
        )
    if homoskedastic and not _is_one_regression(estimates):
        cause = (
            "a horizon above 1, where every step has coefficients of its own"
            if estimates.quantities.horizon is not None
            else 'censored="keep" at a discount above 0, as a censored row has no residual to test'
        )
        raise InputError(
            f"The classical Anderson-Rubin set does not cover {cause}. Leave out homoskedastic=True."
        )
    return level


def _test(reweighting: Reweighting, row: int, homoskedastic: bool, note: Note) -> Pieces | Search:
    """Return a row's set, or else the search for it."""
    estimates, reweighted = reweighting.original, ReweightedRow(reweighting, row)
    if not estimates.identified[row] or np.isnan(estimates.value[row]):
        note(NOT_DETERMINED)
        return WHOLE_LINE
    policies, targets = targets_by_policy(estimates.quantities, row)
    if not policies:
        return ((0.0, 0.0),)
    if not homoskedastic:
        # Among earlier nudges, some coefficients rest on noise by design.
        if not _is_one_regression(estimates) or estimates.problem.follows_nudges:
            return reweighted.pieces(note)
        # The test spends a degree of freedom on each spare level, which a strong instrument does not need.
        if reweighted.spare and reweighted.is_clear_cut and (pieces := reweighted.pieces(note)) != WHOLE_LINE:
            return pieces
    return inversion(estimates, policies, targets, reweighting.level, homoskedastic, note)
