"""The bootstrap, drawn cell by cell or cluster by cluster, so that the rows are never read again."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, PRNGKeyArray, UInt8

from ...errors import InputError
from ..methods.estimator import Estimator
from ..numerics.arithmetic import as_float, divide, matmul, safe_sqrt
from ..numerics.devices import widened
from ..numerics.records import record
from ..summaries.summary import Summary
from ..values.bellman import solve
from ..values.horizon import Horizon
from .influence import Result
from .noise import count_noise, normal_noise, poisson_counts

BATCH_CELLS = 2**20
# From this many on, clusters get independent counts: nearly the same law, for a tenth of the work.
MANY_CLUSTERS = 10_000


def _cell_noise(summary: Summary, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Return independent standardised draws, for each cell's count and for its rewards."""
    for_count, for_rewards = jax.random.split(key)
    return count_noise(for_count, summary.effective_rows), normal_noise(for_rewards, summary.count.shape)


def require_one_way(summary: Summary, what: str) -> None:
    """Refuse a method that reweights whole clusters, which two ways cut across each other."""
    if summary.ways is not None:
        raise InputError(
            f"{what} does not apply to two-way clusters, since it takes whole clusters as independent. Use "
            "the standard errors and intervals as they are, or fit again with one column in cluster=."
        )


def _clusters_drawn(summary: Summary, key: PRNGKeyArray) -> Array:
    require_one_way(summary, "The bootstrap")
    return as_float(times_drawn(summary.cluster_rows > 0, key))


def times_drawn(in_use: Bool[Array, " clusters"], key: PRNGKeyArray) -> UInt8[Array, " clusters"]:
    """Draw, with replacement, as many clusters as are in use. `num_clusters` is only a bound.

    In bytes the counts stay in the cache. The chance that one reaches 256 is below 1 / 256!.
    """
    size, used = len(in_use), in_use.sum().astype(jnp.uint32)

    def multinomial() -> Array:
        # Half the cost of `randint`, and uneven by at most one part in 2³² / used.
        picks = (jax.random.bits(key, (size,), jnp.uint32) % used).astype(jnp.int32)
        by_rank = jax.ops.segment_sum((jnp.arange(size) < used).astype(jnp.uint8), picks, size)
        return by_rank[jnp.cumsum(in_use) - 1]

    if size < MANY_CLUSTERS:
        return in_use * multinomial()
    return in_use * lax.cond(used < MANY_CLUSTERS, multinomial, lambda: poisson_counts(key, size))


def _as_threefry(key: PRNGKeyArray) -> PRNGKeyArray:
    """Fold all of a key's words into a Threefry key, which is the key itself if it is one.

    Under `vmap`, the rbg generators draw a whole batch from its first key.
    """
    words = jax.random.key_data(key)
    chex.assert_rank(words, 1, custom_message="key must be one key; vmap over several.")
    first = jax.random.wrap_key_data(jnp.resize(words, (2,)), impl="threefry2x32")
    return reduce(jax.random.fold_in, words[2:], first)


@record
class Sampler(ABC):
    """A way to draw bootstrap replicates."""

    # Whether making one from an estimator takes a computation of its own.
    prepared: ClassVar[bool] = False

    @staticmethod
    def options(estimator: Estimator) -> dict[str, Any]:
        """Return the static arguments of that computation, from logs held on the host."""
        return {}

    @abstractmethod
    def draw(self, key: PRNGKeyArray) -> Any:
        """Return one replicate."""

    def linearised(self, statistic: Callable[[Summary], Result]) -> Callable[[Summary], Result]:
        """Return a statistic of the replicates, to first order about the logs."""
        raise NotImplementedError("Only drawn margins have a tangent.")

    def replicates(self, statistic: Callable[[Any], Result], key: PRNGKeyArray, numbers: Array) -> Result:
        """Return a statistic of a batch of replicates. Each depends on the key and on its number alone."""
        return jax.vmap(lambda number: statistic(self.draw(jax.random.fold_in(key, number))))(numbers)


