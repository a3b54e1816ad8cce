"""Direct transitions: if only the reward is confounded, ν̂ is the plain regression of s' on φ(s, a)."""

from dataclasses import dataclass, replace

from jax import Array

from ..features.contract import Features
from ..model import Model
from ..summaries.summary import Summary
from ..values.identification import support_of
from .contract import Method
from .two_stage import TWO_STAGE


@dataclass(frozen=True, kw_only=True)
class Direct(Method):
    """Another method's rewards, and what they identify, with next states regressed without the instrument."""

    rewards: Method

    @staticmethod
    def of(rewards: Method) -> "Direct":
        return Direct(
            rewards.name,
            rewards=rewards,
            resampled_by_refitting=rewards.resampled_by_refitting,
            biased_by_thin_levels=rewards.biased_by_thin_levels,
            leaves_out_clusters=rewards.leaves_out_clusters,
            instruments_transitions=False,
        )

    @property
    def label(self) -> str:
        return f"{self.rewards.label}, direct transitions"

    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        model = self.rewards.fit(_rewards_only(summary), features, ridge)
        plain = TWO_STAGE.fit(features.uninstrumented(summary), features, ridge)
        return replace(model.without_policy(), dynamics=plain.dynamics, support=support_of(summary, features))

    def for_logs(self, summary: Summary) -> Method:
        return Direct.of(self.rewards.for_logs(summary))

    def refusal(self, summary: Summary, features: Features) -> str | None:
        return self.rewards.refusal(_rewards_only(summary), features)

    def rows_used(self, summary: Summary, features: Features) -> Summary | None:
        return self.rewards.rows_used(summary, features)

    def workspace(self, summary: Summary, features: Features) -> int:
        return self.rewards.workspace(_rewards_only(summary), features)

    def trust_in_variances(self, summary: Summary, model: Model) -> Array | float:
        return self.rewards.trust_in_variances(summary, model)

    def with_instrumented_transitions(self) -> Method:
        return self.rewards

    def for_transition_test(self) -> Method:
        return self.rewards.for_transition_test()


def _rewards_only(summary: Summary) -> Summary:
    return replace(summary, has_next=False)
