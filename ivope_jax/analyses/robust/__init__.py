"""Confidence sets that hold however weak the instrument.

A row is written as a linear IV `regression`, which is put in `canonical` form. The classical set then has a
closed form. The robust one needs the moments' `variance`, and a `search` along the line of values.
Rows that are no such regression, or have spare levels of a strong instrument, are `reweighted` instead.
"""

from .confidence_set import ConfidenceSet
from .sets import accepts, robust_sets

__all__ = ["ConfidenceSet", "accepts", "robust_sets"]
