"""Refuse a column that is text in one part of the logs and not in another."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ...errors import InputError
from ..cells.options import Options
from ..logs.tally import Tally
from ..rows.roles import names_in


class TypeWatch:
    """Remembers how each column was stored, since a reader that guesses turns "01" into 1 in some parts."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.seen: dict[tuple[Hashable, bool], tuple[Any, str]] = {}

    def check(self, tally: Tally, place: str) -> None:
        """Compare one part, such as "chunk 3", with those before it."""
        for role, name, labels in self._columns(tally):
            texts = {issubclass(kind, str) for kind in set(map(type, labels))}
            if len(texts) != 1:  # A part that mixes types was not read by guessing one.
                continue
            text = texts.pop()
            self.seen.setdefault((name, text), (labels[-1], place))
            if (name, not text) in self.seen:
                other, earlier = self.seen[name, not text]
                raise InputError(
                    f"Column {name!r} (the {role}) holds {labels[-1]!r} here but {other!r} in {earlier}. "
                    "Only one of them is text, so the same label could count as two. Give the reader the "
                    f"column's type, as in pd.read_csv(..., dtype={{{name!r}: str}})."
                )

    def _columns(self, tally: Tally) -> Iterator[tuple[str, Hashable, Sequence[Any]]]:
        options, listed = self.options, isinstance(self.options.state, tuple)
        crossed = isinstance(options.cluster_column, tuple) and options.cluster_buckets is None
        roles = {
            "state": ("state", options.state, listed),
            "next_state": ("next state", options.next_state, listed),
            "level": ("instrument", options.level_columns, len(options.level_columns) > 1),
            "action": ("action", options.action, isinstance(options.action, tuple)),
            "cluster": ("cluster" if options.cluster else "episode", options.cluster_column, crossed),
            "second_cluster": ("cluster", options.second_cluster, False),
        }
        for key, column in tally.keys.items():
            role, names, tuples = roles[key]
            labels = (column.labels if column.labels.dtype == object else column.labels[-1:]).tolist()
            parts = zip(*labels, strict=True) if tuples else [labels]
            for name, part in zip(names_in(names), parts, strict=False):
                yield role, name, part
