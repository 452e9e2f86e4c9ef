// The sums from which core/categories.py ranks each tree's levels.

// variant Code: u8 u16
#include "growing/batch.cuh"

constexpr u32 MAX_WARPS = 4;
// The levels that a warp sums in shared memory. Higher ones are too spread out to collide often.
constexpr u32 NEAR_LEVELS = 256;
constexpr u32 N_SUMS = 3;

// A warp owns one categorical feature of one chunk of one bag. It adds to `sums`, which is
// (trees, table, 3) and zeroed, each level's rows, their scores and their squared scores.
// `row_values` is (outputs, rows), and `class_scores` is (trees, n_class_scores) or null.
KERNEL(128)
sum_levels(Rules rules, const Code* __restrict__ codes, const u32* __restrict__ n_codes,
           const u64* __restrict__ entries, const u32* __restrict__ chunk_starts, u32 n_chunks,
           const u32* __restrict__ features, u32 n_categorical, const u32* __restrict__ outputs,
           const u16* __restrict__ row_values, const u8* __restrict__ class_scores,
           u32 n_class_scores, u64* __restrict__ sums) {
  __shared__ u32 all_near_sums[MAX_WARPS][NEAR_LEVELS * N_SUMS];
  const u64 warp = thread_in_grid() / WARP_SIZE;
  const u32 chunk = u32(warp / n_categorical);
  if (chunk >= n_chunks) return;
  const u32 feature = features[warp % n_categorical];
  const u32 tree = chunk / divide_up(rules.n_rows, rules.chunk_rows);
  const u32 n_levels = n_codes[feature];
  const u32 n_near_sums = min(n_levels, NEAR_LEVELS) * N_SUMS;
  const u16* values = row_values + u64(outputs[tree]) * rules.n_rows;
  u64* totals =
      sums + (u64(tree) * rules.n_ranks + at_address<i32>(rules.rank_starts)[feature]) * N_SUMS;
  u32* near_sums = all_near_sums[warp_in_block()];

  for (u32 i = lane_index(); i < n_near_sums; i += WARP_SIZE) near_sums[i] = 0;
  __syncwarp();
  gather(entries, from_lane({chunk_starts[chunk], chunk_starts[chunk + 1]}), WARP_SIZE,
         codes + feature, rules.row_stride, [&](u32, Entry entry, u32 code) {
           if (code == n_levels) return;
           const u32 value = values[row_of(entry)];
           const u32 score =
               class_scores ? class_scores[u64(tree) * n_class_scores + value] : value;
           u32 power = 1;
#pragma unroll
           for (u32 i = 0; i < N_SUMS; ++i, power *= score) {
             if (code < NEAR_LEVELS) {
               atomicAdd(&near_sums[code * N_SUMS + i], power);
             } else {
               atomicAdd(&totals[code * N_SUMS + i], u64(power));
             }
           }
         });
  __syncwarp();
  for (u32 i = lane_index(); i < n_near_sums; i += WARP_SIZE) {
    if (near_sums[i] != 0) atomicAdd(&totals[i], u64(near_sums[i]));
  }
}
