"""What every stage of growth reads, prepared once for a fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.bit_columns import BitColumns
from gpu_rf.backends.numpy.growing.categories import CodeRanks
from gpu_rf.backends.numpy.growing.sparse_columns import SparseColumns, unusual_shares
from gpu_rf.core.arrays import Floats, Ints
from gpu_rf.core.categories import LevelRanker
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.outputs import sort_keys
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import BagBalancer, RowGroups, Sampler

Features = NDArray[np.uint32]
CodeArray = NDArray[np.unsignedinteger[Any]]

# Continuous columns have more than this share of their rows off their usual code.
CONTINUOUS_SHARE = 0.99


@dataclass(frozen=True)
class GrowthInputs:
    """The codes, the targets and the rules, in the form that the stages take. None changes them.

    Rows are numbered in order of sort key, so a node's gathers ascend and a class's rows share
    cache lines. Only `sampler` and `balancer` know the rows by their first numbers.
    """

    codes: HostCodes
    targets: NDArray[Any]  # (outputs, rows)
    sort_keys: NDArray[Any]  # the target itself, if there is only one
    original_row: NDArray[np.int32]
    rules: GrowthRules
    is_continuous: bool  # whether a feature is nearly sure to vary, even in a small node
    bit_columns: BitColumns | None
    sparse_columns: SparseColumns | None
    sampler: Sampler
    balancer: BagBalancer | None
    ranker: LevelRanker | None
    trends: NDArray[np.int8] | None  # per feature: its monotonic constraint
    ranks: CodeRanks | None = None  # Only a batch's own copy has them.

    @staticmethod
    def of(
        codes: HostCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        n_threads: int,
        weights: Floats | None = None,
        groups: RowGroups = None,
    ) -> "GrowthInputs":
        keys = targets if rules.n_outputs == 1 else sort_keys(targets)
        # A stable sort of labels is a radix sort.
        order = np.argsort(keys, kind="stable" if keys.dtype.kind == "u" else None)
        columns = np.empty_like(codes.columns)

        def reorder(source: CodeArray, target: CodeArray) -> None:
            source.take(order, axis=1, out=target, mode="wrap")

        with ThreadPoolExecutor(n_threads) as pool:
            parts = (np.array_split(array, n_threads) for array in (codes.columns, columns))
            list(pool.map(reorder, *parts))
        codes = replace(codes, columns=columns)
        by_output = targets.reshape(len(targets), -1).T.take(order, axis=1)
        ranker = None
        if rules.categorical:
            in_order = None if weights is None else weights[order]
            ranker = LevelRanker(codes, codes.n_features, by_output.T, rules, in_order)
        return GrowthInputs(
            codes=codes,
            targets=by_output,
            sort_keys=by_output[0] if rules.n_outputs == 1 else keys[order],
            original_row=order.astype(np.int32),
            rules=rules,
            is_continuous=bool(unusual_shares(codes).mean() > CONTINUOUS_SHARE),
            bit_columns=BitColumns.of(codes, rules.max_features),
            sparse_columns=SparseColumns.of(codes, rules),
            sampler=Sampler.of(rules, codes.n_rows, weights, groups, targets),
            balancer=BagBalancer(targets, rules) if rules.balance_bags else None,
            ranker=ranker,
            trends=np.array(rules.monotonic, np.int8) if rules.monotonic else None,
        )

    def gather(self, features: NDArray[np.integer[Any]], rows: Ints) -> CodeArray:
        """The codes at these features and rows, which broadcast."""
        return self.codes_at(features.astype(np.int64, copy=False) * self.codes.n_rows + rows)

    def codes_at(self, positions: Ints) -> CodeArray:
        # Here and elsewhere nothing wraps: this is only the fastest of `take`'s modes.
        return self.codes.columns.reshape(-1).take(positions, mode="wrap")
