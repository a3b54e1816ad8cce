"""What each further estimator is for, by seeded simulation against exact values."""

import numpy as np
import pytest

from benchmarks.estimators import STUDIES, Study, rmse

pytestmark = pytest.mark.slow


def compare(name, estimator, replicates):
    study = STUDIES[name]
    summaries = study.summaries(replicates)
    return study.errors("two-stage", summaries), study.errors(estimator, summaries)


@pytest.mark.parametrize(("name", "replicates"), [("thin levels", 200), ("thin levels, clusters", 100)])
def test_jackknife_covers_where_two_stages_do_not(name, replicates):
    (_, plain_covers), (errors, covers) = compare(name, "jackknife", replicates)
    assert plain_covers.mean() < 0.5
    assert covers.mean() >= 0.92
    assert abs(np.median(errors)) < 0.25 * errors.std()


@pytest.mark.parametrize("name", ["uneven noise", "uneven noise, clusters"])
def test_efficient_weighting_cuts_the_error_and_keeps_coverage(name):
    (plain, _), (errors, covers) = compare(name, "efficient", 400)
    assert rmse(errors) < 0.7 * rmse(plain)
    assert 0.925 <= covers.mean() <= 0.975


def test_the_guard_keeps_rare_rewards_from_biasing_the_weights():
    # About two successes in each level. Unguarded, levels with none take nearly all the weight.
    study = Study.of(4000, num_levels=4, reward_rate=0.008)
    summaries = study.summaries(200)
    plain, errors = (study.errors(estimator, summaries)[0] for estimator in ("two-stage", "efficient"))
    assert abs(np.mean(errors - plain)) < 0.25 * rmse(plain)


def test_direct_transitions_lower_the_error_where_coverage_is_sparse():
    (plain, _), (errors, covers) = compare("sparse coverage", "direct", 200)
    assert rmse(errors) < 0.7 * rmse(plain)
    assert np.median(np.abs(errors)) < 0.8 * np.median(np.abs(plain))
    assert covers.mean() >= 0.92


def test_size_and_power_of_the_test_of_transitions():
    clean, confounded = (
        Study.of(4000, num_levels=4, confounding=0.3, noise=0.3),
        STUDIES["confounded transitions"],
    )
    assert 0.025 <= clean.rejections(clean.summaries(500)) <= 0.075
    assert confounded.rejections(confounded.summaries(50)) >= 0.95
