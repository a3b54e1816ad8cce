"""What the report on a learned policy says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from ...checks.contract import findings, standing_warnings
from ...core.learning.ascent import WINDOW, Ascent
from ...data.logs.logs import Labels
from ...data.policies.labels import LabelColumns, action_columns, state_columns
from ...data.policies.parametric import Parametric
from ...errors import listing
from ...problems.estimates import Estimates
from ...problems.finite import FiniteMap
from ...report.tables import MOST_ROWS, Section, number
from ..descriptions import describe_estimates
from .action_masks import ActionMasks
from .settings import Settings

if TYPE_CHECKING:
    from .limits import Limited

FEW_PARAMETERS = 12
OPTIMISM = (
    "This value is optimistic: the policy was chosen to look good on these very logs. Only a held-out value "
    "is honest: that which folds= gives, or one from logs that it was not learned on."
)


def search_warnings(ascent: Ascent) -> list[str]:
    if ascent.blocked:
        return [
            "The search stopped early, where further gains came from a nearly singular fitted process that "
            "magnifies its own errors. The policy may not be the best. Try more pessimism."
        ]
    if not ascent.converged:
        reached = ascent.objective - 1e-9 * abs(ascent.objective)
        stalled = ascent.steps >= WINDOW and np.max(ascent.curve[:-WINDOW]) >= reached
        cure = "The optimiser had stalled: try another optimizer= or rate." if stalled else "Raise steps=."
        return [f"The search had not converged after {ascent.steps:,} steps. {cure}"]
    return []


def searched(
    estimates: Estimates,
    settings: Settings,
    ascent: Ascent,
    limited: "Limited | None",
    policy: Section,
    *doubts: str,
) -> dict[str, Any]:
    """Return the fields of a `LearnedPolicy` that tell how it was found."""
    own = findings(estimates.problem, estimates, "evaluate").warnings
    of_limits = [] if limited is None else [_describe_limits(limited, settings, standing_warnings(estimates))]
    return {
        "converged": bool(ascent.converged),
        "prices": dict(limited.prices) if limited else {},
        "_curve": np.asarray(ascent.curve)[: int(ascent.steps) + 1],
        "_report": (_describe_search(estimates, settings.pessimism, ascent), *of_limits, policy),
        "_warnings": (*doubts, *search_warnings(ascent), *own, *(x for y in of_limits for x in y.notes[1:])),
    }


def _describe_search(estimates: Estimates, pessimism: float, ascent: Ascent) -> Section:
    section = describe_estimates(estimates, 0.95, compared=False)
    error = float(estimates.std_error[0])
    outcome = "converged" if ascent.converged else "stopped early" if ascent.blocked else "not converged"
    facts = {
        "Objective": f"value − {pessimism:g} × standard error",
        "Search": f"{outcome} after {ascent.steps:,} steps",
    }
    # No interval is shown, since it would not cover.
    return replace(
        section,
        title="Learned policy",
        facts={**section.facts, **facts},
        header=["policy", "training value (optimistic)", "std. error"],
        rows=[["learned", number(estimates.value[0], error), number(error, error)]],
        notes=[OPTIMISM, *search_warnings(ascent), *section.notes],
    )


def _describe_limits(limited: "Limited", settings: Settings, said: Sequence[str]) -> Section:
    rows, notes = (
        [],
        ["A price is what the objective would gain, for each unit by which that limit rose a little."],
    )
    for name, estimates in limited.estimates.items():
        value, error = estimates.value[0], estimates.std_error[0]
        sizes = (number(x, error) for x in (value, value + settings.margin * error))
        rows.append([name, *sizes, f"{settings.limits[name]:g}", number(limited.prices[name])])
        notes += [f"For {name}: {x}" for x in standing_warnings(estimates) if x not in said]
    header = ["outcome", "training value", f"+ {settings.margin:.3g} std. errors", "limit", "price"]
    return Section("Limits", {}, header, rows, notes)


def describe_policy(
    finite: FiniteMap, policy: NDArray[np.float64], masks: ActionMasks, horizon: int | None
) -> Section:
    states, actions = finite.logs.states, finite.logs.actions

    notes = _stationary(horizon)
    if masked := np.flatnonzero(masks.allowed & ~masks.viable & masks.open_states[:, None]).tolist():
        names = finite.pair_names
        notes.append(
            "Never taken, since the logs do not identify them or what follows them: "
            f"{listing(names[pair] for pair in masked)}."
        )
    if closed := np.flatnonzero(~masks.open_states).tolist():
        notes.append(
            f"Nothing could be learned in {listing(states[state] for state in closed)}, where the policy "
            "follows the logs as far as it is allowed. Its value from this start does not rest on them."
        )
    columns = state_columns(finite.logs), action_columns(finite.logs)
    return replace(describe_actions(states, actions, policy, *columns), notes=notes)


def describe_actions(
    states: Labels,
    actions: Labels,
    policy: NDArray[np.float64],
    columns: LabelColumns,
    of_action: LabelColumns,
) -> Section:
    def choice(state: int) -> str:
        order = np.argsort(-policy[state], kind="stable")[: np.count_nonzero(policy[state])]
        if len(order) == 1:
            return str(actions[order[0]])
        shares = [f"{actions[action]} ({policy[state, action]:.1%})" for action in order[:3]]
        return ", ".join(shares + [f"{len(order) - 3:,} more"] * (len(order) > 3))

    rows = [
        [*(columns.parts(label) or ["all"]), choice(state) if state < MOST_ROWS else ""]
        for state, label in enumerate(states)
    ]
    header = [*map(str, columns.names or ["state"]), ", ".join(map(str, of_action.names)) or "action"]
    return Section("Actions", header=header, rows=rows, labels=len(header))


def describe_loaded(converged: bool, columns: Mapping[str, Labels]) -> Section:
    facts = {role: listing(names, 20) or "none" for role, names in columns.items()}
    note = "A policy file keeps no estimate. For the policy's value, pass it to evaluate on held-out logs."
    search = {"Search": "converged" if converged else "not converged"}
    return Section("Learned policy, from a file", facts | search, notes=[note])


def describe_parameters(policy: Parametric, horizon: int | None, remarks: list[str]) -> Section:
    encoding, leaves = policy._encoding, jax.tree.leaves_with_path(policy._free)
    assert encoding is not None
    count = sum(leaf.size for _, leaf in leaves)
    facts: dict[str, object] = {
        "State columns": listing(encoding.state, 20) or "none",
        "Actions": "normal, and " * encoding.gaussian
        + "clipped to the range from {:.6g} to {:.6g}".format(*encoding.bounds)
        if encoding.bounds
        else f"probabilities of {listing(encoding.levels, 12)}",
        "Parameters learned": f"{count:,}",
    }
    rows = [
        [f"params{jax.tree_util.keystr(path)}{list(place) or ''}", f"{value:.6g}"]
        for path, leaf in leaves * (count <= FEW_PARAMETERS)
        for place, value in np.ndenumerate(leaf.astype(float))
    ]
    notes = [*_stationary(horizon), *remarks]
    return Section("Parametric policy", facts, ["parameter", "value"] * bool(rows), rows, notes)


def _stationary(horizon: int | None) -> list[str]:
    return [
        "The policy is stationary: it acts alike at every step of the horizon. To let it change, put the "
        "step in the state."
    ] * (horizon is not None and horizon > 1)
