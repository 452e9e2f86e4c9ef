// Types and constants for every kernel. NVRTC has no <cstdint>.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

// The blocks that must fit a multiprocessor, which caps a thread's registers. Left unsaid, the
// compiler would spill to gain occupancy.
#ifndef RESIDENT_BLOCKS
#define RESIDENT_BLOCKS 1
#endif
#define KERNEL(max_threads) \
  extern "C" __global__ void __launch_bounds__(max_threads, RESIDENT_BLOCKS)
#define DEVICE __device__ __forceinline__

// The block's dynamic shared memory, as an array of `type`. The emulator has its own definition.
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(type, name)                      \
  extern __shared__ __align__(16) u8 dynamic_shared_[]; \
  type* const name = reinterpret_cast<type*>(dynamic_shared_)
#endif

constexpr u32 WARP_SIZE = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lane_index() { return threadIdx.x % WARP_SIZE; }
DEVICE u32 warp_in_block() { return threadIdx.x / WARP_SIZE; }
DEVICE u32 warp_in_grid() { return blockIdx.x * (blockDim.x / WARP_SIZE) + warp_in_block(); }
DEVICE u64 thread_in_grid() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE u32 divide_up(u32 total, u32 part) { return (total + part - 1) / part; }

// The array at an address that the host put in a struct argument.
template <typename T>
DEVICE const T* at_address(u64 address) {
  return reinterpret_cast<const T*>(address);
}
