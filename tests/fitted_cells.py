"""The cells behind a public fit, for tests of how logs are read."""

import ivope_jax as iv


def cells_of_logs(logs, **options):
    return iv.fit(logs, **options)._problem.cells


def cells_of_table(table, **options):
    return iv.fit_cells(table, **options)._problem.cells
