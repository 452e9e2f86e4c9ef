// Packs a Forest's arrays into the nodes of traversal.cuh and the leaves of leaves.cuh.
// variant NodeKey: u32 u64
#include "predicting/leaves.cuh"
#include "predicting/level_ranks.cuh"
#include "primitives/matrix.cuh"

// A thread widens one count of one or two bytes, ready for a running sum.
KERNEL(1024)
widen_counts(const void* counts, u32 count_bytes, u32 n_counts, u32* __restrict__ wide) {
  const u64 i = thread_in_grid();
  if (i >= n_counts) return;
  wide[i] =
      count_bytes == 1 ? static_cast<const u8*>(counts)[i] : static_cast<const u16*>(counts)[i];
}

// A thread owns a split, and writes the bytes of its set to the next place of `sizes`.
KERNEL(1024)
size_sets(const i32* __restrict__ features, const void* thresholds, Matrix threshold_layout,
          LevelRanks levels, u32* __restrict__ sizes) {
  if (thread_in_grid() >= threshold_layout.n_rows) return;
  const u32 split = u32(thread_in_grid());
  const bool has_set = is_missing(read_key<NodeKey>(thresholds, threshold_layout, split, 0));
  sizes[split + 1] = has_set ? divide_up(levels.n_levels(features[split]), 8) : 0;
}

DEVICE u32 tree_of(u32 index, const u32* __restrict__ roots, u32 n_trees) {
  u32 low = 0;
  for (u32 high = n_trees; high - low > 1;) {
    const u32 middle = low + (high - low) / 2;
    (roots[middle] <= index ? low : high) = middle;
  }
  return low;
}

// A thread owns a node. If that is a split, it writes it whole; if a leaf, as a regressor's.
// `splits_through` is the running sum of `is_split`, and `thresholds` has one column.
// `set_starts` is the running sum of size_sets' sizes, or null if no split has a set.
KERNEL(1024)
pack_nodes(const bool* __restrict__ is_split, const u32* __restrict__ splits_through, u32 n_nodes,
           const u32* __restrict__ roots, u32 n_trees, const i32* __restrict__ features,
           const void* thresholds, Matrix threshold_layout, const bool* __restrict__ missing_left,
           const u32* __restrict__ set_starts, u32 feature_bits, void* nodes) {
  if (thread_in_grid() >= n_nodes) return;
  const u32 index = u32(thread_in_grid());
  Node<NodeKey> node = {index - splits_through[index], Node<NodeKey>::LEAF};
  if (is_split[index]) {
    const u32 split = splits_through[index] - 1;
    const u32 left_child = 2 * split + tree_of(index, roots, n_trees) + 1;
    node.payload = read_key<NodeKey>(thresholds, threshold_layout, split, 0);
    if (is_missing(node.payload)) node.payload = set_starts[split] + 1;
    const NodeKey way = NodeKey(left_child - index) << 1 | NodeKey(missing_left[split]);
    node.word = way << feature_bits | u32(features[split]);
  }
  static_cast<Node<NodeKey>*>(nodes)[index] = node;
}

// A thread owns a node. If that is a leaf, it rewrites it as a classifier's, and lists the votes
// that the node has no room for. `entries_through` is the running sum of `leaf_n_classes`.
KERNEL(1024)
pack_votes(void* nodes, u32 n_nodes, const u32* __restrict__ entries_through,
           const u16* __restrict__ classes, const u32* __restrict__ weights,
           const u32* __restrict__ class_starts, u32 n_outputs, ClassVote* __restrict__ lists) {
  if (thread_in_grid() >= n_nodes) return;
  Node<NodeKey>& node = static_cast<Node<NodeKey>*>(nodes)[thread_in_grid()];
  if (!node.is_leaf()) return;
  const u32 leaf = u32(node.payload);
  const u32 first = leaf ? entries_through[leaf - 1] : 0, end = entries_through[leaf];

  u32 entry = first, further = first + n_outputs;
  for (u32 output = 0; output < n_outputs; ++output) {
    const u32 begin = entry, class_end = class_starts[output + 1];
    u32 top = begin, total = 0;
    for (; entry < end && classes[entry] < class_end; ++entry) {
      total += weights[entry];
      if (weights[entry] > weights[top]) top = entry;
    }
    if (n_outputs == 1 && (class_end == 2 || end - first == 1)) {
      node = {vote_of(weights[top], total), Node<NodeKey>::LEAF | classes[top]};
      return;
    }
    if (output == 0) node = {first, Node<NodeKey>::LEAF | LISTED | classes[top]};
    for (u32 i = begin; i < entry; ++i) {
      const u32 place = i == top ? first + output : further++;
      lists[place] = {vote_of(weights[i], total), classes[i], u16(end - first - 1)};
    }
  }
}
