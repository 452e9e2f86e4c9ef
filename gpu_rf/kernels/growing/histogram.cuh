// One feature's histogram in one node, and the warp-wide scan that scores all its candidates.
//
// A histogram is a few planes: arrays with a 32-bit counter for each bucket and for missing rows.
// A class takes one plane. A regression takes three: weights, and each half of the target sums.
#pragma once
#include "growing/channels.cuh"

constexpr u32 N_BUCKETS = 1 << BUCKET_BITS;
constexpr u32 MISSING_BUCKET = N_BUCKETS;
constexpr u32 PLANE_SIZE = N_BUCKETS + 4;  // Keeps every plane aligned for 16-byte loads.
constexpr u32 REGRESSION_PLANES = 3;
constexpr u32 PLANES_PER_CLASS = REGRESSION ? REGRESSION_PLANES : 1;
constexpr u32 LANE_BUCKETS = N_BUCKETS / WARP_SIZE;

// Adds 64 bits in at most two atomics. In shared memory, one of 64 bits is a compare-and-swap loop.
DEVICE void add_wide(u32* low, u32* high, u64 amount) {
  const u32 before = atomicAdd(low, u32(amount));
  const u32 carry = u32((amount + before) >> 32);
  if (carry != 0) atomicAdd(high, carry);
}

// Adds to one bucket of one class, whose planes are `plane_size` apart.
DEVICE void add_to_bucket(u32* counter, u32 plane_size, u32 weight, u64 target_sum) {
  atomicAdd(counter, weight);
  if (REGRESSION) add_wide(counter + plane_size, counter + 2 * plane_size, target_sum);
}

// A plane spread over a warp: each lane holds eight neighbouring buckets, and all hold `missing`.
template <typename T>
struct Buckets {
  T count[LANE_BUCKETS];
  T missing;

  // Turns each count into the sum of all that goes left with it. Returns the plane's total.
  DEVICE T accumulate(bool missing_left) {
#pragma unroll
    for (u32 i = 1; i < LANE_BUCKETS; ++i) count[i] += count[i - 1];
    const T through_lane = warp_running_sum(count[LANE_BUCKETS - 1]);
    const T before_lane = through_lane - count[LANE_BUCKETS - 1] + (missing_left ? missing : 0);
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) count[i] += before_lane;
    return __shfl_sync(ALL_LANES, through_lane, WARP_SIZE - 1) + missing;
  }
};

DEVICE Buckets<u32> load_plane(const u32* plane) {
  const uint4* quads = reinterpret_cast<const uint4*>(plane) + 2 * lane_index();
  const uint4 a = quads[0];
  const uint4 b = quads[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}, plane[MISSING_BUCKET]};
}

DEVICE void clear_planes(u32* planes, u32 n_planes) {
  uint4* quads = reinterpret_cast<uint4*>(planes);
  for (u32 i = lane_index(); i < n_planes * (PLANE_SIZE / 4); i += WARP_SIZE) {
    quads[i] = uint4{0, 0, 0, 0};
  }
}

// The candidates of one feature that send missing rows one way. Each lane scores eight.
class BucketScan {
 public:
  DEVICE BucketScan(bool missing_left, const u32* __restrict__ log_table)
      : missing_left_(missing_left), log_table_(log_table) {}

  // Rules out the candidates that leave a side too few rows. `plane` counts distinct rows.
  DEVICE void require_rows(const u32* plane, u32 min_rows) {
    Buckets<u32> rows = load_plane(plane);
    const u32 total = rows.accumulate(missing_left_);
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) {
      if (min(rows.count[i], total - rows.count[i]) < min_rows) forbidden_ |= 1u << i;
    }
  }

  // Takes the planes of the next class, or of a regression.
  DEVICE void add_class(const u32* planes) {
    Buckets<u32> weights = load_plane(planes);
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) occupied_ |= u32(weights.count[i] != 0) << i;
    const u32 total = weights.accumulate(missing_left_);
    node_.add_class(total, total, log_table_);
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) sums_[i].add_class(weights.count[i], total, log_table_);
    if (REGRESSION) add_target_sums(planes + PLANE_SIZE, planes + 2 * PLANE_SIZE);
  }

  // Scores the classes added since the last output.
  DEVICE void finish_output(u32 min_leaf_weight, i32 trend) {
    const Scorer scorer(node_, min_leaf_weight, log_table_);
    forbidden_ |= ~occupied_;
    node_ = {};
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) {
      const float score = forbidden_ >> i & 1 ? FORBIDDEN : scorer.score(sums_[i], trend);
      if (score < 0) forbidden_ |= 1u << i;
      score_[i] = GENERAL ? score_[i] + score : score;
      sums_[i] = {};
    }
  }

  // This lane's best candidate, packed, or zero.
  DEVICE u64 best(u32 slot, Bucketing bucketing) const {
    // A score's dropped bits carry the bucket, so that one maximum also breaks ties.
    constexpr u32 DROPPED = (1u << SCORE_DROPPED_BITS) - 1;
    u32 best = 0;
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) {
      if (!(forbidden_ >> i & 1)) best = max(best, (__float_as_uint(score_[i]) | DROPPED) - i);
    }
    if (best == 0) return 0;
    const u32 bucket = lane_index() * LANE_BUCKETS + (~best & DROPPED);
    return pack({__uint_as_float(best), slot, bucketing.last_code(bucket), missing_left_});
  }

 private:
  DEVICE void add_target_sums(const u32* low_plane, const u32* high_plane) {
    const Buckets<u32> low = load_plane(low_plane);
    const Buckets<u32> high = load_plane(high_plane);
    Buckets<u64> wide;
    wide.missing = u64(high.missing) << 32 | low.missing;
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) wide.count[i] = u64(high.count[i]) << 32 | low.count[i];
    node_.left_sum = wide.accumulate(missing_left_);
#pragma unroll
    for (u32 i = 0; i < LANE_BUCKETS; ++i) sums_[i].left_sum = wide.count[i];
  }

  bool missing_left_;
  const u32* log_table_;
  SplitSums node_;
  SplitSums sums_[LANE_BUCKETS];
  float score_[LANE_BUCKETS] = {};
  u32 occupied_ = 0;
  u32 forbidden_ = 0;
};
