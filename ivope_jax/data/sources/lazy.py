"""Tally a lazy frame by running the group-by in its own engine."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..cells import limits
from ..cells.options import Options
from ..cells.reading import tally_table
from ..cells.tally import Tally
from ..rows.screening import LARGEST_REWARD, Pooled
from ..tables.columns import read_labels, read_numbers
from ..tables.tables import Table, open_table, require_columns
from .streaming import tally_stream, without_time

_PROBE_ROWS = 10_000
_BATCH_ROWS = 1_000_000


def tally_lazy(frame: "nw.LazyFrame[Any]", options: Options, whole: bool = True) -> Tally:
    """Group by the raw columns in the engine, then check the groups as if they were rows."""
    schema = frame.collect_schema()
    require_columns(options.required_columns + options.label_columns, tuple(schema))
    options = without_time(options)
    names = list(options.columns)
    if options.cluster_buckets is not None:
        # No engine shares our hash, and grouping by cluster would return about as many cells as rows.
        return tally_stream(_batches(frame.select(list(dict.fromkeys([*names, options.reward])))), options)
    _probe(frame, schema, options)

    keys = {name: f"key{index}" for index, name in enumerate(names)}
    reward = nw.col(options.reward).cast(nw.Float64)
    # Missing and infinite rewards form groups of their own, where the usual checks find them.
    usual = reward.is_finite() & (reward.abs() <= LARGEST_REWARD)
    groups = (
        frame.select(
            *(nw.col(name).alias(key) for name, key in keys.items()),
            reward=nw.when(usual).then(reward).otherwise(0.0),
            unusual=nw.when(usual).then(0.0).otherwise(reward),
        )
        .group_by(*keys.values(), "unusual")
        .agg(
            size=nw.len(),
            mean=nw.col("reward").mean(),
            variance=nw.col("reward").var(ddof=0),
            low=nw.col("reward").min(),
            high=nw.col("reward").max(),
        )
    )
    cells = open_table(
        groups.collect(None, **({"engine": "streaming"} if frame.implementation.is_polars() else {}))
    )
    size, mean, variance, low, high, unusual = (
        read_numbers(cells.column(name), name)
        for name in ("size", "mean", "variance", "low", "high", "unusual")
    )
    table = Table({name: cells.column(key) for name, key in keys.items()}, tuple(keys), numbered=False)
    pooled = Pooled(mean=mean + unusual, variance=np.nan_to_num(variance), rows=size, bounds=(low, high))
    return tally_table(table, options, whole=whole, pooled=pooled)


def _probe(frame: "nw.LazyFrame[Any]", schema: Mapping[str, Any], options: Options) -> None:
    """Refuse text rewards, which the engine would parse, and continuous columns, which would not shrink."""
    if not (schema[options.reward].is_numeric() or schema[options.reward] == nw.Boolean):
        head = frame.select(options.reward).drop_nulls().head(_PROBE_ROWS).collect()
        read_numbers(open_table(head).column(options.reward), options.reward)
    floats = [
        name
        for name in options.label_columns
        if schema[name].is_float() and name not in options.declared_columns
    ]
    if floats and options.count is None:
        table = open_table(frame.select(floats).head(_PROBE_ROWS).collect())
        for name in floats:
            limits.check_part(read_labels(table.column(name), name), name)


def _batches(frame: "nw.LazyFrame[Any]") -> Iterable[Any]:
    native = frame.to_native()
    if frame.implementation.is_polars():
        return native.collect_batches(chunk_size=_BATCH_ROWS)
    return native.to_arrow_reader(_BATCH_ROWS) if frame.implementation.is_duckdb() else [frame]
