"""Which states and actions keep a policy's value from being identified, in words."""

import itertools

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.assessment import identified_pairs
from ..errors import listing
from ..logs.cells import Cells
from .engine import Engine


def _needed_pairs(
    cells: Cells, policy: NDArray[np.float64], start: NDArray[np.float64], steps: int | None
) -> NDArray[np.bool_]:
    """Say which pairs the policy can take, going by the logged transitions."""
    needed = np.zeros(policy.shape[-2:], bool)
    present = start > 0
    for step in range(steps) if steps else itertools.count():
        taken = present[:, None] & ((policy[step] if policy.ndim == 3 else policy) > 0)
        if policy.ndim == 2:
            taken &= ~needed
        needed |= taken
        if cells.next_state is None or not taken.any():
            break
        arrivals = cells.next_state[taken[cells.state, cells.action]]
        present = np.bincount(arrivals, minlength=len(start))[: len(start)] > 0
    return needed


def blame(
    engine: Engine,
    cells: Cells,
    policy: NDArray[np.float64],
    start: NDArray[np.float64],
    steps: int | None,
    num_levels: int,
) -> str:
    """Name the pairs at fault, each with its cause, and the remedies."""
    with jax.enable_x64(True):
        assert engine.model.support is not None
        known, unfollowed = jax.device_get((identified_pairs(engine.model), engine.model.support.unfollowed))
        rank = int(engine.model.span.rank)
    needed = _needed_pairs(cells, policy, start, steps)
    logged = np.zeros_like(needed)
    logged[cells.state, cells.action] = True
    tabular = engine.source.features is None
    if known[needed].all() and not unfollowed[needed].any():
        # Shared features, or confounded transitions, carry the policy where no logged transition leads.
        needed = policy.reshape(-1, *needed.shape).sum(axis=0) > 0
    causes = {
        "the logs have no row for {}": needed & ~known & ~logged,
        "the instrument does not tell {} apart from the other rows": needed & ~known & logged,
        "rows of {} are censored, and none continues": unfollowed & (needed | (not tabular)) & (steps != 1),
    }
    found = [cause.format(_pair_names(cells, pairs)) for cause, pairs in causes.items() if pairs.any()]
    advice = "Change the policy or the start, merge rare states, or share strength through features=."
    if not tabular and _nearly_collinear(engine.source.features[logged]):
        advice = (
            "Some features are collinear to within a millionth, as a date is with the constant, and that is "
            "beyond the precision of the fit. Subtract a typical value from such features."
        )
    elif not tabular and unfollowed.any() and steps != 1:
        advice = "With features= such rows bear on every policy. Remove them, or fit with censored='drop'."
    elif not cells.crossed and len(cells.states) > 1 and num_levels < engine.num_features:
        advice = (
            f"The instrument has {num_levels:,} levels for {engine.num_features:,} features. If the "
            "confounder is drawn afresh at each step, list the state's columns in instrument= too."
        )
    return (
        "; ".join([*found, f"the first stage has rank {rank:,} of {engine.num_features:,}"]) + f". {advice}"
    )


def _nearly_collinear(features: NDArray[np.float64]) -> bool:
    sample = features[:: len(features) // 20_000 + 1]
    lengths = np.linalg.norm(sample, axis=0)
    sizes = np.linalg.svd(sample / np.where(lengths > 0, lengths, 1), compute_uv=False)
    return bool(((sizes > 1e-13) & (sizes < 1e-5)).any())


def _pair_names(cells: Cells, pairs: NDArray[np.bool_]) -> str:
    if cells.states == (None,):
        return "action " + listing(cells.actions[action] for action in np.flatnonzero(pairs))
    return "(state, action) " + listing(
        ((cells.states[s], cells.actions[a]) for s, a in np.argwhere(pairs)), 12
    )
