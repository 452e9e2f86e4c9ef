// Tallies many prunings of the same trees in one walk. The twin of
// backends/numpy/out_of_bag/pruned_tally.py. A thread owns a row, and `in_bag` has a bit for each
// tree that drew it.
//
// variant Code: u8 u16
// variant NodeKey: u32 u64
#include "out_of_bag/held_out.cuh"

// Calls visit(node, is_leaf) for each node on the row's way down each of `trees`, a bit a tree.
template <typename Visit>
DEVICE void visit_paths(const HeldOut& fit, u32 row, u64 trees, Visit visit) {
  const PackedForest<NodeKey> forest = forest_of(fit);
  for (; trees != 0; trees &= trees - 1) {
    const u32 tree = __ffsll(trees) - 1;
    Walker<NodeKey> at = forest.start_at(at_address<u32>(fit.roots)[tree]);
    while (!at.node.is_leaf()) {
      visit(at.index, false);
      const u32 feature = forest.feature_of(at.node.word);
      const NodeKey key =
          key_of_code(fit, tree, feature, load_code(fit, row, feature), at.node.payload);
      at = forest.start_at(forest.child_of(at, key));
    }
    visit(at.index, true);
  }
}

// Counts the distinct rows of each tree's bag in each leaf. `leaf_rows` is by node, and zeroed.
KERNEL(256)
count_leaf_rows(HeldOut fit, const u64* __restrict__ in_bag, u32* leaf_rows) {
  if (thread_in_grid() >= fit.n_rows) return;
  const u32 row = u32(thread_in_grid());
  if (!is_scored(fit, row)) return;  // A drawn group may have rows of weight 0.
  visit_paths(fit, row, in_bag[row], [&](u32 node, bool is_leaf) {
    if (is_leaf) atomicAdd(&leaf_rows[node], 1u);
  });
}

// Adds the `values`, (nodes, n_values), of the node where each pruning stops to the row's `totals`,
// (prunings, rows, n_values). `stops` has a bit for each pruning that has the node as a leaf.
KERNEL(256)
add_prunings(HeldOut fit, const u64* __restrict__ in_bag, const u32* __restrict__ stops,
             const u32* __restrict__ values, u32 n_values, u64* __restrict__ totals) {
  if (thread_in_grid() >= fit.n_rows) return;
  const u32 row = u32(thread_in_grid());
  const u64 left_out = ~in_bag[row] & (~u64(0) >> (64 - fit.n_trees));
  visit_paths(fit, row, left_out, [&](u32 node, bool) {
    const u32 prunings = stops[node];
    if (prunings == 0) return;
    for (u32 i = 0; i < n_values; ++i) {
      const u32 value = values[u64(node) * n_values + i];
      if (value == 0) continue;
      for (u32 rest = prunings; rest != 0; rest &= rest - 1) {
        totals[(u64(__ffs(rest) - 1) * fit.n_rows + row) * n_values + i] += value;
      }
    }
  });
}
