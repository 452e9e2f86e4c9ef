// Counter-based random numbers. The twin of core/streams.py.
#pragma once
#include "primitives/common.cuh"

// What a tree's key is asked for, and a node's. A node's 0 and 1 are its children's keys.
constexpr u64 BAG_STREAM = 0;
constexpr u64 ROOT_STREAM = 1;
constexpr u64 THRESHOLD_STREAM = 2;
constexpr u64 ROTATION_STREAM = 2;
constexpr u64 MISSING_STREAM = 3;
constexpr u64 CUT_STREAM = 4;  // and on, one for each feature

// Output `index` of SplitMix64 seeded with `key`.
DEVICE u64 stream(u64 key, u64 index) {
  u64 bits = key + (index + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

DEVICE u32 below(u64 bits, u32 bound) { return u32(__umul64hi(bits, u64(bound))); }

DEVICE double unit_interval(u64 bits) { return u32(bits >> 32) * 0x1p-32; }

DEVICE u64 tree_key(u64 seed, u64 tree) { return stream(stream(seed, 0), tree); }

DEVICE u32 feistel_round(u32 moved, u32 other, u32 key, u32 size) {
  u32 bits = other * 0x9E3779B1u + key;
  bits = (bits ^ (bits >> 16)) * 0x7FEB352Du;
  bits = (bits ^ (bits >> 15)) * 0x846CA68Bu;
  const u32 sum = moved + ((bits >> 16) * size >> 16);
  return min(sum, sum - size);
}

// The item at `slot` of `key`'s permutation. The grid's shape comes from streams.feistel_shape.
DEVICE u32 permute(u64 key, u32 slot, u32 n_items, u32 height, u32 width, u32 round_pairs) {
  u32 row = slot / width;
  u32 column = slot - row * width;
  const u32 key_step = u32(key >> 32);
  do {
    u32 round_key = u32(key);
#pragma unroll 1
    for (u32 pair = 0; pair < round_pairs; ++pair, round_key += 2 * key_step) {
      row = feistel_round(row, column, round_key, height);
      column = feistel_round(column, row, round_key + key_step, width);
    }
  } while (row * width + column >= n_items);
  const u32 rotated = row * width + column + below(stream(key, ROTATION_STREAM), n_items);
  return min(rotated, rotated - n_items);
}
