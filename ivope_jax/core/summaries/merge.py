"""Joining the summaries of chunks of rows."""

from ..numerics.records import jit
from .rows import RowSummary, merge_rows
from .summarize import merge_cells
from .summary import Summary


@jit("max_cells")
def merge(*summaries: Summary, max_cells: int | None = None) -> Summary:
    """Join summaries of the same kind and sizes into the summary of all their rows.

    A cluster code means the same cluster in all of them. `max_cells` is as in `summarize`.

    Results of `summarize_rows` must have the same instrument columns. Their rows are kept, in order, since
    standard errors need them: the features and policies that go with the result are those of the joined rows.
    With `by_rows`, all need the same function, and data in its `Partial` that differ give NaN.
    """
    by_row = [part for part in summaries if isinstance(part, RowSummary)]
    by_cell = [part for part in summaries if isinstance(part, Summary) and part.discrete]
    if max(len(by_row), len(by_cell)) < max(len(summaries), 1):
        raise AssertionError("merge takes one or more results of summarize, or else of summarize_rows.")
    if by_row and max_cells is not None:
        raise AssertionError("Results of summarize_rows have no cells to pool. Leave out max_cells.")
    return merge_rows(by_row) if by_row else merge_cells(by_cell, max_cells)
