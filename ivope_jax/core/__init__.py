"""Pure JAX functions: integer codes in, pytrees out. All of them compose with `jit`, `vmap` and `grad`.

    rows ──summarize──▶ Summary ──fit──▶ Model ──value──▶ estimate

They follow the caller's float mode. Wrong shapes raise at trace time; bad data gives NaN.
Begin reading at `equations.py`. The notation is defined in docs/equations.md.
"""

from .dense_views import (
    conditional_features,
    feature_moment,
    reward_coefficients,
    reward_moment,
    rho,
    transition_matrix,
    transition_moment,
)
from .features.function import feature_function
from .learning.ascent import Ascent
from .learning.features import feature_loss
from .learning.optimize import optimize
from .methods.estimator import fit
from .model import Model
from .numerics.computed import by_rows
from .returns.episodes import Episodes, Returns, corrected_returns, nudge_basis
from .statistics.instrument_tests import anderson_rubin_test, first_stage_f, hansen_test
from .statistics.p_values import Test
from .summaries.merge import merge
from .summaries.rows import mean, summarize_rows
from .summaries.summarize import Transitions, summarize
from .summaries.summary import Summary
from .uncertainty.evaluate import evaluate
from .uncertainty.influence import Influence, covariance, influence
from .uncertainty.resampling import bootstrap
from .uncertainty.standard_errors import influence_parts, std_error
from .values.policy_values import action_values, state_values, value, value_coefficients

__all__ = [
    "Ascent",
    "Episodes",
    "Influence",
    "Model",
    "Returns",
    "Summary",
    "Test",
    "Transitions",
    "action_values",
    "anderson_rubin_test",
    "bootstrap",
    "by_rows",
    "conditional_features",
    "corrected_returns",
    "covariance",
    "evaluate",
    "feature_function",
    "feature_loss",
    "feature_moment",
    "first_stage_f",
    "fit",
    "hansen_test",
    "influence",
    "influence_parts",
    "mean",
    "merge",
    "nudge_basis",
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
