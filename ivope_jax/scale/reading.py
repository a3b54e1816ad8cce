"""Read logs of any kind: one table, a lazy frame, or a stream of tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..logs.cells import Cells
from ..logs.finishing import finish
from ..logs.options import Options
from ..logs.rows import read_rows
from ..logs.tables import as_lazy, as_table, open_table
from ..logs.tally import Tally
from .lazy import tally_lazy
from .streaming import tally_stream


def read(data: Any, options: Options, mesh: Any = None) -> Cells:
    """Check the logs, group them into cells, and warn of what looks wrong."""
    return finish(tally_logs(data, options), options)


def tally_logs(data: Any, options: Options) -> Tally:
    """Check the logs and group them, keeping censored rows."""
    if is_stream(data):
        return tally_stream(data, options)
    lazy = as_lazy(data)
    return read_rows(open_table(data), options) if lazy is None else tally_lazy(lazy, options)


def is_stream(data: Any) -> bool:
    """Tell whether the logs come as an iterable of tables."""
    if as_table(data) is not None or as_lazy(data) is not None:
        return False
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | np.ndarray)
