// Walks trees on the codes of the rows that they left out. The twin of
// backends/numpy/out_of_bag/held_out.py. The file that includes this defines `Code` and `NodeKey`.
#pragma once
#include "predicting/leaves.cuh"
#include "predicting/level_ranks.cuh"
#include "primitives/streams.cuh"

constexpr u32 STEP_BITS = 30;

// Passed by value: up to 64 trees, packed with codes for thresholds, and the data that grew them.
// The fields up to `scales` are addresses, 0 for what a fit does not have. See core/held_out.py.
struct HeldOut {
  u64 codes;
  u64 missing_codes;  // u32, per feature
  u64 nodes;
  u64 roots;
  u64 leaf_means;
  u64 vote_lists;
  u64 class_starts;
  u64 is_scored;
  u64 row_values;
  u64 lows;
  u64 scales;
  u64 seed;
  u64 first_tree;
  LevelRanks levels;
  u32 n_trees;
  u32 n_rows;
  u32 n_outputs;
  u32 n_classes;
  u32 row_stride;
  u32 feature_bits;
  u32 n_copies;  // of the sums, over which threads spread their atomics
};

DEVICE PackedForest<NodeKey> forest_of(const HeldOut& fit) {
  return {at_address<Node<NodeKey>>(fit.nodes), fit.feature_bits};
}

DEVICE u32 load_code(const HeldOut& fit, u32 row, u32 feature) {
  return at_address<Code>(fit.codes)[u64(row) * fit.row_stride + feature];
}

DEVICE NodeKey key_of_code(const HeldOut& fit, u32 tree, u32 feature, u32 code, NodeKey payload) {
  if (fit.levels.table_size && fit.levels.n_levels(feature)) {
    return level_key(fit.levels, tree, feature, code, payload);
  }
  const bool is_missing = fit.missing_codes && code == at_address<u32>(fit.missing_codes)[feature];
  return is_missing ? Keys<NodeKey>::MISSING : key_of_count<NodeKey>(code);
}

DEVICE bool is_scored(const HeldOut& fit, u32 row) {
  return !fit.is_scored || at_address<bool>(fit.is_scored)[row];
}

DEVICE i32 row_value(const HeldOut& fit, u32 row, u32 output) {
  return at_address<i32>(fit.row_values)[u64(row) * fit.n_outputs + output];
}

DEVICE double leaf_mean(const HeldOut& fit, Node<NodeKey> leaf, u32 output) {
  return at_address<double>(fit.leaf_means)[u64(leaf.payload) * fit.n_outputs + output];
}

// The step nearest to a value, in its output's range.
DEVICE i32 steps(const HeldOut& fit, u32 output, double value) {
  const double above = value - at_address<double>(fit.lows)[output];
  return i32(rint(
      fmin(fmax(above * at_address<double>(fit.scales)[output], 0.0), double(1 << STEP_BITS))));
}

DEVICE void add_to(i64* sum, i64 amount) {
  if (amount) atomicAdd(reinterpret_cast<u64*>(sum), u64(amount));
}

DEVICE void add_limbs(i64* sums, i64 product) {
  add_to(sums, product >> STEP_BITS);
  add_to(sums + 1, product & ((1 << STEP_BITS) - 1));
}
