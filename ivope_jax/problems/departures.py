"""The ways in which a per-row evaluation leaves the logs, so that its value rests on the features' shape."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ..core.model import Model
from ..core.values.bellman import solve
from ..core.values.horizon import Horizon
from ..data.formulas.choices import Answers
from ..data.formulas.expectations import NextFeatures
from ..data.formulas.frames import Frames
from ..data.formulas.region import LoggedRegion, sample
from ..data.formulas.variables import describe_row, take
from ..data.rows.two_way import variances
from ..data.tables.columns import Floats
from .estimates import Solved, spread_over

SAMPLED_STATES = 256
# The policies whose actions are read: fewer in large logs, where a policy may have to be asked again.
LEAST_POLICIES, MOST_POLICIES, MOST_ANSWERS = 8, 128, 2**23
# Those whose visits are fitted, at one solve each. Likewise the steps of a plan that are read.
MOST_SOLVES, MOST_STEPS = 3, 8
# A fitted moment must pass, by so many standard errors, what the logs allow without such a tail at each end.
STANDARD_ERRORS, THIN_TAIL = 3.0, 0.01


@dataclass(frozen=True, kw_only=True)
class Departure:
    """A share of the start, or of one policy's actions or visits, that lies outside the logs in one column.

    Attributes:
        policy: None for the start.
        low: With `high`, the logged range. NaN for a column of labels.
        value: A typical value outside it. For visits, the fitted mean.
        like: A state, in words, if the range is that among rows like it and not that of all the logs.
        spread: The fitted standard deviation of the visits.
        in_gap: Whether `low` and `high` are instead the ends of a stretch that no row lies in.
    """

    kind: Literal["start", "action", "visits"]
    policy: Hashable = None
    column: str
    share: float
    low: float
    high: float
    value: Any
    like: str | None = None
    spread: float = 0.0
    in_gap: bool = False


def find_departures(estimates: Solved, region: LoggedRegion) -> list[Departure]:
    """Look at the start, and at as many policies as is cheap. Leaving the logs inflates a standard error."""
    quantities, answered = estimates.quantities, np.isfinite(estimates.value)
    if "coefficient" in (quantities.kind, quantities.term_kind) or not answered.any():
        return []
    policies = cast(NextFeatures, quantities.policies)
    frames = policies.rows
    rows = np.flatnonzero(answered)[np.argsort(-estimates.std_error[answered], kind="stable")]
    owners = pd.unique(quantities.owner[quantities.terms[rows]].ravel())
    most = int(np.clip(MOST_ANSWERS // len(frames.successor), LEAST_POLICIES, MOST_POLICIES))
    read = np.sort([*owners[: most // 2], *spread_over(owners[most // 2 :], most // 2)])

    found = list(_of_start(policies.openings[owners[0]].states, region)) if _is_given(estimates) else []
    for owner in read:
        found += _of_actions(estimates, owner, region)
    for owner in np.sort(owners[:MOST_SOLVES]) if quantities.looks_ahead and estimates.by_model else ():
        found += _of_visits(estimates, owner, frames, region)
    return found


def _outside(
    kind: Any, name: str, states: pd.DataFrame, values: Any, share: Floats, region: LoggedRegion
) -> Iterator[Departure]:
    """Judge some values of a column against its whole range, and the others against like rows."""

    def typical(rows: Any) -> int:
        return int(np.flatnonzero(rows)[np.argmax(share[rows])])

    beyond = np.zeros(len(states), bool)
    if region.is_numeric(name) and (beyond := (extent := region.extent(name)).excludes(values)).any():
        ends = {"low": extent.low, "high": extent.high, "value": values[typical(beyond)]}
        yield Departure(kind=kind, column=name, share=share[beyond].sum(), **ends)
    unlike, low, high = region.judge(name, states, values)
    if (unlike := unlike & ~beyond).any():
        row, others = typical(unlike), [other for other in region.state if other != name]
        like = describe_row(states, row, others[:4]) + ", ..." * (len(others) > 4)
        ends = {"low": low[row], "high": high[row], "value": values[row]}
        yield Departure(kind=kind, column=name, share=share[unlike].sum(), like=like, **ends)


def _of_start(states: pd.DataFrame, region: LoggedRegion) -> Iterator[Departure]:
    rows, share = sample(np.ones(len(states)), SAMPLED_STATES)
    states = take(states, rows, region.state)
    found = [
        x
        for name in region.state
        for x in _outside("start", name, states, states[name].values, share, region)
    ]
    for name in filter(region.is_numeric, region.state):
        inside, below, above = region.gaps(name, values := states[name].to_numpy())
        if inside.any():
            ends = {"low": below[inside][0], "high": above[inside][0], "value": values[inside][0]}
            found.append(Departure(kind="start", column=name, share=share[inside].sum(), in_gap=True, **ends))
    # One column far out makes the others look odd beside it.
    return iter([x for x in found if x.like is None] or found)


def _of_actions(estimates: Solved, owner: int, region: LoggedRegion) -> Iterator[Departure]:
    """The logged next states stand for those that the policy meets after its first step."""
    policies: Any = estimates.quantities.policies
    later = [answers for answers in policies.plans[owner] if answers is not None]
    later = [later[step] for step in spread_over(np.arange(len(later)), MOST_STEPS)]
    ahead = min(estimates.quantities.stand_in_discount, 0.99) if later else 0.0
    opening = policies.openings[owner]
    parts = [(opening, _start_weights(estimates, opening), 1 - ahead)]
    for answers in later:
        arrivals = np.bincount(answers.place[answers.place >= 0], minlength=len(answers.states))
        parts.append((answers, arrivals.astype(float), ahead / len(later)))

    found = defaultdict(list)
    for answers, weight, part in parts:
        rows, share = sample(weight, SAMPLED_STATES)
        for choice in answers.choices if len(rows) else ():
            taken, pairs, chance = choice.at(rows).taken(take(answers.states, rows, region.state))
            for name in region.actions if len(taken) else ():
                weights = part * share[taken] * chance
                for one in _outside("action", name, pairs, pairs[name].values, weights, region):
                    found[name].append(one)
    for each in found.values():
        total = sum(one.share for one in each)
        yield replace(max(each, key=lambda one: one.share), policy=policies.names[owner], share=total)


def _is_given(estimates: Solved) -> bool:
    """Say whether the user listed the start's states, which are otherwise logged ones."""
    return estimates.quantities.placed and estimates.quantities.start_size is None


