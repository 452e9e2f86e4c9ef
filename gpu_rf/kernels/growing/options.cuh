// What categories, monotonic constraints and random thresholds do to one feature in one node.
#pragma once
#include "growing/batch.cuh"
#include "growing/candidates.cuh"

// The tree's rank of each code of a categorical feature, or null for any other.
DEVICE const u16* ranks_of(u32 feature, u32 tree, const Rules& rules) {
  if (!rules.ranks) return nullptr;
  const i32 start = at_address<i32>(rules.rank_starts)[feature];
  return start < 0 ? nullptr : at_address<u16>(rules.ranks) + u64(tree) * rules.n_ranks + start;
}

DEVICE u32 ranked(u32 code, const u16* __restrict__ ranks, u32 missing_code) {
  return ranks && code != missing_code ? ranks[code] : code;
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
