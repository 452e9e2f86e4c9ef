// Reductions and scans over a whole warp. All 32 lanes must call them together.
#pragma once
#include "primitives/common.cuh"

// Every lane gets the result.
template <typename T, typename Combine>
DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (u32 distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

template <typename T>
DEVICE T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
DEVICE T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return a < b ? a : b; });
}

template <typename T>
DEVICE T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return a > b ? a : b; });
}

#if __CUDA_ARCH__ >= 800  // One instruction in place of five shuffles.
DEVICE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
DEVICE u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// The sum over this lane and the lower ones.
template <typename T>
DEVICE T warp_running_sum(T value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
    const T lower = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

// How many of the lanes in `mask` are lower than this one.
DEVICE u32 rank_among(u32 mask) { return __popc(mask & ((1u << lane_index()) - 1)); }

// The lowest lane in a mask that is not empty.
DEVICE u32 first_lane(u32 mask) { return __ffs(mask) - 1; }
