"""What learning promises, over seeded repeats and against exact values."""

import numpy as np
import pytest

from benchmarks import learning_study as study

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]
REPEATS = 200


def regrets(world, rows, pessimism, naive=False):
    return study.regrets(world, study.learn(study.sample(world, rows, REPEATS, 1, naive), pessimism)[0])


def test_regret_is_at_most_a_fifth_of_the_naive_learner_s():
    ours, naive = (regrets(study.STRONG, 20_000, 1.0, naive) for naive in (False, True))
    assert naive.min() > 0.5
    assert ours.mean() <= naive.mean() / 5


def test_pessimism_lowers_the_tail_of_regret_when_the_instrument_is_weak_in_some_states():
    plain, wary = (np.quantile(regrets(study.PARTLY_WEAK, 2_000, kappa), 0.9) for kappa in (0.0, 1.0))
    assert wary < 0.85 * plain


def test_held_out_intervals_cover_where_training_ones_do_not():
    outcomes = []
    for seed in range(0, 10, 2):
        training, held_out = (study.sample(study.STRONG, 2_000, REPEATS, seed + part) for part in (0, 1))
        policies = study.learn(training, 1.0)[0]
        truth = study.true_values(study.STRONG, policies)
        outcomes.append([study.judge(logs, policies, truth) for logs in (training, held_out)])
    (training_coverage, optimism), (coverage, error) = np.mean(outcomes, axis=0)
    assert 0.93 <= coverage <= 0.985 and abs(error) < 0.2
    assert training_coverage < 0.9 and optimism > 1
