"""What trees lose when features are shuffled. The host side of kernels/out_of_bag/shuffling.cu."""

from functools import partial, reduce

import numpy as np

from gpu_rf.backends.cuda.out_of_bag.held_out import CodeTrees, DeviceFit, map_trees
from gpu_rf.backends.cuda.shapes import WARP_SIZE
from gpu_rf.core.arrays import Ints, divide_up
from gpu_rf.core.held_out import Groups, Loss
from gpu_rf.core.streams import feistel_shape
from gpu_rf.forest import Forest
from gpu_rf.kernels import struct_dtype


class CudaShuffler:
    def __init__(self, fit: DeviceFit, groups: Groups, loss: Loss) -> None:
        self._fit, self._n_groups, self._loss = fit, len(groups), loss
        self._group_of = fit.device.upload(groups.of_feature)
        self._first_features = fit.device.upload(groups.first_feature)

    def shuffle_groups(self, part: Forest, first_tree: int) -> tuple[Ints, Ints]:
        found = map_trees(partial(self._shuffle, "shuffle_groups"), part, first_tree)
        sums, n_rows = zip(*found, strict=True)
        return np.concatenate(sums), np.concatenate(n_rows)

    def shuffle_pairs(self, part: Forest, first_tree: int) -> tuple[Ints, Ints]:
        found = map_trees(partial(self._shuffle, "shuffle_pairs"), part, first_tree)
        sums, n_rows = zip(*found, strict=True)
        return reduce(np.add, sums), np.concatenate(n_rows)

    def _shuffle(self, kernel: str, part: Forest, first_tree: int) -> tuple[Ints, Ints]:
        fit, device, n_rows = self._fit, self._fit.device, self._fit.held_out.n_rows
        height = part.n_trees if kernel == "shuffle_groups" else self._n_groups
        shape = (height, self._n_groups, part.n_outputs, 2)
        trees = CodeTrees(fit, "out_of_bag/shuffling.cu", part, first_tree, shape)

        n_warps = part.n_trees * divide_up(n_rows, WARP_SIZE)
        warp_starts = device.zeros(n_warps + 1, np.uint32)
        list_starts = device.zeros(part.n_trees + 1, np.uint32)
        listing = (trees.in_bag, *feistel_shape(n_rows), warp_starts, list_starts)
        trees.launch("list_rows", n_warps * WARP_SIZE, *listing, None)
        device.cumsum(warp_starts)
        rows = device.empty(int(device.download(warp_starts[-1:])[0]), np.uint32)
        if rows.size:
            trees.launch("list_rows", n_warps * WARP_SIZE, *listing, rows)

        links = device.zeros(part.n_nodes, struct_dtype("out_of_bag/shuffling.cu", "Link"))
        trees.launch("link_parents", part.n_nodes, part.n_nodes, links)
        trees.launch("mark_first_tests", part.n_nodes, part.n_nodes, self._group_of, links)

        arrays = {"rows": rows, "list_starts": list_starts, "links": links}
        arrays["row_groups"] = fit.sampler.groups
        arrays |= {"group_of": self._group_of, "first_features": self._first_features}
        shuffle = fit.struct(
            "out_of_bag/shuffling.cu", "Shuffle", arrays,
            n_listed=rows.size, n_groups=self._n_groups, loss=self._loss,
        )  # fmt: skip
        trees.launch(kernel, rows.size, shuffle, trees.sums)
        return trees.download_sums(), np.diff(device.download(list_starts)).astype(np.int64)
