"""The paper's estimator, equations 20 to 24, in the block and factored forms that every estimate runs.

Σ̂ is held as B diagonal blocks of k features, each of which only L of the instrument's levels touch. B̂ and Â
are linear in the policy's features Φπ, so they are held as the factors M̂ and ν̂, which no policy enters into.
"""

from typing import Any

from jax import Array
from jaxtyping import Bool, Float

from .features.contract import Features
from .numerics.arithmetic import einsum, matmul
from .numerics.linalg import Series, neumann_series
from .numerics.records import record
from .summaries.dynamics import Dynamics
from .summaries.summary import Summary


@record
class FirstStage:
    """The regression of the features on the instrument.

    Attributes:
        explained: φ̂ρ(z) for each level. With a basis, the coefficients of φ̂ρ on it.
        weighted: p̂(z) φ̂ρ(z), where p̂(z) is the level's share of the rows. With a basis, the mean of ψφᵀ.
    """

    explained: Float[Array, "B L k"]
    weighted: Float[Array, "B L k"]


def rho(summary: Summary, sums: Float[Array, "Z ..."], count: Array) -> Float[Array, "Z ..."]:
    """Apply ρ̂(s, a | z), equation 20: turn each level's sum of any g(s, a) into Σ ρ̂(s, a | z) g(s, a).

    `count` is the number of rows in each group, from which ρ̂ is estimated.
    """
    return summary.instrument.regress(sums, count)


def conditional_mean(summary: Summary, variable: Array) -> Array:
    """Return Ê[variable | z] for each group."""
    count = summary.group_count
    return summary.instrument.at(rho(summary, summary.instrument.sums(count * variable), count))


def moved_mean(summary: Summary, variable: Array, mean: Array, count: Array) -> Array:
    """Return that `mean` once ρ̂ is estimated from other counts, by a Newton step.

    Its derivative in `count` is exact at the logged counts, and takes fewer passes than that of a refit.
    """
    sums = summary.instrument.sums(count * (variable - mean))
    return mean + summary.instrument.at(rho(summary, sums, summary.group_count))


def conditional_features(summary: Summary, features: Features) -> FirstStage:
    """Return φ̂ρ(z) = Σ ρ̂(s, a | z) φ(s, a), equation 21."""
    sums = features.sums(summary, summary.group_count)
    blocks = (features.num_blocks(summary), -1, sums.shape[-1])
    return FirstStage(
        explained=rho(summary, sums, summary.group_count).reshape(blocks),
        weighted=sums.reshape(blocks) / summary.num_rows,
    )


def feature_moment(stage: FirstStage) -> Float[Array, "B k k"]:
    """Return the diagonal blocks of Σ̂ = Σ p̂(z) φ̂ρ(z) φ̂ρ(z)ᵀ, equation 23."""
    return matmul(stage.explained.mT, stage.weighted)


def reward_moment(summary: Summary, explained: Float[Array, "B L k"]) -> Float[Array, " d"]:
    """Return τ̂, the mean of φ̂ρ(z) r, equation 23."""
    rewards = summary.by_level(summary.total).reshape(explained.shape[:2])
    return einsum("blk,bl->bk", explained / summary.num_rows, rewards).ravel()


def transition_moment(summary: Summary, explained: Float[Array, "B L k"]) -> Dynamics | None:
    """Return M̂, the mean of φ̂ρ(z) onehot(s')ᵀ, so that B̂ = M̂Φπ, equation 23. None without next states."""
    return summary.dynamics(explained / summary.num_rows) if summary.has_next else None


def coefficients(
    summary: Summary,
    stage: FirstStage,
    inverse: Float[Array, "B k k"],
    ridge: Array,
    damping: Float[Array, "B k k"] | None = None,
) -> tuple[Float[Array, " d"], Dynamics | None]:
    """Return ŵ = Σ̂⁻¹τ̂ and ν̂ = Σ̂⁻¹M̂, equation 22, given the inverse of Σ̂ + λI and any damping.

    Both moments are linear in φ̂ρ, so Σ̂⁻¹ is applied to φ̂ρ before they are summed. A Newton step can then win
    back the digits that forming Σ̂ loses, which rewards far from zero need. It also makes the first
    derivatives exact when the inverse is a constant.
    """
    solved = matmul(stage.explained, inverse)
    added = ridge * inverse if damping is None else ridge * inverse + matmul(damping, inverse)
    solved = 2 * solved - matmul(solved, matmul(stage.weighted.mT, solved) + added)
    return reward_moment(summary, solved), transition_moment(summary, solved)


def transition_matrix(dynamics: Dynamics, features: Features, policy: Any) -> Float[Array, "d d"]:
    """Return Â = Σ̂⁻¹B̂ = ν̂Φπ, equation 22."""
    return dynamics.times(features.under(policy))


def value_coefficients(
    reward: Float[Array, " d"],
    step: Float[Array, "d d"],
    target: Float[Array, " d"],
    scale: Array,
    series: Series = neumann_series,
) -> tuple[Float[Array, " d"], Float[Array, " d"], Bool[Array, ""]]:
    """Return θ̂ = (I − γÂ)⁻¹ŵ, equation 24, given the step γÂ. `scale` frees the features of their units.

    The same factorisation gives the occupancy (I − γÂᵀ)⁻¹c of a target cᵀθ, and says whether that is finite.
    """
    unitless = step * scale[None, :] / scale[:, None]
    theta, occupancy, converges = series(unitless, reward / scale, target * scale)
    return theta * scale, occupancy / scale, converges


def backup(reward: Float[Array, " d"], dynamics: Dynamics, next_values: Array) -> Float[Array, " d"]:
    """Return θ̂ = ŵ + ν̂ γV̂. This is equation 24 too, once the state values V̂ = Φπθ̂ are known."""
    return reward + dynamics.expect(next_values)
