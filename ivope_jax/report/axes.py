"""What the plots share: axes that suit the number of rows, and users' labels drawn as plain text."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_WIDTH = 36
# Otherwise matplotlib reads $...$ as mathematics, and may hand the text to LaTeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_for(ax: "Axes | None", rows: int = 9) -> "Axes":
    """Return `ax`, or new axes tall enough for so many rows."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need the plot extra, or: pip install matplotlib") from error
    height = min(1.4 + 0.4 * min(rows, 6) + 0.17 * max(rows - 6, 0), 10)
    ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shortened(names: Iterable[object], width: int = LABEL_WIDTH) -> list[str]:
    """Cut the middle out of long names, and number those that this makes alike."""
    whole = [" ".join(str(name).split()) for name in names]
    cut = [f"{text[: width // 2]}…{text[1 - width // 2 :]}" if len(text) > width else text for text in whole]
    uses = Counter(cut)
    return [text if uses[text] == 1 else f"{text} [{row}]" for row, text in enumerate(cut)]


def row_height(ax: "Axes", rows: int) -> float:
    """Return the room for each row, in points."""
    return ax.bbox.height * 72 / ax.figure.dpi / max(rows, 1)


def label_rows(ax: "Axes", names: Sequence[object]) -> None:
    """Put row 0 at the top, and name as many rows as there is room for."""
    room = row_height(ax, len(names))
    size = 10 if room >= 14 else 8
    if room >= 2.4 * size:
        labels = [textwrap.fill(text, LABEL_WIDTH) for text in shortened(names, 2 * LABEL_WIDTH - 12)]
    else:
        labels = shortened(names)
    stride = math.ceil(1.15 * size / room)
    ax.set_yticks(range(0, len(names), stride), labels[::stride], fontsize=size, **LITERAL)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    if stride > 1:
        ax.set_ylabel(f"{len(names):,} rows, one in {stride:,} named")


def legend(ax: "Axes", handles: Sequence[Any], names: Sequence[object], title: str | None = None) -> None:
    """Add a legend outside the data: above it, or with a title beside it."""
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(handles)}
    if title:
        place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "title": title, "alignment": "left"}
    # The names go in afterwards, since some versions drop those that start with an underscore.
    box = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, borderaxespad=0.1, **place)
    for text, name in zip(box.get_texts(), shortened(names, 28), strict=True):
        text.set(text=name, **LITERAL)
