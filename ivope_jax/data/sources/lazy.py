"""Tally a lazy frame in one scan: in its own engine where that is exact and safe, and else in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..cells.options import Options
from ..cells.reading import tally_table
from ..logs.tally import Tally
from ..rows.screening import LARGEST_REWARD, Pooled
from ..tables.columns import read_numbers
from ..tables.orders import collect_in_order
from ..tables.selecting import select_as, select_columns
from ..tables.tables import Table, open_table
from .streaming import tally_stream, without_time

_BATCH_ROWS = 1_000_000


def tally_lazy(frame: "nw.LazyFrame[Any]", options: Options, whole: bool = True) -> Tally:
    """Group by the raw columns in the engine, then check the groups as if they were rows."""
    frame = select_columns(frame, [*without_time(options).columns, options.reward])
    if not _engine_can_group(frame, options):
        tally = tally_stream(_batches(frame), options, numbered=False)
        untested = tally.facts.past_untested and options.time is not None  # Otherwise so is an eager table.
        return replace(tally, facts=replace(tally.facts, past_untested=untested))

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


def _engine_can_group(frame: "nw.LazyFrame[Any]", options: Options) -> bool:
    """Decide from the schema alone, since a look at the rows would use up a source that can be read once."""
    schema = frame.collect_schema()
    undeclared = set(options.label_columns) - set(options.declared_columns)
    return (
        # Independent rows need third and fourth moments, which cancel or overflow in the engines.
        options.cluster_column is not None
        # None shares our hash or has a weighted variance.
        and options.cluster_buckets is None
        and options.weight is None
        # They would parse text, and fill the memory with the groups of a continuous column.
        and (schema[options.reward].is_numeric() or schema[options.reward] == nw.Boolean)
        and not any(schema[name].is_float() for name in undeclared)
    )


def _batches(frame: "nw.LazyFrame[Any]") -> Iterator[Any]:
    """Yield at least one table, so that an empty frame is known for one."""
    native, polars = frame.to_native(), frame.implementation.is_polars()
    batches = (
        native.collect_batches(chunk_size=_BATCH_ROWS) if polars else native.to_arrow_reader(_BATCH_ROWS)
    )
    first = next(iter(batches), None)
    yield {name: np.empty(0) for name in frame.columns} if first is None else first
    yield from batches
