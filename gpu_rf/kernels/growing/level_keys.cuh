// A key for each level of a categorical feature, in one node's order. The twin of `level_keys` in
// core/categories.py, which explains the formulas.
#pragma once
#include "primitives/warp.cuh"

constexpr u32 RANK_BITS = 8;
constexpr u32 MAX_SET_LEVELS = 1 << RANK_BITS;
constexpr u32 NODE_EVIDENCE = 1;
constexpr u32 FEW_LEVELS_SHARE = 4;
constexpr u32 TERM_FRACTION_BITS = 14;
constexpr u32 KEY_FRACTION_BITS = 12;
constexpr i32 MOST_KEY_STEPS = (1 << 22) - 1;
// Of each level: its distinct rows, their scores and their squared scores.
constexpr u32 N_SUMS = 3;

// Keys are below 2^31. Each ends in its level's rank in the tree, so no two are equal.
class LevelKeys {
 public:
  // The whole warp calls this. `sums` is (n_ranks, N_SUMS), by rank in the tree.
  template <typename Sum>
  DEVICE LevelKeys(const Sum* sums, u32 n_ranks) : n_ranks_(n_ranks) {
    Sum totals[N_SUMS] = {};
    u32 n_occupied = 0;
    for (u32 rank = lane_index(); rank < n_ranks; rank += WARP_SIZE) {
#pragma unroll
      for (u32 i = 0; i < N_SUMS; ++i) totals[i] += sums[rank * N_SUMS + i];
      n_occupied += sums[rank * N_SUMS] != 0;
    }
    const double n_rows = fmax(double(warp_sum(totals[0])), 1.0);
    const double total = double(warp_sum(totals[1]));
    const double squares = double(warp_sum(totals[2]));
    const double n_levels = max(warp_sum(n_occupied), 1u);
    mean_ = total / n_rows;
    const double variance = fmax((squares - total * mean_) / n_rows, 0x1p-40);

    u64 terms = 0;
    for (u32 rank = lane_index(); rank < n_ranks; rank += WARP_SIZE) {
      const double rows = double(sums[rank * N_SUMS]);
      const double excess = double(sums[rank * N_SUMS + 1]) - rows * mean_;
      terms += u64(__double2ll_rn(excess * excess / fmax(rows, 1.0) * (1 << TERM_FRACTION_BITS)));
    }
    const double between = double(warp_sum(terms)) * (1.0 / (1 << TERM_FRACTION_BITS));
    const double by_chance = n_levels - 1;
    const double spare_rows = n_rows - n_levels;
    const double error = sqrt(2 * by_chance * spare_rows / n_rows);
    const double surplus =
        between / variance * (n_rows - 1) / n_rows - by_chance - NODE_EVIDENCE * error;
    share_ = fmax(surplus / fmax(spare_rows, 1.0), FEW_LEVELS_SHARE / (n_levels * n_levels));
    share_ = fmin(share_, 1 - 0x1p-10);
    scale_ = sqrt(share_ / variance);
  }

  template <typename Sum>
  DEVICE u32 key(const Sum* sums, u32 rank) const {
    const double rows = double(sums[rank * N_SUMS]);
    const double scores = double(sums[rank * N_SUMS + 1]);
    const double prior = (i32(2 * rank + 1) - i32(n_ranks_)) * (1.75 / n_ranks_);
    const double level_variance = rows * share_ + (1 - share_);
    const double effect =
        (scale_ * (scores - rows * mean_) + sqrt((1 - share_) * level_variance) * prior) /
        level_variance;
    const double most = MOST_KEY_STEPS;
    const double steps = fmin(fmax(rint(effect * (1 << KEY_FRACTION_BITS)), -most), most);
    return u32(i32(steps) + MOST_KEY_STEPS) << RANK_BITS | rank;
  }

 private:
  u32 n_ranks_;
  double mean_;
  double share_;
  double scale_;
};
