"""Read one column, of any library, as labels, numbers, flags or counts."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2 import dependencies
from numpy.typing import NDArray

from ...errors import InputError
from .coding import Coded, Mask, encode, objects
from .labels import any_ambiguous
from .tables import located

Floats = NDArray[np.float64]


def read_labels(column: Any, name: Hashable) -> Coded:
    """Encode a column of labels. Missing values get the blank code."""
    with located(f"Column {name!r}"):
        if isinstance(column, np.ndarray):
            mask = np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else None
            return encode(np.asarray(column), mask)
        if dependencies.is_pandas_like_series(column):
            return _pandas_labels(column)
        if dependencies.is_pyarrow_chunked_array(column):
            column = simple_arrow(column)
        # Polars would read a name such as "^z$" as a pattern.
        return _series_labels(nw.from_native(column, series_only=True).alias("label"))


def read_numbers(column: Any, name: Hashable) -> Floats:
    """Return a column as float64, with NaN for missing values. Text is an error, even if it would parse."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf" or (
            column.dtype == object and set(map(type, column)) <= {int, float, np.float64, type(None)}
        ):
            return np.ma.filled(column.astype(np.float64, copy=False), np.nan)
    elif dependencies.is_pandas_like_series(column):
        if column.dtype.kind in "biuf":
            plain_type = isinstance(column.dtype, np.dtype)
            return column.to_numpy(np.float64) if plain_type else column.to_numpy(np.float64, na_value=np.nan)
    else:
        series = nw.from_native(column, series_only=True)
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            narrow = series.dtype.is_integer() and series.dtype not in (nw.Int128, nw.UInt128)
            exact = series if narrow else series.cast(nw.Float64)
            return exact.to_numpy().astype(np.float64, copy=False)
    coded = read_labels(column, name).compact()
    values = coded.values()
    if others := [value for value in values if not isinstance(value, Real)]:
        example = next((value for value in others if not _parses(value)), others[0])
        kind = "text" if isinstance(example, str | bytes) else f"{type(example).__name__} values"
        raise InputError(
            f"Column {name!r} must hold numbers, but it holds {kind}, such as {example!r}. Convert it first, "
            "minding decimal commas, thousands separators and units."
        )
    return np.array([*values, np.nan, np.nan], np.float64)[coded.codes]


def read_flags(column: Any, name: Hashable) -> tuple[Mask, Mask | None]:
    """Return which rows are true, and which are missing if any are. Only booleans and 0/1 are accepted."""
    coded = read_labels(column, name)
    if coded.labels.dtype.kind not in "bi" or coded.labels.tolist() != [0, 1]:
        coded = coded.compact()
    values = coded.values()
    if others := [value for value in values if not isinstance(value, int) or value not in (0, 1)]:
        raise InputError(
            f"Column {name!r} must hold booleans or the numbers 0 and 1, but it holds {others[0]!r}. "
            "Convert it first, by comparing it with the value that means yes."
        )
    flags = coded.codes == values.index(1) if 1 in values else np.zeros(len(coded.codes), bool)
    return flags, coded.missing()


def read_counts(column: Any, name: Hashable) -> Floats:
    """Return a column of row counts as float64, with NaN for missing values."""
    counts = read_numbers(column, name)
    wrong = (counts < 0) | (counts > np.floor(counts)) | (counts > 2**53)
    if wrong.any():
        raise InputError(
            f"Column {name!r} holds {counts[wrong][0]:g}, but a count is the number of identical rows that a "
            "row stands for: a whole number from 0 to 2**53, neither negative nor fractional. "
            "Pass survey or importance weights as weight=."
        )
    return counts


def _pandas_labels(series: Any) -> Coded:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return encode(series.to_numpy())
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # Lists cannot be hashed.
        return encode(objects(series.tolist()))
    if series.dtype == object and any_ambiguous(distinct.to_numpy()):
        return encode(objects(series.tolist()))
    if distinct.dtype == "category":
        distinct = distinct.categories.take(distinct.codes)
    labels = encode(distinct.to_numpy())
    # pandas codes a missing value as -1, which picks the last entry.
    lookup = np.append(labels.codes.astype(np.int32), np.int32(labels.blank))
    return Coded(lookup[codes], labels.labels, labels.marked or bool(codes.min(initial=0) < 0))


def simple_arrow(column: Any) -> Any:
    """Undo dictionary encoding and string views, which most of Arrow's kernels do not take."""
    arrow = dependencies.get_pyarrow()
    encoded = arrow.types.is_dictionary(column.type)
    values = column.type.value_type if encoded else column.type
    values = arrow.large_string() if str(values) == "string_view" else values
    return (column.cast(arrow.dictionary(column.type.index_type, values)) if encoded else column).cast(values)


def _series_labels(series: "nw.Series[Any]") -> Coded:
    dtype, nulls = series.dtype, series.null_count()
    if nulls == len(series):
        return encode(np.full(len(series), np.nan))
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        if not nulls:
            return encode(series.to_numpy())
        # NumPy would get floats in place of integers with nulls.
        return encode(series.fill_null(series.drop_nulls()[0]).to_numpy(), series.is_null().to_numpy())
    if dtype.is_float() or dtype in (nw.Date, nw.Duration) or getattr(dtype, "time_zone", "") is None:
        return encode(series.to_numpy())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series if dtype == nw.String else series.cast(nw.String)
        text = text.fill_null("") if nulls else text
        distinct = text.unique().to_list()
        codes = text.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
        return encode(objects(distinct)).take(codes.to_numpy())
    return encode(objects(series.to_list()))


def _parses(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
