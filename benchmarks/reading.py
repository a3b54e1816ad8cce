"""How fast logs become a fit, every check included.

python -m benchmarks.reading            NumPy and pandas columns, against their peers
python -m benchmarks.reading --stream   a billion streamed rows, with peak memory
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import ivope_jax as iv

from .harness import Timing, compare, peak_gigabytes, print_machine, timed

STATES, ACTIONS, LEVELS, FEATURES = 100, 4, 8, 32
KEYS = {"state": STATES, "nudge": LEVELS, "action": ACTIONS, "next_state": STATES}
GRID = STATES * LEVELS * ACTIONS * STATES
OPTIONS = {
    "state": "state",
    "action": "action",
    "instrument": ["state", "nudge"],
    "reward": "reward",
    "next_state": "next_state",
    "features": np.random.default_rng(0).normal(size=(STATES, ACTIONS, FEATURES)),
}


def make_logs(rows: int, seed: int = 0) -> dict[str, Any]:
    """Draw int64 columns that fill the grid evenly, which is the worst case for the cache."""
    rng = np.random.default_rng(seed)
    return {name: rng.integers(size, size=rows) for name, size in KEYS.items()} | {
        "reward": rng.normal(1, 1, rows)
    }


def cell_of(logs: dict[str, Any]) -> Any:
    return ((logs["state"] * LEVELS + logs["nudge"]) * ACTIONS + logs["action"]) * STATES + logs["next_state"]


def with_sums(timing: Timing) -> Timing:
    """Replace a timed fit by the three sums of its occupied cells, for checking against a peer."""
    cells = timing.answer._problem.logs
    return replace(
        timing, answer=shifted(cells.count, cells.count * cells.mean, cells.ssd + cells.count * cells.mean**2)
    )


def shifted(count: Any, total: Any, squares: Any) -> list[Any]:
    """Keep the occupied cells, and move sums away from zero, where no relative tolerance holds."""
    return [np.asarray(sums)[np.asarray(count) > 0] + 100 for sums in (count, total, squares)]


def numpy_columns(logs: dict[str, Any]) -> None:
    def bincounts(cell: Any) -> list[Any]:
        reward = logs["reward"]
        return [np.bincount(cell, weights, GRID) for weights in (None, reward, reward * reward)]

    cell = cell_of(logs)
    ours = with_sums(timed(lambda: iv.fit(logs, **OPTIONS)))
    peers = {
        "three np.bincount calls, given each row's cell": lambda: bincounts(cell),
        "three np.bincount calls, from the same columns": lambda: bincounts(cell_of(logs)),
    }
    for name, job in peers.items():
        peer = timed(job, 5)
        compare(
            f"iv.fit from NumPy against {name}",
            ours,
            replace(peer, answer=shifted(*peer.answer)),
            1.5 if "columns" in name else None,
        )

    tenth = {name: column[: len(column) // 10] for name, column in logs.items()}
    smaller = timed(lambda: iv.fit(tenth, **OPTIONS))
    print(f"Ten times the rows\n  {smaller.warm:.4f} s, then {ours.warm / smaller.warm:.1f}x (at most 11x)")

    columns = {name: option for name, option in OPTIONS.items() if name != "features"}
    summarising = timed(lambda: iv.summarize(logs, **columns), 3)
    reading = timed(lambda: [column.sum() for column in logs.values()], 5)
    print(
        f"iv.summarize against summing each column once\n  {summarising.warm:.4f} s against "
        f"{reading.warm:.4f} s: {summarising.warm / reading.warm:.1f}x as long"
    )


def pandas_strings(logs: dict[str, Any]) -> None:
    import pandas as pd

    def words(name: str) -> Any:
        return pd.Series([f"{name.removeprefix('next_')} {code:03}" for code in range(KEYS[name])]).array

    table = pd.DataFrame({name: words(name).take(logs[name]) for name in KEYS} | {"reward": logs["reward"]})
    declared = {"states": words("state"), "actions": words("action")}
    ours = with_sums(timed(lambda: iv.fit(table, **OPTIONS, **declared), 3))
    peer = timed(lambda: table.groupby(list(KEYS))["reward"].agg(["size", "sum", "var"]), 3)
    count, total, variance = peer.answer.fillna(0).to_numpy().T
    answer = shifted(count, total, variance * (count - 1) + total**2 / count)
    compare("iv.fit from pandas strings against groupby().agg", ours, replace(peer, answer=answer), 1.5)


def stream(rows: int, chunk_rows: int = 2_000_000) -> None:
    """Stream rows cut at random from a pool, and count them independently by where the cuts fell."""
    pool = make_logs(2 * chunk_rows)
    starts = np.random.default_rng(1).integers(chunk_rows, size=rows // chunk_rows)

    def chunks() -> Iterator[dict[str, Any]]:
        for start in starts:
            yield {name: column[start : start + chunk_rows].copy() for name, column in pool.items()}

    began = time.perf_counter()
    fit = iv.fit(chunks(), **OPTIONS)
    seconds, peak = time.perf_counter() - began, peak_gigabytes()
    edges = np.bincount(starts, minlength=2 * chunk_rows) - np.bincount(
        starts + chunk_rows, minlength=2 * chunk_rows
    )
    expected = np.bincount(cell_of(pool), np.cumsum(edges))
    np.testing.assert_array_equal(fit._problem.logs.count, expected[expected > 0])
    print(
        f"{fit.num_rows:,} streamed rows: {seconds:.0f} s, peak {peak:.2f} GB (target 1.5), every count exact"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--rows", type=float, help="1e7 by default, or 1e9 when streaming")
    arguments = parser.parse_args()
    print_machine()
    if arguments.stream:
        stream(int(arguments.rows or 1e9))
    else:
        logs = make_logs(int(arguments.rows or 1e7))
        numpy_columns(logs)
        pandas_strings(logs)


if __name__ == "__main__":
    main()
