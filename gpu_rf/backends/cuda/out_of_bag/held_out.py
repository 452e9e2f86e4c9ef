"""Walk trees on the codes of the rows that they left out. The host side of held_out.cuh."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda.chunks import Result, map_chunks, shrinking
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes
from gpu_rf.backends.cuda.encoding.codes import find_code_thresholds
from gpu_rf.backends.cuda.predicting.packing import pack_forest
from gpu_rf.backends.cuda.sampler import DeviceSampler
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.core.held_out import TREES_AT_ONCE, HeldOut
from gpu_rf.forest import Forest
from gpu_rf.kernels import kernels_of, new_struct

# The peak, while packing: a node's arrays as uploaded, its running sums, and its packed forms.
BYTES_PER_NODE = 48
# Listed rows are numbered in 32 bits.
MAX_LISTED = 2**31


def trees_at_once(device: Device, forest: Forest, n_rows: int) -> int:
    """How many of a forest's trees fit on the device at once, with their out-of-bag rows."""
    node_bytes = BYTES_PER_NODE + 8 * forest.n_outputs
    tree_bytes = node_bytes * int(forest.tree_size.max()) + 4 * n_rows
    level_bytes = forest.level_rank.nbytes + forest.rank_sets.nbytes
    tree_bytes += (14 * len(forest.leaf_class) + level_bytes) // forest.n_trees
    in_memory = (device.free_memory() - 8 * n_rows) // (2 * tree_bytes)
    return max(1, min(TREES_AT_ONCE, in_memory, MAX_LISTED // n_rows))


def map_trees(work: Callable[[Forest, int], Result], part: Forest, first_tree: int) -> list[Result]:
    """Call `work(part, first_tree)`, on smaller parts if memory runs out. Returns each result."""

    def work_on(trees: slice) -> Result:
        return work(part.trees(trees.start, trees.stop), first_tree + trees.start)

    return map_chunks(part.n_trees, part.n_trees, work_on, "one tree and its out-of-bag rows")


class DeviceFit:
    """A fit's codes, targets and sampler, which stay on the device while trees come and go."""

    def __init__(
        self,
        device: Device,
        shapes: LaunchShapes,
        codes: DeviceCodes,
        held_out: HeldOut,
        row_values: NDArray[np.signedinteger],
    ) -> None:
        self.device, self.shapes, self.codes, self.held_out = device, shapes, codes, held_out
        self.per_thread = partial(per_thread, device, shapes)
        tables: dict[str, Any] = {"row_values": row_values, "is_scored": held_out.is_scored}
        if held_out.n_classes:
            tables["class_starts"] = held_out.class_starts.astype(np.uint32)
        else:
            tables |= {"lows": held_out.lows, "scales": held_out.scales}
        self.tables = {
            name: device.upload(host) for name, host in tables.items() if host is not None
        }
        self.tables["codes"] = codes.matrix
        self.tables["missing_codes"] = codes.n_codes if codes.has_missing else None

    def code_thresholds(self, part: Forest) -> DeviceArray:
        return find_code_thresholds(self.device, self.shapes, self.codes, part)

    def mark_bags(self, trees: range) -> DeviceArray:
        """For each row, a word with a bit set for each of these trees that drew it."""
        in_bag = self.device.zeros(self.held_out.sampler.n_rows, np.uint64)
        self.sampler.mark_bags(trees, in_bag)
        return in_bag[self.held_out.rows]

    @cached_property
    def sampler(self) -> DeviceSampler:
        return DeviceSampler(self.device, self.shapes, self.held_out.sampler)

    def zeroed_copies(self, shape: tuple[int, ...], dtype: DTypeLike, n_words: int) -> DeviceArray:
        """As many copies of some sums as fit `n_words`, so that fewer atomics meet at each."""
        n_copies = min(n_words, self.device.free_memory() // 64) // prod(shape)
        return shrinking(n_copies, lambda n: self.device.zeros((n, *shape), dtype), "the sums")

    def kernels(self, file: str, key_type: str = "u32") -> Any:
        return kernels_of(file, Code=self.codes.code_type, NodeKey=key_type)

    def struct(self, file: str, name: str, arrays: dict[str, Any], **values: Any) -> NDArray[Any]:
        """Make a kernel's struct from the addresses of `arrays`, and other `values`."""
        address = self.device.address
        values |= {field: address(array) for field, array in arrays.items() if array is not None}
        return new_struct(file, name, **values)


class CodeTrees:
    """Up to 64 trees, packed to walk on codes. Kernels add to `sums`, copies of `shape`."""

    def __init__(
        self, fit: DeviceFit, file: str, part: Forest, first_tree: int, shape: tuple[int, ...]
    ) -> None:
        device, held_out = fit.device, fit.held_out
        self._fit = fit
        thresholds = fit.code_thresholds(part)
        ranked, upload = held_out.with_code_ranks(part), fit.codes.downloads.upload
        packed = pack_forest(device, fit.shapes, ranked, thresholds, upload)
        self._packed, self._kernels = packed, fit.kernels(file, packed.key_type)
        n_words = min(fit.shapes.spread_sums, held_out.n_rows * prod(shape))
        self.sums = fit.zeroed_copies(shape, np.int64, n_words)
        arrays = {
            name: getattr(packed, name) for name in ("nodes", "roots", "leaf_means", "vote_lists")
        }
        self._struct = fit.struct(
            "out_of_bag/held_out.cuh", "HeldOut", fit.tables | arrays, seed=held_out.seed,
            first_tree=first_tree, levels=packed.level_ranks, n_trees=part.n_trees,
            n_rows=held_out.n_rows, n_outputs=held_out.n_outputs,
            n_classes=held_out.n_classes, row_stride=fit.codes.matrix.shape[1],
            feature_bits=packed.feature_bits, n_copies=self.sums.shape[0],
        )  # fmt: skip
        self.in_bag = fit.mark_bags(range(first_tree, first_tree + part.n_trees))

    def launch(self, name: str, n_threads: int, *args: Any) -> None:
        """Launch a kernel that takes these trees, and then `args`."""
        self._fit.per_thread(self._kernels[name], n_threads, self._struct, *args)

    def download_sums(self) -> NDArray[np.int64]:
        return np.asarray(self._fit.device.download(self.sums).sum(axis=0))
