"""Runs the core's checks on the policies behind an evaluation's rows, one policy at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import stability
from ..core.amplification import amplification
from .estimates import Estimates
from .finite import FiniteProblem
from .instrument_checks import NotApplicable, run

Floats = NDArray[np.float64]


def _for_terms(indices: NDArray[np.intp], compute: Any) -> Floats:
    """Compute something for each distinct index, and lay the results out like the indices."""
    distinct, place = np.unique(indices, return_inverse=True)
    return np.array([compute(index) for index in distinct])[place.reshape(indices.shape)]


def _for_policies(estimates: Estimates, check: Any, *options: Any) -> Floats:
    """Apply a core check to each row's policy; a contrast gets the larger result."""
    engine, quantities = estimates.problem.engine, estimates.quantities

    def compute(owner: int) -> Any:
        return run(engine, check, engine.model, quantities.policies[owner], quantities.discount, *options)

    return _for_terms(quantities.owner[quantities.terms], compute).max(axis=1)


def has_future(estimates: Estimates) -> bool:
    return estimates.quantities.discount > 0 and estimates.quantities.horizon != 1


def spectral_radius(estimates: Estimates) -> Floats:
    if not has_future(estimates):
        return np.zeros(len(estimates.names))
    if len(estimates.quantities.policies[0].shape) == 3:
        raise NotApplicable("policies that change by step have no single transition matrix")
    return _for_policies(estimates, stability.spectral_radius)


def error_amplification(estimates: Estimates) -> Floats:
    if not has_future(estimates):
        return np.ones(len(estimates.names))
    return _for_policies(estimates, amplification, estimates.quantities.horizon)


def require_visits(estimates: Estimates) -> None:
    if not isinstance(estimates.problem, FiniteProblem):
        raise NotApplicable("a formula fit has no table of states and actions to visit")
    if not {estimates.quantities.kind, estimates.quantities.term_kind} & {"policy", "state"}:
        raise NotApplicable("these rows are not the values of policies from a start")


def term_visits(estimates: Estimates, term: int) -> Floats:
    """Return the discounted visits to each (s, a) behind one term."""
    engine, quantities = estimates.problem.engine, estimates.quantities
    policy, start = quantities.policies[quantities.owner[term]], quantities.start
    if start is None:
        start = 1.0 * (np.arange(policy.shape[-2]) == term)
    return run(engine, stability.visits, engine.model, policy, start, quantities.discount, quantities.horizon)


def theorem(estimates: Estimates, design: stability.Design) -> list[Floats]:
    """Return each row's coverage and rate. A contrast has its terms' worse coverage, and their rates' sum."""
    require_visits(estimates)
    problem = estimates.problem

    def reach(term: int) -> list[Any]:
        visits = term_visits(estimates, term)
        return [visits.sum(), run(problem.engine, stability.coverage, visits, design.norms)]

    # The sum of the visits is 1 / (1 − γ) in a process without end, and stands in for that in others.
    steps, coverage = np.moveaxis(_for_terms(estimates.quantities.terms, reach), -1, 0)
    features = problem.engine.source.features
    # The theorem is stated for features of length at most one.
    longest = 1.0 if features is None else np.einsum("sad,sad->sa", features, features).max()
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = steps**2 * np.sqrt(coverage * design.rank * longest / (design.sigma_min * problem.num_rows))
    return [coverage.max(axis=1), rate.sum(axis=1)]
