"""The arguments that every search for a policy has."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.arguments import checked_count, checked_horizon, checked_number, checked_seed
from ...data.rows.outcomes import Mix, read_mix
from ...errors import InputError
from ...problems.estimates import upper_quantile

# With pessimism=1, the chance that noise hides a breach of any limit by one given policy.
LIMIT_RISK = 0.05


@dataclass(frozen=True, eq=False)
class Settings:
    """As in `Fit.optimize`, where the `limits` are `at_most`."""

    discount: float
    horizon: int | None
    pessimism: float
    optimizer: Any
    steps: int
    seed: int
    outcome: Mix
    limits: Mapping[Hashable, float]

    @staticmethod
    def checked(
        names: Sequence[Hashable],
        *,
        discount: object,
        horizon: object,
        pessimism: object,
        optimizer: object,
        steps: object,
        seed: object,
        outcome: object,
        at_most: object,
    ) -> "Settings":
        """`names` are the fit's outcomes."""
        if optimizer is not None and not all(
            callable(getattr(optimizer, part, 0)) for part in ("init", "update")
        ):
            raise InputError(
                f"optimizer must be an optax optimiser, such as optax.adam(0.1); got {optimizer!r}."
            )
        if not isinstance(limits := {} if at_most is None else at_most, Mapping):
            raise InputError(f"at_most= maps outcomes to limits, as in {{'messages': 4}}; got {at_most!r}.")
        if limits and optimizer is not None:
            raise InputError("Leave out optimizer=: within at_most=, each step solves a linear programme.")
        return Settings(
            discount=checked_number("discount", discount, high=1),
            horizon=checked_horizon(horizon),
            pessimism=checked_number("pessimism", pessimism),
            optimizer=optimizer,
            steps=checked_count("steps", steps, high=1_000_000),
            seed=checked_seed(seed),
            outcome=read_mix(outcome, names),
            limits={
                read_mix(name, names, "at_most")[0][0]: checked_number(
                    f"The limit on {name!r}", x, low=-np.inf
                )
                for name, x in limits.items()
            },
        )

    @property
    def margin(self) -> float:
        """The standard errors that are added to each limited outcome. They share the risk, by Bonferroni."""
        return self.pessimism * upper_quantile(LIMIT_RISK / len(self.limits), None)
