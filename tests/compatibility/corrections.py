"""The right values of results that a release got wrong, worked out in NumPy from the rows."""

import numpy as np
import pandas as pd

from .calls_16a9079 import TABULAR, cut_off_episodes, stuck_nudge

DISCOUNT = 0.9


def two_stages(rows, weight, ridge=0.0):
    """Return the (S, A) mean rewards and (S, A, S) transitions. An ending's next state is 4."""
    pairs, levels = np.eye(8)[2 * rows.state + rows.action], pd.get_dummies(4 * rows.state + rows.nudge)
    levels = levels.to_numpy(float)
    explained = levels @ ((levels.T * weight) @ pairs / (weight @ levels)[:, None])
    outcomes = np.column_stack([rows.reward, np.eye(5, 4)[rows.next_state]])
    weighted = explained.T * weight / weight.sum()
    fitted = np.linalg.solve(weighted @ explained + ridge * np.eye(8), weighted @ outcomes)
    return fitted[:, 0].reshape(4, 2), fitted[:, 1:].reshape(4, 2, 4)


def errors_from_first_states():
    """16a9079 took a start that was counted from the logs to be known."""
    logs = pd.DataFrame(cut_off_episodes()[0])
    first, followed = logs[logs.time == 0], logs[logs.done | (logs.time < 7)]
    policies = np.array(list(TABULAR.policies.values()))

    def values(by_episode):
        reward, moves = two_stages(followed, by_episode[followed.episode])
        start = by_episode[first.episode] @ np.eye(4)[first.state] / by_episode.sum()
        chains, rewards = np.einsum("psa,sat->pst", policies, moves), (policies * reward).sum(axis=2)
        return np.linalg.solve(np.eye(4) - DISCOUNT * chains, rewards[..., None])[..., 0] @ start

    # A complex step gives the derivative in each episode's weight, to full precision.
    scores = np.array([values(1 + 1e-20j * step).imag * 1e20 for step in np.eye(600)])
    return np.sqrt(600 / 599 * (scores**2).sum(axis=0))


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
    "shrunk/checks/amplification": amplification_under_a_ridge,
}
