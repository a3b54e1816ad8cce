"""Off-policy evaluation from confounded logs, with instruments.

`fit` reads a table and `Fit.evaluate` estimates what policies would earn. `core` is the pure JAX beneath.
"""

from . import core, datasets, simulate
from .entry import fit, fit_cells
from .entry_formula import fit_formula
from .errors import InputError, IVOPEWarning, NotIdentifiedError
from .evaluation import Evaluation
from .fitting import Fit
from .logs.arrays import from_arrays
from .logs.options import lag
from .logs.policies import by_step
from .logs.splitting import split
from .logs.start import FIRST_STATES, LOGGED_STATES
from .scale.summarizing import summarize

__all__ = [
    "FIRST_STATES",
    "LOGGED_STATES",
    "Evaluation",
    "Fit",
    "IVOPEWarning",
    "InputError",
    "NotIdentifiedError",
    "by_step",
    "core",
    "datasets",
    "fit",
    "fit_formula",
    "fit_cells",
    "from_arrays",
    "lag",
    "simulate",
    "split",
    "summarize",
]
