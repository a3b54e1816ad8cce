"""The estimators. Importing a module here registers its method."""

# isort: off
from . import two_stage  # noqa: F401
from . import shrunk  # noqa: F401
from .jackknife import method  # noqa: F401
from . import efficient  # noqa: F401
