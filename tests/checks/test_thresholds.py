"""Each rule on either side of its threshold, and its wording. Plain records stand in for fits."""

from types import SimpleNamespace as Record

import numpy as np
import pytest

from ivope_jax.checks.rows import few_clusters
from ivope_jax.checks.small_samples import few_rows, small_subgroup
from ivope_jax.checks.strength import many_levels, weak_instrument
from ivope_jax.checks.tails import is_pulled
from ivope_jax.core.methods.contract import METHODS
from ivope_jax.problems.rare_events import lost_to_an_ending


def problem(method="two_stage", spare=0, nudges=False, joint_f=50, clusters=None, **more):
    """Describe a tabular fit of three states to 4,000 rows."""
    summary = Record(instrument=Record(has_gram=True), absorbed=None, cluster=None, ways=None)
    return Record(
        instrumented=True,
        method=METHODS[method],
        features=Record(finite=True, tabular=True, computed=False, policy_shape=(3, 2)),
        engine=Record(num_clusters=clusters, source=Record(summary=summary)),
        gross=Record(first_stages=Record(joint=Record(robust=joint_f))),
        facts=Record(can_end=True, cluster_buckets=None),
        follows_nudges=nudges,
        spare_levels=spare,
        num_levels=6 + spare,
        block_ranks=np.array([6]),
        num_rows=4000,
        effective_rows=4000,
        two_way=False,
        weighted=False,
        chosen_since=None,
        nudges=nudges,
        feature_map=Record(fixed_effects=None),
        **more,
    )


def said(check, problem, quantities=None, **changes):
    """Return a check's warnings about one estimate, which by default is sound."""
    numbers = {"value": 1.0, "std_error": 0.1, "strength": 100.0, "bias": 0.0, "mean_leverage": 0.0} | changes
    assessment = Record(**{name: np.array([number]) for name, number in numbers.items()})
    estimates = Record(problem=problem, quantities=quantities, assessment=assessment, **vars(assessment))
    estimates.hidden_share = assessment.mean_leverage
    estimates.identified, estimates.named = np.array([True]), lambda rows: "'policy'"
    return " ".join(check.rule(estimates).warnings)


@pytest.mark.parametrize(
    ("fit", "weak", "sound"),
    [
        ({}, 9.9, 10.1),
        ({"spare": 199}, 9.9, 10.1),
        # Mikusheva and Sun's rule: (F − 1) √(200 / 2) must reach 4.14.
        ({"spare": 199, "method": "jackknife"}, 1.40, 1.42),
        ({"spare": 17, "nudges": True}, 2.9, 3.1),
        ({"spare": 30, "nudges": True}, 2.9, 3.1),
        ({"spare": 31, "nudges": True}, 9.9, 10.1),
        ({"spare": 16, "nudges": True, "joint_f": 9}, 9.9, 10.1),
    ],
)
def test_the_f_below_which_an_instrument_is_weak(fit, weak, sound):
    assert f"F is {weak:.1f}" in said(weak_instrument, problem(**fit), strength=weak + 1e-9)
    assert not said(weak_instrument, problem(**fit), strength=sound)


def test_a_state_that_barely_moves_is_doubted_only_among_many_states():
    few, many = (problem(spare=spare, nudges=True) for spare in (16, 17))
    assert not said(weak_instrument, few, strength=1) and not said(many_levels, few, strength=1, bias=0.2)
    assert "moves the state too little." in said(weak_instrument, many, strength=1)
    assert "too little for so many states" in said(many_levels, many, strength=1, bias=0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bias_counts_from_half_a_standard_error(sign):
    text = said(many_levels, problem(spare=194), bias=sign * 0.051)
    assert "200 thin levels (20 rows each)" in text and 'method="auto"' in text
    assert not said(many_levels, problem(spare=194), bias=sign * 0.049)


@pytest.mark.parametrize(("clusters", "units"), [(None, "rows"), (50, "clusters")])
def test_a_standard_error_needs_two_units_behind_it(clusters, units):
    assert f"one or two {units}" in said(few_rows, problem(clusters=clusters), mean_leverage=0.61)
    assert not said(few_rows, problem(clusters=clusters), mean_leverage=0.59)


def test_fits_and_subgroups_need_ten_clusters():
    assert "only 9 clusters" in few_clusters.rule(problem(clusters=9)).warnings[0]
    assert not few_clusters.rule(problem(clusters=10)).warnings
    assert "only 9 clusters" in said(small_subgroup, problem(clusters=99), Record(start_size=9))
    assert not said(small_subgroup, problem(clusters=99), Record(start_size=10))


@pytest.mark.parametrize(("endings", "discount", "share"), [(9, 0.999, 1), (10, 0.999, 0), (9, 0.9, 1)])
def test_few_endings_matter_most_to_a_value_that_looks_far_ahead(endings, discount, share):
    fit = problem(logs=Record(endings=Record(effective=endings, weight=endings, rows=endings)))
    found = lost_to_an_ending(fit, Record(looks_ahead=True, discount=discount, horizon=None))
    now, with_more = (1 / (1 - discount * (1 - count / 4000)) for count in (endings, endings + 1e-4))
    assert found == pytest.approx(share * (1 - with_more / now) / 1e-4, rel=1e-3)


def test_skewed_rewards_count_from_a_bias_of_two_fifths_of_a_standard_error():
    # One reward lies 10 above the rest, so the third moment over the second is 10.
    rewards = Record(
        tail=[10], high=np.array([10]), low=np.zeros(1), squares=100, within_noise=lambda _: True
    )
    shape = Record(weighting_bias=np.array([0.039, 0.041, -0.041]), residual_squares=100)
    assert is_pulled(Record(std_error=1), shape, rewards).tolist() == [False, True, True]