@record
class Resampled(Sampler):
    """Copies of the logs, in which whole clusters are drawn, or else each cell's count and rewards."""

    summary: Summary

    @staticmethod
    def of(estimator: Estimator) -> "Resampled":
        return Resampled(summary=estimator.summary)

    def draw(self, key: PRNGKeyArray) -> Summary:
        summary = self.summary
        if summary.cluster is not None:
            drawn = jnp.maximum(_clusters_drawn(summary, key), summary.undrawn_weight)
            return summary.rescaled(drawn[summary.cluster])
        (for_count, for_rewards), rows = _cell_noise(summary, key), summary.effective_rows
        # A weight that stands for less than half a row has no resampling law, and could turn negative.
        spread = jnp.where((rows == 0) | (rows >= 0.5), safe_sqrt(rows), jnp.nan)
        return summary.perturbed(1 + divide(1, spread) * for_count, for_rewards)


@record
class Multipliers(Sampler):
    """The noise behind `Resampled`, whose product with an estimate's `scores` is its linear change."""

    summary: Summary

    def draw(self, key: PRNGKeyArray) -> Array:
        if self.summary.cluster is not None:
            return _clusters_drawn(self.summary, key) - 1
        return jnp.concatenate([noise.ravel() for noise in _cell_noise(self.summary, key)])


def bootstrap(
    statistic: Callable[[Summary], Result],
    summary: Summary,
    key: PRNGKeyArray,
    *,
    replicates: int,
    batch_size: int | None = None,
) -> Result:
    """Return a statistic of resampled logs, with a leading axis of replicates. Failed ones are NaN.

    Clusters are drawn whole, with replacement; from 10,000 on, each gets an independent Poisson count.
    Without clusters, a cell of n rows gets a positive count of mean n and variance n, and its rewards the
    variance that resampling them would give, so the cost does not depend on the number of rows. `weight`
    counts rows, so one between 0 and 1/2 gives NaN; a row keeps its `sample_weight` whenever it is drawn.

    It is for `method="two_stage"`. Resampling gives a jackknife fit its bias back, and efficient weights
    need the rewards' true spread, so use `covariance` for those.

    Args:
        statistic: Any function from a summary to a pytree of arrays. It should call `fit` itself.
        summary: The logs.
        key: A PRNG key of any kind. Replicate i depends on it and on i alone.
        replicates: How many to draw.
        batch_size: How many to hold in memory at once; by default about a million cells' worth.

    Example:
        `bootstrap(lambda s: value(fit(s), policy, discount=0.9, start=start), summary, key, replicates=999)`
    """
    chex.assert_scalar_positive(replicates)
    if batch_size is None:
        batch_size = min(max(widened(BATCH_CELLS) // summary.count.size, 1), widened(64))
    chex.assert_scalar_positive(batch_size)
    # Whole batches only: a remainder would be a second copy of the statistic to compile.
    size, key = min(batch_size, replicates), _as_threefry(key)
    batches = jnp.arange(replicates + -replicates % size).reshape(-1, size)
    draws = lax.map(lambda numbers: Resampled(summary=summary).replicates(statistic, key, numbers), batches)
    return jax.tree.map(lambda leaf: leaf.reshape(batches.size, *leaf.shape[2:])[:replicates], draws)


def refitted_terms(
    estimator: Estimator,
    sampler: Sampler,
    key: PRNGKeyArray,
    policies: Any,
    targets: Float[Array, "U T d"],
    discount: Array,
    numbers: Array,
    horizon: Horizon | None,
    batch_size: int,
    linearised: bool,
) -> Float[Array, "replicates U T"]:
    """Refit in the given replicates, and estimate T targets cᵀθ under each of U policies.

    The targets of one policy share its factorisation, and `batch_size` policies are solved at once. If
    `linearised`, the sampler must draw margins, and the fit only follows its tangent in those.
    """

    def refit(logs: Summary) -> Array:
        model = estimator.fit(logs)

        def under(case: tuple[Any, Array]) -> Array:
            return jax.vmap(lambda target: solve(model, case[0], target, discount, horizon).value)(case[1])

        return lax.map(under, (policies, targets), batch_size=batch_size)

    statistic = sampler.linearised(refit) if linearised else refit
    return sampler.replicates(statistic, key, numbers)


def linearised_errors(
    summary: Summary, key: PRNGKeyArray, scores: Float[Array, "P m"], numbers: Array
) -> Array:
    """Return how far the given replicates move each estimate to first order, from its influence `scores`."""
    return Multipliers(summary=summary).replicates(lambda noise: matmul(noise, scores.T), key, numbers)
