"""The right values of results that have changed since a release, worked out in NumPy from the rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from .calls_16a9079 import TABULAR, cut_off_episodes, stuck_nudge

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


CORRECTED = {
    "episodes/first states/std_error": errors_from_first_states,
    "episodes/kept/value": lambda: kept(np.ones(600)),
    "episodes/kept/std_error": lambda: clustered_errors(kept, 600),
    "stored_cells/episodes/value": lambda: kept_in_stored_cells(np.ones(6)),
    "stored_cells/episodes/std_error": lambda: clustered_errors(kept_in_stored_cells, 6),
    "stored_cells/first states": lambda: kept_in_stored_cells(np.ones(6), first_states=True),
    "shrunk/checks/amplification": amplification_under_a_ridge,
}
