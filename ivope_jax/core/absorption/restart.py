"""The same absorbed logs, for the values from another start."""

from dataclasses import replace
from typing import Any

from jax import Array
from jaxtyping import Float

from ..methods.estimator import Estimator


def restarted(estimator: Estimator, shares: Float[Array, " levels"], instrumented: bool) -> Estimator:
    """Make the intercept stand for the mean of the effects under some shares of their levels."""
    summary: Any = estimator.summary
    features: Any = estimator.features
    old, new = features.absorption, features.absorption.starting_at(shares)
    reward = summary.mean + summary.absorbed.reward
    projected, more = old.moved_to(new, summary.mean, reward), new.leverage - old.leverage
    features = replace(features, absorption=new, rows=old.moved_to(new, features.rows, features.logged))
    absorbed = replace(summary.absorbed, reward=reward - projected, leverage=summary.absorbed.leverage - more)
    summary = replace(summary, total=summary.count * projected, absorbed=absorbed)
    if instrumented:
        summary = replace(summary, instrument=summary.instrument.with_intercept(new.intercept, more))
    return replace(
        estimator, features=features, summary=summary if instrumented else features.uninstrumented(summary)
    )
