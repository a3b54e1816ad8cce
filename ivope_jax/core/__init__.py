"""Pure JAX functions: integer codes in, pytrees out. All of them compose with `jit`, `vmap` and `grad`.

    rows ──summarize──▶ Summary ──fit──▶ Model ──value──▶ estimate

They follow the caller's float mode. Wrong shapes raise at trace time; bad data gives NaN.
"""

from .ascent import Ascent
from .equations import (
    conditional_features,
    feature_moment,
    reward_coefficients,
    reward_moment,
    rho,
    transition_matrix,
    transition_moment,
)
from .estimators import fit
from .influences import Influence, covariance, influence
from .learning import optimize
from .model import Model
from .resampling import bootstrap
from .rows import summarize_rows
from .standard_errors import influence_parts, std_error
from .summarizing import Transitions, merge, summarize
from .summary import Summary
from .values import action_values, state_values, value, value_coefficients

__all__ = [
    "Ascent",
    "Influence",
    "Model",
    "Summary",
    "Transitions",
    "action_values",
    "bootstrap",
    "conditional_features",
    "covariance",
    "feature_moment",
    "fit",
    "influence",
    "influence_parts",
    "merge",
    "optimize",
    "reward_coefficients",
    "reward_moment",
    "rho",
    "state_values",
    "std_error",
    "summarize",
    "summarize_rows",
    "transition_matrix",
    "transition_moment",
    "value",
    "value_coefficients",
]
