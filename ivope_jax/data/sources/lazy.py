"""Tally a lazy frame by running the group-by in its own engine."""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..cells import limits
from ..cells.options import Options
from ..cells.reading import tally_table
from ..logs.tally import Tally
from ..rows.screening import LARGEST_REWARD, Pooled
from ..tables.columns import read_labels, read_numbers
from ..tables.orders import collect_in_order
from ..tables.selecting import select_as, select_columns
from ..tables.tables import Table, collected, open_table, require_columns
from .streaming import tally_stream, without_time

_PROBE_ROWS = 10_000
_BATCH_ROWS = 1_000_000


def tally_lazy(frame: "nw.LazyFrame[Any]", options: Options, whole: bool = True) -> Tally:
    """Group by the raw columns in the engine, then check the groups as if they were rows."""
    require_columns(options.required_columns + options.label_columns, tuple(frame.columns))
    options = without_time(options)
    if options.cluster_buckets is not None or options.weight is not None:
        # No engine shares our hash or has a weighted variance, and grouping by the cluster or the weight
        # would return about as many cells as rows.
        return tally_stream(_batches(select_columns(frame, [*options.columns, options.reward])), options)
    _probe(frame, options)

    keys = {f"key{index}": name for index, name in enumerate(options.columns)}
    groups = _grouped(select_as(frame, keys | {"reward": options.reward}), list(keys))
    engine = {"engine": "streaming"} if frame.implementation.is_polars() else {}
    cells = open_table(collect_in_order(groups, **engine))
    size, coarse, fine, variance, low, high, unusual = (
        read_numbers(cells.column(name), name)
        for name in ("size", "coarse", "fine", "variance", "low", "high", "unusual")
    )
    columns = {name: cells.column(key) for key, name in keys.items()}
    mean = np.clip(coarse + fine, low, high) + unusual
    pooled = Pooled(mean=mean, variance=np.nan_to_num(variance), rows=size, bounds=(low, high))
    return tally_table(Table(columns, tuple(columns), numbered=False), options, whole=whole, pooled=pooled)


def _grouped(frame: "nw.LazyFrame[Any]", keys: Sequence[str]) -> "nw.LazyFrame[Any]":
    reward = nw.col("reward")
    # Missing and infinite rewards form groups of their own, where the usual checks find them.
    usual = reward.is_finite() & (reward.abs() <= LARGEST_REWARD)
    # The engines' plain sums drift by several standard errors on millions of rewards near 1e8. Veltkamp's
    # split takes each reward's leading 21 bits, which add up exactly, and leaves a remainder that is small.
    scaled = reward * (2.0**32 + 1)
    return (
        frame.with_columns(reward.cast(nw.Float64))
        .with_columns(
            reward=nw.when(usual).then(reward).otherwise(0.0),
            unusual=nw.when(usual).then(0.0).otherwise(reward),
        )
        .with_columns(coarse=scaled - (scaled - reward))
        .with_columns(fine=reward - nw.col("coarse"))
        .group_by(*keys, "unusual")
        .agg(
            nw.col("coarse", "fine").mean(),
            size=nw.len(),
            variance=reward.var(ddof=0),
            low=reward.min(),
            high=reward.max(),
        )
    )


def _probe(frame: "nw.LazyFrame[Any]", options: Options) -> None:
    """Refuse text rewards, which the engine would parse, and continuous columns, which would not shrink."""
    schema = frame.collect_schema()
    if not (schema[options.reward].is_numeric() or schema[options.reward] == nw.Boolean):
        head = select_as(frame, {"reward": options.reward}).drop_nulls().head(_PROBE_ROWS)
        read_numbers(collected(head).column("reward"), options.reward)
    floats = [
        name
        for name in options.label_columns
        if schema[name].is_float() and name not in options.declared_columns
    ]
    if floats and options.count is None:
        table = collected(select_columns(frame, floats).head(_PROBE_ROWS))
        for name in floats:
            limits.check_part(read_labels(table.column(name), name), name)


def _batches(frame: "nw.LazyFrame[Any]") -> Iterable[Any]:
    native = frame.to_native()
    if frame.implementation.is_polars():
        return native.collect_batches(chunk_size=_BATCH_ROWS)
    return native.to_arrow_reader(_BATCH_ROWS)
