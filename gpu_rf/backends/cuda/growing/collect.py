"""Turn a finished batch into a Forest on the host. The host side of kernels/growing/collect.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.inputs import GrowthInputs
from gpu_rf.core.outputs import NO_LEAVES
from gpu_rf.forest import Forest
from gpu_rf.kernels import kernels_of


def collect(
    inputs: GrowthInputs,
    trees: range,
    nodes_by_depth: list[DeviceArray],
    sets_by_depth: list[DeviceArray],
    entries: Sequence[DeviceArray],
) -> tuple[Forest, NDArray[np.uint8]]:
    """Download a batch's trees, and each split's line of the nodes' sets. It empties both lists.

    `entries` has the rows of the nodes at even depths, and then those at odd ones.
    """
    device, kernels = inputs.device, kernels_of("growing/collect.cu")
    nodes = _join(inputs, nodes_by_depth)
    n_nodes, n_trees, rules = nodes.size, len(trees), inputs.rules
    n_splits = (n_nodes - n_trees) // 2

    tree_of_node = device.empty(n_nodes, np.uint16)
    inputs.per_thread(kernels["list_trees"], n_nodes, nodes, n_nodes, tree_of_node)
    in_order = (nodes, device.argsort(tree_of_node), n_nodes)

    is_split, weight = device.empty(n_nodes, np.bool_), device.empty(n_nodes, np.uint32)
    splits_so_far, tree_end = device.empty(n_nodes, np.uint32), device.empty(n_trees, np.int64)
    inputs.per_thread(
        kernels["write_nodes"], n_nodes, *in_order, is_split, weight, splits_so_far, tree_end
    )
    device.cumsum(splits_so_far)

    feature, left_code, right_code, missing_left, gain = (
        device.empty(n_splits, dtype)
        for dtype in (np.int32, np.uint16, np.uint16, np.bool_, np.float64)
    )
    share = device.empty(n_splits, np.float64) if rules.random_thresholds else None
    leaves = device.empty(n_nodes - n_splits, np.uint32)
    inputs.per_thread(
        kernels["write_splits"], n_nodes, rules.seed, trees.start, *in_order, splits_so_far,
        feature, left_code, right_code, missing_left, gain, share, leaves,
    )  # fmt: skip
    threshold = inputs.codes.thresholds(feature, left_code, right_code, share)

    sets = np.empty((n_splits, 0), np.uint8)
    if sets_by_depth:
        node_sets = _join(inputs, sets_by_depth)
        n_words = node_sets.shape[1]
        split_sets = device.empty((n_splits, n_words), np.uint32)
        copying = *in_order, splits_so_far, n_words, node_sets, split_sets
        inputs.per_thread(kernels["write_split_sets"], n_nodes, *copying)
        sets = device.download(split_sets).view(np.uint8)

    leaf_args = (inputs.kernel_rules, inputs.targets, *entries, nodes, leaves)
    if rules.is_regression:
        means, impure = _describe_leaves(inputs, leaf_args, leaves.size)
        leaf_arrays = {"leaf_mean": means}
    else:
        leaf_arrays = _leaf_classes(inputs, (*leaf_args, leaves.size), leaves.size)
    download = inputs.codes.downloads.download
    on_host: dict[str, Any] = {name: download(array) for name, array in leaf_arrays.items()}
    forest = Forest(
        n_features=inputs.codes.n_features,
        n_classes=rules.n_classes,
        n_outputs=rules.n_outputs,
        output_classes=rules.output_classes,
        tree_size=np.diff(device.download(tree_end), prepend=0),
        is_split=download(is_split),
        weight=device.download(weight),
        feature=download(feature),
        threshold=download(threshold),
        missing_left=download(missing_left),
        gain=device.download(gain),
        **NO_LEAVES | on_host,
    )
    if rules.is_regression:
        forest = forest.with_impure_leaves(*map(device.download, impure))
    return forest, sets


def _join(inputs: GrowthInputs, parts: list[DeviceArray]) -> DeviceArray:
    """Concatenate the parts, and free each once it is copied."""
    end = sum(part.shape[0] for part in parts)
    whole = inputs.device.empty((end, *parts[0].shape[1:]), parts[0].dtype)
    while parts:
        start = end - parts[-1].shape[0]
        inputs.device.copy(whole[start:end], parts.pop())
        end = start
    return whole


def _describe_leaves(
    inputs: GrowthInputs, leaves: Sequence[object], n_leaves: int
) -> tuple[DeviceArray, tuple[DeviceArray, DeviceArray]]:
    """A regressor's means, and its impure leaves with their impurities."""
    device, kernels = inputs.device, kernels_of("growing/collect.cu")
    means = device.empty(n_leaves * inputs.rules.n_outputs, np.float64)
    impure_so_far = device.zeros(n_leaves, np.uint32)
    inputs.per_warp(kernels["write_leaf_means"], n_leaves, *leaves, n_leaves, means, impure_so_far)
    device.cumsum(impure_so_far)
    n_impure = int(device.download(impure_so_far[-1:])[0])
    impure = device.empty(n_impure, np.uint32), device.empty(n_impure, np.float64)
    if n_impure:
        inputs.per_thread(
            kernels["list_impure_leaves"], n_leaves, impure_so_far, n_leaves, impure[0]
        )
        inputs.per_warp(kernels["write_leaf_impurities"], n_impure, *leaves, n_impure, *impure)
    return means, impure


def _leaf_classes(
    inputs: GrowthInputs, leaves: Sequence[object], n_leaves: int
) -> dict[str, DeviceArray]:
    device, kernels = inputs.device, kernels_of("growing/collect.cu")
    n_classes, classes_so_far = device.empty(n_leaves, np.uint16), device.empty(n_leaves, np.uint64)
    inputs.per_warp(kernels["count_leaf_classes"], n_leaves, *leaves, n_classes, classes_so_far)
    device.cumsum(classes_so_far)
    n_entries = int(device.download(classes_so_far[-1:])[0])
    classes, weights = device.empty(n_entries, np.uint16), device.empty(n_entries, np.uint32)
    inputs.per_warp(
        kernels["write_leaf_classes"], n_leaves, *leaves, classes_so_far, classes, weights
    )
    return {"leaf_n_classes": n_classes, "leaf_class": classes, "leaf_class_weight": weights}
