"""Direct transitions: if only the reward is confounded, ν̂ is the plain regression of s' on φ(s, a)."""

from . import two_stage
from .model import Model, Support
from .summary import Summary


def with_direct_transitions(model: Model, summary: Summary) -> Model:
    """Keep a model's rewards, and what they identify, and regress the next states without the instrument."""
    plain = two_stage.fit(summary.uninstrumented(model.features), model.features, model.ridge)
    return Model(
        features=model.features,
        reward_coefficients=model.reward_coefficients,
        dynamics=plain.dynamics,
        inverse=model.inverse,
        span=model.span,
        ridge=model.ridge,
        support=Support.of(summary, model.features),
    )
