"""The estimators. Importing a module here registers its method."""

from . import two_stage, jackknife, efficient  # isort: skip  # noqa: F401
