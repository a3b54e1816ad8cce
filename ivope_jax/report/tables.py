"""Reports that read the same in a terminal and in a notebook."""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

MOST_ROWS = 60


def number(value: float, error: float | None = None) -> str:
    """Write a number with four significant digits, or down to the third digit of its standard error."""
    if math.isnan(value):
        return "–"
    if error is not None and 1e-7 < error < math.inf and abs(value) < 1e15:
        return f"{value:,.{max(2 - math.floor(math.log10(error)), 0)}f}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def escape(text: object) -> str:
    """Make text safe in HTML. Notebooks read $...$ as mathematics unless a tag splits it."""
    return html.escape(str(text)).replace("$", "<span>&#36;</span>")


@dataclass(frozen=True)
class Section:
    """A title over facts, a table whose first columns hold so many `labels`, and notes. Any may be empty."""

    title: str
    facts: Mapping[str, object] = field(default_factory=dict)
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    notes: Sequence[str] = ()
    labels: int = 1

    def _shown(self) -> list[list[str]]:
        shown = [[str(entry) for entry in row] for row in self.rows[:MOST_ROWS]]
        if len(self.rows) > MOST_ROWS:
            shown.append([f"… and {len(self.rows) - MOST_ROWS:,} more"] + [""] * (len(self.header) - 1))
        return shown

    def text(self) -> str:
        from tabulate import tabulate

        parts = [
            "\n".join(
                [self.title, *(f"  {name}: {fact}".replace(" \n", "\n") for name, fact in self.facts.items())]
            )
        ]
        if self.rows:
            alignment = ["left"] * self.labels + ["right"] * (len(self.header) - self.labels)
            parts.append(tabulate(self._shown(), self.header, disable_numparse=True, colalign=alignment))
        if self.notes:
            wrap = textwrap.TextWrapper(
                100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
            )
            parts.append("\n".join(wrap.fill(note) for note in self.notes))
        return "\n\n".join(parts)

    def html(self) -> str:
        def line(tag: str, entries: Iterable[object]) -> str:
            sides = chain(["left"] * self.labels, repeat("right"))
            cells = (f'<{tag} style="text-align:{next(sides)}">{escape(entry)}</{tag}>' for entry in entries)
            return f"<tr>{''.join(cells)}</tr>"

        facts = "".join(f"<br>{escape(name)}: {escape(fact)}" for name, fact in self.facts.items())
        body = "".join(line("td", row) for row in self._shown())
        table = (
            f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>" if body else ""
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f"<p><b>{escape(self.title)}</b>{facts}</p>{table}" + (f"<ul>{notes}</ul>" if notes else "")


class Report(str):
    """Text that shows as a table in notebooks."""

    _html: str

    @classmethod
    def _of(cls, *sections: Section) -> "Report":
        report = cls("\n\n".join(section.text() for section in sections))
        body = "".join(section.html() for section in sections)
        report._html = f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
        return report

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Reported:
    """A result that prints as its sections, and shows as tables in notebooks."""

    __slots__ = ()

    def _sections(self) -> Sequence[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(Report._of(*self._sections()))

    def _repr_html_(self) -> Any:
        return Report._of(*self._sections())._repr_html_()
