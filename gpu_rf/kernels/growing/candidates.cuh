// A candidate split as one word, so that the best is the greatest and an atomicMax finds it:
//
//   | score: 27 | ~slot: 20 | ~cut: 16 | missing goes right: 1 |
//
// Codes up to `cut` go left. No candidate packs to zero, since no cut is 65,535.
#pragma once
#include "growing/criterion.cuh"
#include "primitives/warp.cuh"

constexpr u32 BUCKET_BITS = 8;
constexpr u32 SCORE_DROPPED_BITS = 4;
constexpr u32 LOG_FRACTION_BITS = 26;
constexpr u32 SLOT_MASK = (1u << 20) - 1;
constexpr u32 CODE_MASK = 0xffff;

struct Candidate {
  float score;
  u32 slot;
  u32 cut;
  bool missing_left;
};

DEVICE u64 pack(Candidate candidate) {
  return u64(__float_as_uint(candidate.score) >> SCORE_DROPPED_BITS) << 37 |
         u64(SLOT_MASK - candidate.slot) << 17 | (CODE_MASK - candidate.cut) << 1 |
         u32(!candidate.missing_left);
}

DEVICE Candidate unpack(u64 word) {
  return {__uint_as_float(u32(word >> 37) << SCORE_DROPPED_BITS), ~u32(word >> 17) & SLOT_MASK,
          ~u32(word >> 1) & CODE_MASK, !(word & 1)};
}

// Enters the warp's best packed candidate for its node.
DEVICE void offer(u64* node_best, u64 lane_best) {
  const u64 best = warp_max(lane_best);
  if (lane_index() == 0 && best != 0) atomicMax(node_best, best);
}

// Up to 256 buckets over a range of codes.
struct Bucketing {
  u32 low;
  u32 high;
  u32 shift;

  DEVICE u32 bucket(u32 code) const { return (code - low) >> shift; }
  DEVICE u32 last_code(u32 bucket) const { return min(low + ((bucket + 1) << shift) - 1, high); }
};

DEVICE Bucketing bucket_range(u32 low, u32 high) {
  return {low, high, u32(32 - __clz(i32((high - low) >> BUCKET_BITS)))};
}

// The range of the codes seen so far. `low` is above `high` until one that is not missing comes.
struct CodeRange {
  u32 low = CODE_MASK;
  u32 high = 0;
  bool has_missing = false;

  DEVICE void add(u32 code, u32 missing_code) {
    if (code == missing_code) {
      has_missing = true;
    } else {
      low = min(low, code);
      high = max(high, code);
    }
  }

  DEVICE bool varies() const { return low < high || (low == high && has_missing); }
};
