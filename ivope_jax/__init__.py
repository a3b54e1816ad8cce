"""Off-policy evaluation from confounded logs, with instruments.

`fit` reads a table and `Fit.evaluate` estimates what policies would earn. `core` is the pure JAX beneath.
"""

from . import core, datasets, simulate
from .analyses.bootstrap import Bootstrap
from .analyses.bounds import Bounds
from .analyses.evaluation import Evaluation
from .analyses.evaluation_diagnostics import EvaluationDiagnostics
from .analyses.fit_diagnostics import FitDiagnostics
from .analyses.learning.learned import LearnedPolicy
from .analyses.learning.loading import load_policy
from .analyses.robust.confidence_set import ConfidenceSet
from .analyses.sensitivity import Sensitivity
from .api.fit import fit, fit_cells
from .api.fit_continuous import fit_continuous
from .api.fit_formula import fit_formula
from .api.fitted import Fit
from .api.summarize import summarize
from .data.cells.randomized import randomized
from .data.policies.logged import as_logged
from .data.policies.parametric import gaussian, parametric
from .data.policies.policies import by_step
from .data.policies.start import FIRST_STATES, LOGGED_STATES
from .data.rows.roles import lag
from .data.rows.splitting import split
from .data.tables.arrays import from_arrays
from .errors import InputError, IVOPEWarning, NotIdentifiedError
from .report.tables import Report

__all__ = [
    "FIRST_STATES",
    "LOGGED_STATES",
    "Bootstrap",
    "Bounds",
    "ConfidenceSet",
    "Evaluation",
    "EvaluationDiagnostics",
    "Fit",
    "FitDiagnostics",
    "IVOPEWarning",
    "InputError",
    "LearnedPolicy",
    "NotIdentifiedError",
    "Report",
    "Sensitivity",
    "as_logged",
    "by_step",
    "core",
    "datasets",
    "fit",
    "fit_formula",
    "fit_cells",
    "fit_continuous",
    "from_arrays",
    "gaussian",
    "lag",
    "load_policy",
    "parametric",
    "randomized",
    "simulate",
    "split",
    "summarize",
]
