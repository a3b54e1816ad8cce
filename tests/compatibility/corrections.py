"""The right values of results that have changed since a release, worked out in NumPy from the rows."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from by_hand import for_each, push_table, with_a_tail
from scipy import stats

import ivope_jax as iv

from .calls_16a9079 import TABULAR, cut_off_episodes, stuck_nudge
from .calls_f7596d0 import CONTINUOUS, PUSH

DISCOUNT = 0.9
EPISODES, POLICIES = pd.DataFrame(cut_off_episodes()[0]), np.array(list(TABULAR.policies.values()))


def two_stages(rows, weight, ridge=0.0):
    """Return the (S, A) mean rewards and (S, A, S) transitions. An ending's next state is 4."""
    pairs, levels = np.eye(8)[2 * rows.state + rows.action], pd.get_dummies(100 * rows.state + rows.nudge)
    levels = levels.to_numpy(float)
    explained = levels @ ((levels.T * weight) @ pairs / (weight @ levels)[:, None])
    outcomes = np.column_stack([rows.reward, np.eye(5, 4)[rows.next_state]])
    weighted = explained.T * weight / weight.sum()
    fitted = np.linalg.solve(weighted @ explained + ridge * np.eye(8), weighted @ outcomes)
    return fitted[:, 0].reshape(4, 2), fitted[:, 1:].reshape(4, 2, 4)


def values(policies, reward, moves):
    """Return each policy's value in each state."""
    chains, rewards = np.einsum("psa,sat->pst", policies, moves), (policies * reward).sum(axis=2)
    return np.linalg.solve(np.eye(4) - DISCOUNT * chains, rewards[..., None])[..., 0]


def clustered_errors(estimate, clusters):
    # A complex step gives the derivative in each cluster's weight, to full precision.
    scores = np.array([estimate(1 + 1e-20j * step).imag * 1e20 for step in np.eye(clusters)])
    return np.sqrt(clusters / (clusters - 1) * (scores**2).sum(axis=0))


def errors_from_first_states():
    """16a9079 took a start that was counted from the logs to be known."""
    first, followed = EPISODES[EPISODES.time == 0], EPISODES[EPISODES.done | (EPISODES.time < 7)]

    def estimate(by_episode):
        start = by_episode[first.episode] @ np.eye(4)[first.state] / by_episode.sum()
        return values(POLICIES, *two_stages(followed, by_episode[followed.episode])) @ start

    return clustered_errors(estimate, 600)


def kept(by_episode):
    """Censored rows borrowed next states. Now the last step counts for the rewards alone."""
    weight = by_episode[EPISODES.episode]
    moves = two_stages(EPISODES, weight * (EPISODES.time < 7).to_numpy())[1]
    return values(POLICIES, two_stages(EPISODES, weight)[0], moves) @ TABULAR.start


def kept_in_stored_cells(by_bucket, first_states=False):
    """The table has no times, so in each state and action the continuing rows stand for the censored."""
    cells = pd.read_csv(Path(__file__).parent / "cells_v1_episodes.csv").query("count > 0")
    going, followed = cells["count"] * ~cells.terminal, cells["count"] * cells.next_state.notna()
    going, followed = (
        rows.groupby([cells.state, cells.action]).transform("sum") for rows in (going, followed)
    )
    follow_up = np.where(cells.terminal, 1, cells.next_state.notna() * going / followed)
    nudge = 10 * cells.instrument_1_lagged.fillna(9) + cells.instrument_2
    rows = cells.assign(
        nudge=nudge, reward=cells.reward_mean, next_state=cells.next_state.fillna(4).astype(int)
    )
    weight = by_bucket[cells.cluster] * cells["count"].to_numpy()
    by_state = values(
        np.eye(2)[:, None].repeat(4, 1), two_stages(rows, weight)[0], two_stages(rows, weight * follow_up)[1]
    )
    return by_state[:1] @ np.bincount(cells.state, cells.first_rows) / 600 if first_states else by_state[:, 0]


