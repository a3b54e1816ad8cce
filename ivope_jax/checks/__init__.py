"""The reasons to doubt a number, by subject. Importing a module registers its checks, in this order."""

from . import (  # isort: skip  # noqa: F401
    rows,
    uneven_weights,
    not_identified,
    strength,
    small_samples,
    tails,
    impossible_value,
    validity,
    randomisation,
    features,
    outside_the_logs,
    transitions,
    error_rate,
    observed,
    derived,
)
