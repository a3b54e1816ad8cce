"""The cells behind a public fit, for tests of how logs are read."""

import numpy as np

import ivope_jax as iv


def cells_of_logs(logs, **options):
    return iv.fit(logs, **options)._problem.logs


def cells_of_table(table, **options):
    return iv.fit_cells(table, **options)._problem.logs


def levels(cells):
    return tuple(cells.keys["level"].values())


def start_counts(cells):
    """Return the rows in each state, and the episodes that begin there, before any censoring."""
    rows, state = cells.start_rows, cells.start_keys["state"].codes
    return [None if x is None else np.bincount(state, x, len(cells.states)) for x in (rows.count, rows.first)]