def _start_weights(estimates: Solved, opening: Answers) -> Floats:
    quantities, size = estimates.quantities, len(opening.states)
    if quantities.logged_starts is not None:
        return np.asarray(quantities.logged_starts.chance)[:size]
    # A subgroup that starts in a single state does not say in which.
    return np.full(size, float(_is_given(estimates) or size == 1))


def _of_visits(estimates: Solved, owner: int, frames: Frames, region: LoggedRegion) -> Iterator[Departure]:
    """Find columns whose fitted first or second moment no law within the bulk of the logs could have."""
    quantities, engine, going = estimates.quantities, estimates.problem.engine, frames.successor >= 0
    moving = {
        name: x for name in region.state if (x := _next_values(name, frames, region, going)) is not None
    }
    if not moving:
        return
    policies: Any = quantities.policies
    start, steps = quantities.targets(np.array([owner]))[0], quantities.horizon and quantities.horizon - 1
    visits = engine.judge(
        later_visits, engine.model, policies[owner], start, quantities.discount, horizon=steps
    )
    visits = visits[: len(going)]
    # Where episodes end, even the number of visits is estimated, and may be lost in its noise.
    squares = visits**2 / frames.cells.rows
    noise = np.sqrt(squares[going].sum() * squares[~going].sum() / (squares.sum() or 1))
    if not visits[going].sum() > STANDARD_ERRORS * noise:
        return
    visits = visits[going] / visits[going].sum()

    def moment(values: Floats) -> tuple[float, float]:
        terms = visits * (values - values.mean())
        squares = (terms**2 / frames.cells.rows[going]).sum()
        if frames.logs.cluster is not None:
            squares = max(
                squares, variances(np.bincount(frames.logs.cluster[going], terms)[None], frames.logs.ways)[0]
            )
        return float(visits @ values), float(np.sqrt(squares))

    for name, values in moving.items():
        extent, (low, high) = region.extent(name), region.extent(name, THIN_TAIL).widened
        centre, radius = (low + high) / 2, (high - low) / 2
        scaled = (values - centre) / radius
        (first, first_error), (second, second_error) = moment(scaled), moment(scaled**2)
        if max(abs(first) - STANDARD_ERRORS * first_error, second - STANDARD_ERRORS * second_error) > 1:
            mean, spread = centre + radius * first, radius * np.sqrt(max(second - first**2, 0))
            yield Departure(
                kind="visits",
                policy=policies.names[owner],
                column=name,
                share=_normal_share(mean, spread, *extent.widened),
                low=extent.low,
                high=extent.high,
                value=mean,
                spread=spread,
            )


def _next_values(name: str, frames: Frames, region: LoggedRegion, going: NDArray[Any]) -> Floats | None:
    """Return a column after each continuing cell, or None unless it is a number that moves."""
    if frames.arrivals is None or not region.is_numeric(name):
        return None
    values = frames.arrivals[name].to_numpy()[frames.successor[going]]
    moves = (values != frames.cells.frame[name].to_numpy()[going]).any()
    return values if moves and region.extent(name).low < region.extent(name).high else None


def _normal_share(mean: float, spread: float, low: float, high: float) -> float:
    """Return the share of a normal law that lies outside a range."""
    from scipy.special import ndtr

    spread = max(spread, 1e-9 * (high - low))
    return float(ndtr((low - mean) / spread) + ndtr((mean - high) / spread))


def later_visits(
    model: Model, policy: Any, start: Float[Array, " d"], discount: Array, horizon: Horizon | None = None
) -> Array:
    """Return the fitted discounted visits to each next state. Some may be negative."""
    plain = model.without_policy()
    return discount * plain.dynamics.arrivals(solve(plain, policy, start, discount, horizon).occupancy)
