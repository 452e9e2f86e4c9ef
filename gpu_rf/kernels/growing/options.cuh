// What categories, monotonic constraints and random thresholds do to one feature in one node.
#pragma once
#include "growing/batch.cuh"
#include "growing/candidates.cuh"

struct Category {
  i32 number;      // among the categorical features, or -1 for any other
  u32 first_rank;  // in a tree's table
  u32 has_sets;    // whether each node orders its levels
};

DEVICE const Category& category_of(u32 feature, const Rules& rules) {
  return at_address<Category>(rules.categories)[feature];
}

DEVICE bool is_categorical(u32 feature, const Rules& rules) {
  return rules.categories && category_of(feature, rules).number >= 0;
}

DEVICE bool has_sets(u32 feature, const Rules& rules) {
  return rules.categories && category_of(feature, rules).has_sets;
}

// The entries have a column of ranks for each slot or each categorical feature, whichever is fewer.
DEVICE u32 n_rank_columns(const Rules& rules) {
  return min(rules.max_features, rules.n_categorical);
}

DEVICE u32 rank_column(u32 slot, u32 feature, const Rules& rules) {
  return rules.max_features < rules.n_categorical ? slot : category_of(feature, rules).number;
}

// Calls visit(position, entry, code) with what a node sees of the feature at one of its slots: its
// codes or, if it is categorical, their ranks. Only a kernel that MAY_RANK pays for the second.
template <bool MAY_RANK, typename C, typename Visit>
DEVICE void gather_codes(const Entry* __restrict__ entries, Span rows, u32 step,
                         const C* __restrict__ codes, u32 slot, u32 feature, const Rules& rules,
                         Visit visit) {
  const bool is_ranked = MAY_RANK && is_categorical(feature, rules);
  const C* column = codes + feature;
  if (is_ranked) {
    column =
        at_address<C>(rules.entry_ranks) + u64(rank_column(slot, feature, rules)) * rules.n_entries;
  }
  gather_at(entries, rows, step, visit, [&](u32 position, u32 row) {
    return column[is_ranked ? position : u64(row) * rules.row_stride];
  });
}

// 1 if predictions must rise with the feature, -1 if they must fall, else 0.
DEVICE i32 trend_of(u32 feature, const Rules& rules) {
  return rules.trends ? at_address<i8>(rules.trends)[feature] : 0;
}

// Two buckets: the codes up to `cut`, and the rest. `low` wraps around, so that this is an ordinary
// Bucketing and the searches need not know.
DEVICE Bucketing cut_at(u32 cut, u32 high) { return {cut + 1 - (1u << 16), high, 16}; }

// The buckets of a measured range: the usual ones, or two on either side of a random threshold.
DEVICE Bucketing bucket_or_cut(u32 low, u32 high, u32 feature, u64 key, const Rules& rules) {
  if (!rules.code_values || low == high) return bucket_range(low, high);
  const double* values =
      at_address<double>(rules.code_values) + at_address<u64>(rules.code_value_starts)[feature];
  const double share = unit_interval(stream(key, CUT_STREAM + feature));
  const double threshold = values[low] * (1 - share) + values[high] * share;
  u32 cut = low;
  for (u32 span = high - low; span > 1; span -= span / 2) {
    if (values[cut + span / 2] < threshold) cut += span / 2;
  }
  return cut_at(cut, high);
}
