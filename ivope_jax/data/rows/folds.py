"""A copy of the columns that a fit read, and their division into folds that share no cluster or episode."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..tables.columns import read_labels
from ..tables.tables import Table, open_table
from .keys import key_of
from .roles import Roles, names_in

# A copy of more rows would cost as much as the fit.
MOST_KEPT_ROWS = 2**21
LEAST_UNITS = 2


@dataclass(frozen=True, eq=False)
class KeptTable:
    """It is of the user's own library, since that is what their functions are given."""

    table: Table
    roles: Roles

    @staticmethod
    def of(table: Table | None, roles: Roles) -> "KeptTable | None":
        if table is None or len(table.column(roles.reward)) > MOST_KEPT_ROWS:
            return None
        native, names = table.native, roles.all_columns
        if nw.dependencies.is_pandas_like_dataframe(native):
            kept = native[[name for name in names if name not in table.levels]].copy()
        elif isinstance(native, Mapping | np.ndarray):
            kept = {name: copy.copy(table.column(name)) for name in names}
        else:
            kept = nw.from_dict(
                table.columns(names), backend=nw.get_native_namespace(nw.from_native(native))
            ).to_native()
        return KeptTable(open_table(kept), roles)

    def folds(self, count: int, seed: int) -> NDArray[np.intp]:
        """Return each row's fold."""
        unit = self._units()
        sizes = np.bincount(unit)
        if len(sizes) < LEAST_UNITS * count or sizes.max() * count > len(unit):
            raise InputError(
                f"folds={count} cannot divide these logs evenly. Episodes and clusters stay whole, which "
                f"leaves {len(sizes):,} group{'s' * (len(sizes) > 1)} of rows, and the largest has "
                f"{sizes.max() / len(unit):.0%} of them. Use fewer folds or a finer cluster=, or evaluate "
                "the policy on later logs."
            )
        return np.random.default_rng(seed).permutation(len(sizes))[unit] % count

    def _units(self) -> NDArray[np.intp]:
        """Number the groups of rows that episodes and clusters link, whatever the rows' order."""
        from scipy import sparse

        roles, length = self.roles, len(self.table.column(self.roles.reward))
        options = [x for x in (roles.cluster_column, roles.second_cluster, roles.episode) if x is not None]
        if not options and roles.count is not None:
            raise InputError(
                "folds= cannot divide rows that count= has pooled. Repeat each row by its count, or name the "
                "cluster= that they were pooled within."
            )
        if not options:
            return np.arange(length)
        names: set[Hashable] = {name for option in options for name in names_in(option)}
        columns = {name: read_labels(column, name) for name, column in self.table.columns(names).items()}
        # Rows are the graph's last nodes, each joined to its labels.
        members = sparse.hstack([key_of(columns, x).compact().dummies() for x in dict.fromkeys(options)])
        graph = sparse.block_array([[None, members.T], [members, None]])
        return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][-length:])
