"""Logs as a small table of cells, to save, to merge and to fit later."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from ..data.cells.cell_layout import cell_columns, source_columns
from ..data.cells.options import Options
from ..data.cells.settling import settle_labels
from ..data.rows.roles import Lag
from ..data.sources.reading import is_stream, tally_logs
from ..data.tables.frames import library_of, make_frame, stored_types
from ..errors import warn


def summarize(
    data: Any,
    *,
    action: str | Sequence[str],
    instrument: str | Lag | Sequence[str | Lag] | None,
    reward: str,
    state: str | Sequence[str] | None = None,
    next_state: str | Sequence[str] | None = None,
    terminal: str | None = None,
    episode: str | Sequence[str] | None = None,
    time: str | None = None,
    cluster: str | Sequence[str | Sequence[str]] | Literal[False] | None = None,
    count: str | None = None,
    weight: str | None = None,
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
    missing: str = "raise",
    censored: str = "raise",
    cluster_buckets: int | None = None,
) -> Any:
    """Group logs into cells, as an ordinary table from which `fit_cells` gives the same results as `fit`.

    The data and the options are those of `fit`. Censored rows always stay in the table, along with the choice
    made by `censored`, so that choice can wait until `fit_cells`. Tables made with the same options can be
    concatenated, if any weights are on one scale.

    Returns:
        One row per cell, in the input's frame type: eager for a lazy Polars frame, an Arrow table for a
        DuckDB relation, and the type of the chunks for a stream.
    """
    arguments = dict(locals())
    del arguments["data"]
    options = Options(**arguments)
    sources = source_columns(options)
    library, types = library_of(data), stored_types(data, sources)

    def noting_types(chunks: Iterable[Any]) -> Iterator[Any]:
        nonlocal library, types
        for chunk in chunks:
            library, types = library_of(chunk), stored_types(chunk, sources)
            yield chunk

    # The data may be one day or one site, so only `fit_cells` can tell whether it has rows enough.
    logs = noting_types(data) if is_stream(data) else data
    tally = tally_logs(logs, replace(options, censored="keep"), whole=False)
    tally = settle_labels(tally, options, whole=False)
    for warning in tally.facts.warnings:
        warn(warning)
    return make_frame(cell_columns(tally, options), library, types)
