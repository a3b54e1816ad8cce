"""The reasons to doubt a number, one to a file. Importing a module registers its check, in this order."""

from . import (  # isort: skip  # noqa: F401
    reading,
    dropped_censoring,
    few_clusters,
    not_identified,
    weak_instrument,
    many_levels,
    few_rows,
    rare_events,
    impossible_value,
    first_stage,
    thin_levels,
    overidentification,
    fixed_instrument,
    nickell_bias,
    unstable_transitions,
    amplified_errors,
    error_rate,
    confounded_transitions,
)
