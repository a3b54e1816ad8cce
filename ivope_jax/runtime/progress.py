"""Progress bars for long jobs, shown to a person and never written to a log."""

import sys
from typing import Any


def progress(description: str, total: int | None = None, unit: str = "", items: Any = None) -> Any:
    """Return a bar that appears after three seconds. Without a unit it shows the share that is done."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules
    shape = None if unit else "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # With disable=None, tqdm stays silent unless it writes to a terminal.
    options = {"delay": 3, "leave": False, "disable": False if watched else None}
    return tqdm(items, desc=description, total=total, unit=unit, bar_format=shape, **options)