def amplification_under_a_ridge():
    """16a9079 left out the unidentified state, which a ridge keeps in."""
    rows = pd.DataFrame(stuck_nudge())
    chain = two_stages(rows, np.ones(len(rows)), ridge=1e-4)[1][:, 1]
    # The nearest true process has no negative chance, and ends as often.
    proper = chain.clip(0) * ((1 - abs(1 - chain.sum(axis=1))) / chain.clip(0).sum(axis=1))[:, None]
    fitted, true = (np.linalg.norm(np.linalg.inv(np.eye(4) - DISCOUNT * x), np.inf) for x in (chain, proper))
    return [fitted / true]


def estimates(values, scores):
    return {"value": values, "std_error": np.linalg.norm(scores, axis=1), "cov": (scores @ scores.T).ravel()}


@cache
def observed_returns(case):
    """f7596d0 valued randomised panels by a Markov model."""
    world = iv.simulate.push(selective_churn=0.1) if case == "selective churn" else PUSH
    logs = pd.DataFrame(world.episodes(5000, 8, seed=0))
    chance = {
        "estimated chances": lambda logs: logs.groupby(["tier", "habit", "week"]).push.transform("mean"),
        "wrong chances": lambda logs: 0.5 + 0 * logs.push,
    }.get(case)
    table, states = push_table(
        logs[logs.tier == "plus"] if case == "subgroup" else logs,
        "push" if "action" in case else "use",
        chance,
    )
    cost = 2.3 * (case in ("values", "gains"))
    values, scores = for_each(table, states[:, states.any(axis=0)], (None, 1, 0), 0.9, 8, cost)
    if case != "gains":
        return estimates(values, scores)
    gains = estimates(values[1:] - values[0], scores[1:] - scores[0])
    law = stats.t(4999, gains["value"], gains["std_error"])
    return gains | {
        "interval": np.transpose(law.interval(0.95)).ravel(),
        "p": 2 * np.minimum(law.cdf(0), law.sf(0)),
    }


@cache
def observed_returns_with_a_tail():
    return estimates(*with_a_tail(pd.DataFrame(CONTINUOUS.episodes(400, 6, seed=6))))


def entry(results, name):
    return lambda: results()[name]


BOTH = ("value", "std_error")
README = {"values": (*BOTH, "cov"), "gains": (*BOTH, "interval", "p"), "subgroup": BOTH}
DESIGNS = ("the nudge is the action", "estimated chances", "wrong chances", "selective churn")
RANDOMISED = {
    **{
        f"readme/{case}/{x}": entry(partial(observed_returns, case), x)
        for case in README
        for x in README[case]
    },
    **{
        f"randomized_designs/{case}/{x}": entry(partial(observed_returns, case), x)
        for case in DESIGNS
        for x in BOTH
    },
    **{f"randomized_formula/{x}": entry(observed_returns_with_a_tail, x) for x in BOTH},
}
NO_LONGER_FIRED = {
    # Intervals now allow for these.
    "weights/uneven/fired": {"few_rows", "rare_endings"},
    "absorbed/values/fired": {"few_rows"},
    # These judged the Markov model.
    "randomized_designs/wrong chances/fired": {"overidentification"},
    "randomized_designs/selective churn/fired": {"selective_endings"},
}

CORRECTED = {
    **RANDOMISED,
    "episodes/first states/std_error": errors_from_first_states,
    "episodes/kept/value": lambda: kept(np.ones(600)),
    "episodes/kept/std_error": lambda: clustered_errors(kept, 600),
    "stored_cells/episodes/value": lambda: kept_in_stored_cells(np.ones(6)),
    "stored_cells/episodes/std_error": lambda: clustered_errors(kept_in_stored_cells, 6),
    "stored_cells/first states": lambda: kept_in_stored_cells(np.ones(6), first_states=True),
    "shrunk/checks/amplification": amplification_under_a_ridge,
}
