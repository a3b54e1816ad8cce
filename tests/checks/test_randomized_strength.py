"""The checks on `iv.randomized` fits speak when the interval is in doubt, and only then."""

import warnings

import pytest

import ivope_jax as iv
from ivope_jax.checks.selective_endings import _endings_are_selective


def fitted(users=5000, seed=0, **options):
    world = iv.simulate.push(**options)
    with warnings.catch_warnings(action="ignore", category=iv.IVOPEWarning):
        return iv.fit(world.episodes(users, 8, seed=seed), **world.columns)


@pytest.mark.parametrize("selective_churn", [0, 0.02])
def test_churn_that_differs_only_by_tier_is_not_selective(selective_churn):
    history = fitted(40_000, selective_churn=selective_churn)._problem.history
    assert _endings_are_selective(history) == (selective_churn > 0)
