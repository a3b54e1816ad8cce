"""What the rest of the library may ask of an estimator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeVar

from jax import Array

from ..features.contract import Features
from ..model import Model
from ..summaries.summary import Summary

# Entries in the largest matrix that a method may need beyond those of the two-stage fit.
LARGEST_WORKSPACE = 2**25


@dataclass(frozen=True)
class Method(ABC):
    """A way to get from a summary to a model. It is a static argument of compiled programs.

    Only `fit` is required. It must be differentiable in the summary's counts and totals, since standard
    errors come from that derivative.

    Attributes:
        name: The value of `method=`.
        follows_theorem: Whether Theorem 4.2 gives its influence function, which is a faster route to it.
        resampled_by_refitting: Whether a bootstrap replicate fits again. If not, it perturbs the influence
            function.
        biased_by_thin_levels: Whether a row's part in its own first stage pulls it towards the confounded
            answer. The checks on many levels and on weak instruments go by this.
        instruments_transitions: False if it assumes that only the reward is confounded.
        takes_horizon: False if it refuses a horizon of several steps, which messages then do not advise.
        leaves_out_clusters: Whether it keeps a row's whole cluster out of that row's first stage.
    """

    name: str
    follows_theorem: bool = False
    resampled_by_refitting: bool = True
    biased_by_thin_levels: bool = True
    instruments_transitions: bool = True
    takes_horizon: bool = True
    leaves_out_clusters: bool = False

    @property
    def label(self) -> str:
        """Its name in reports."""
        return self.name.replace("_", "-")

    @property
    def horizon_refusal(self) -> str:
        return (
            f"method={self.name!r} does not apply with a horizon, since each step would need weights of its "
            "own. Fit with method='two_stage', or with transitions='direct'."
        )

    @abstractmethod
    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model: ...

    def factor(self, summary: Summary, features: Features, ridge: Array, found: object = None) -> object:
        """Return the ranks and inverses of a fit, if it can run on the host. They then need no compiling.

        `found` is any part of that work which was done in choosing the method for these logs.
        """
        return None

    def fit_from(self, factors: object, summary: Summary, features: Features, ridge: Array) -> Model:
        """Fit the logs that gave these factors. Only the first derivatives need be right."""
        return self.fit(summary, features, ridge)

    def for_logs(self, summary: Summary) -> "Method":
        """Return the form that it takes on these logs. Only shapes may be read."""
        return self

    def refusal(self, summary: Summary, features: Features) -> str | None:
        """Say why it cannot fit these logs, and what to do instead. Only shapes may be read."""
        return None

    def rows_used(self, summary: Summary, features: Features) -> Summary | None:
        """Return the rows that it uses, or None if it always uses all."""
        return None

    def workspace(self, summary: Summary, features: Features) -> int:
        """Return the entries of the largest array that one policy's standard error needs for its sake."""
        return 0

    def trust_in_variances(self, summary: Summary, model: Model) -> Array | float:
        """Return how far, from 0 to 1, each group's weight follows the variance seen in its own level."""
        return 0.0

    def with_instrumented_transitions(self) -> "Method":
        """Return what `method=` names, whatever `transitions=` was."""
        return self

    def for_transition_test(self) -> "Method":
        """Return the nearest method that instruments transitions, and fits rewards apart from the policy."""
        return self


METHODS: dict[str, Method] = {}
Kind = TypeVar("Kind", bound=Method)


def register(method: Kind) -> Kind:
    """Make a method available as `method=` in every kind of fit."""
    if type(METHODS.get(method.name, method)).__module__ != type(method).__module__:
        raise ValueError(f"There is already a method named {method.name!r}.")
    METHODS[method.name] = method
    return method
