"""The arguments that every search for a policy has."""

from dataclasses import dataclass
from typing import Any

from ...data.arguments import checked_count, checked_horizon, checked_number, checked_seed
from ...errors import InputError


@dataclass(frozen=True, eq=False)
class Settings:
    """As in `Fit.optimize`."""

    discount: float
    horizon: int | None
    pessimism: float
    optimizer: Any
    steps: int
    seed: int

    @staticmethod
    def checked(
        discount: Any, horizon: Any, pessimism: Any, optimizer: Any, steps: Any, seed: Any
    ) -> "Settings":
        if optimizer is not None and not all(
            callable(getattr(optimizer, part, 0)) for part in ("init", "update")
        ):
            raise InputError(
                f"optimizer must be an optax optimiser, such as optax.adam(0.1); got {optimizer!r}."
            )
        return Settings(
            discount=checked_number("discount", discount, high=1),
            horizon=checked_horizon(horizon),
            pessimism=checked_number("pessimism", pessimism),
            optimizer=optimizer,
            steps=checked_count("steps", steps, high=1_000_000),
            seed=checked_seed(seed),
        )
