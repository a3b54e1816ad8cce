"""Categories that the user has put in an order."""

from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.stable.v2 import dependencies

from .labels import plain

Order = tuple[Hashable, ...]


def declared_order(column: Any) -> Order | None:
    """Return the labels of an ordered categorical or an enum, used or not. None for any other column."""
    orders = declared_orders(column)
    return joint_order(orders) if orders else None


def declared_orders(column: Any) -> list[Order]:
    """Return each distinct order that a column declares. Every chunk of an Arrow column has its own."""
    if getattr(getattr(getattr(column, "dtype", None), "pyarrow_dtype", None), "ordered", False):
        column = column.array.__arrow_array__()
    if dependencies.is_pandas_like_series(column):
        lists = (
            [column.dtype.categories.to_numpy()]
            if column.dtype == "category" and column.dtype.ordered
            else []
        )
    elif dependencies.is_pyarrow_chunked_array(column):
        ordered = getattr(column.type, "ordered", False)
        lists = [chunk.dictionary.to_pylist() for chunk in column.chunks] if ordered else []
    elif dependencies.is_polars_series(column):
        dtype = nw.from_native(column, series_only=True).dtype
        lists = [dtype.categories] if isinstance(dtype, nw.Enum) else []
    else:
        lists = []
    return list(dict.fromkeys(tuple(plain(x) for x in labels if x is not None) for labels in lists))


def joint_order(orders: Iterable[Order]) -> Order | None:
    """Return the one order that agrees with those of all the parts. None if none does, or several do."""
    sorter: TopologicalSorter[Hashable] = TopologicalSorter()
    steps: set[tuple[Hashable, Hashable]] = set()
    for order in orders:
        steps.update(pairwise(order))
        for place, label in enumerate(order):
            sorter.add(label, *order[max(place - 1, 0) : place])
    try:
        joint = tuple(sorter.static_order())
    except CycleError:
        return None
    return joint if steps.issuperset(pairwise(joint)) else None


def collect_in_order(frame: "nw.LazyFrame[Any]", **options: Any) -> Any:
    """Collect a lazy frame. A SQL engine's enums would otherwise arrive in Arrow with no order."""
    table, arrow = frame.collect(None, **options).to_native(), dependencies.get_pyarrow()
    if not dependencies.is_pyarrow_table(table):
        return table
    for place, dtype in enumerate(frame.collect_schema().values()):
        if isinstance(dtype, nw.Enum):
            labels, column = arrow.array(dtype.categories), table.column(place).combine_chunks()
            codes = arrow.compute.index_in(column.cast(labels.type), labels)
            ranked = arrow.DictionaryArray.from_arrays(codes, labels, ordered=True)
            table = table.set_column(place, table.column_names[place], ranked)
    return table
