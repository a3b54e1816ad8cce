"""Tally a stream of tables, holding one chunk and the cells at a time."""

from collections.abc import Iterable, Sized
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from jax.sharding import Mesh

from ...errors import InputError
from ...runtime.progress import progress
from ..cells import limits
from ..cells.options import Options
from ..cells.reading import tally_table
from ..logs.tally import Tally, merge_tallies
from ..rows.episodes import never_changes
from ..rows.roles import names_in
from ..tables.coding import rank
from ..tables.tables import collected, located
from .agreement import TypeWatch

_MERGE_AT_CELLS = 2**19
_MERGE_AT_CHUNKS = 256


def without_time(options: Options) -> Options:
    """Refuse the options that need an episode's rows side by side, and drop the time column."""
    if options.follows_episodes:
        raise InputError(
            "In a stream, across processes, or in a lazy frame with cluster_buckets=, episode= cannot supply "
            "next states or lags, because an episode's rows may lie in different parts. Add those columns "
            "first and pass next_state=, or load the table whole. If each part holds whole episodes, call "
            "iv.summarize on each, concatenate the results and call iv.fit_cells."
        )
    return replace(options, time=None)


def tally_stream(
    chunks: Iterable[Any], options: Options, mesh: Mesh | None = None, numbered: bool = True
) -> Tally:
    """Read each chunk once. If the user did not make the chunks, they are not `numbered` in messages."""
    given, options = options, without_time(options)
    tallies: list[Tally] = []
    types = TypeWatch(options)
    total, rows = len(chunks) if isinstance(chunks, Sized) else None, 0
    with progress("Reading logs", total, " chunks") as bar:
        for number, chunk in enumerate(chunks):
            with located(f"In chunk {number:,} (counting from 0)") if numbered else nullcontext():
                table = replace(collected(chunk), numbered=numbered)
                tallies.append(tally_table(table, options, whole=False, mesh=mesh))
                types.check(tallies[-1], f"chunk {number:,}")
                rows += int(tallies[-1].rows.sum())
                # Merging only once the new cells outnumber the old keeps the total work linear.
                waiting = sum(len(tally.count) for tally in tallies[1:])
                if waiting > max(_MERGE_AT_CELLS, len(tallies[0].count)) or len(tallies) > _MERGE_AT_CHUNKS:
                    tallies = [_merged(tallies, options)]
            bar.set_postfix_str(f"{rows:,} rows", refresh=False)
            bar.update()
    if not tallies:
        raise InputError("The stream of tables is empty. A generator can be read only once.")
    return with_episode_facts(_merged(tallies, options), given)


def with_episode_facts(tally: Tally, options: Options) -> Tally:
    """Note what merged parts show of their episodes, and which tests their lost order rules out."""
    if options.episode is None:
        return tally
    fixed, state = tally.facts.instrument_fixed, names_in(options.state)
    if fixed is not False and options.cluster_column == options.episode and options.cluster_buckets is None:
        # Parts may each hold one step of an episode, but its cells show all its levels.
        level, names = tally.keys["level"], options.level_columns
        parts = zip(*level.values(), strict=True) if len(names) > 1 else [level.values()]
        others = [
            rank(x).codes[level.codes] for name, x in zip(names, parts, strict=False) if name not in state
        ]
        across = never_changes(tally.keys["cluster"], others)
        fixed = fixed if across is None else across
    trusts_state = "next_state" in tally.keys and not set(state).isdisjoint(options.instrument_columns)
    facts = replace(
        tally.facts, instrument_fixed=fixed, past_untested=trusts_state, time_unused=options.time is not None
    )
    return replace(tally, facts=facts)


def _merged(tallies: list[Tally], options: Options) -> Tally:
    tally = merge_tallies(tallies)
    limits.check_labels(tally.keys["state"], names_in(options.state))
    limits.check_labels(tally.keys["level"], options.level_columns)
    limits.check_labels(tally.keys["action"], names_in(options.action))
    return tally
