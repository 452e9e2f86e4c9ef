// Kernels with a data race planted in each, which `is_racy` switches on.
#include "primitives/common.cuh"

KERNEL(64) count(u32* total, bool is_racy) {
  if (is_racy) *total += 1;
  if (!is_racy) atomicAdd(total, 1);
}

KERNEL(64) raise_flag(u32* flag, bool is_racy) {
  if (is_racy) *flag = 1;
  if (!is_racy) atomicOr(flag, 1);
}

KERNEL(64) keep_greatest(u32* greatest, bool is_racy) {
  if (is_racy && *greatest > thread_in_grid()) return;
  atomicMax(greatest, u32(thread_in_grid()));
}

KERNEL(64) write_own_byte(u32* words, bool is_racy) {
  reinterpret_cast<u8*>(words)[thread_in_grid()] = 1;
  if (is_racy && thread_in_grid() == 0) reinterpret_cast<u16*>(words)[0] = 1;
}

KERNEL(64) pass_in_block(u32* x, bool is_racy) {
  __shared__ u32 message;
  if (threadIdx.x == 0) message = 1;
  if (is_racy) __syncwarp();
  if (!is_racy) __syncthreads();
  if (threadIdx.x == 63) x[blockIdx.x] = message;
}

// Each of these intrinsics waits for the whole warp, but only __syncwarp orders memory.
KERNEL(32) pass_in_warp(u32* x, u32 how) {
  DYNAMIC_SHARED(u32, messages);
  if (threadIdx.x == 0) messages[1] = 1;
  if (how == 0) __syncwarp();
  if (how == 1) __shfl_sync(ALL_LANES, 0, 0);
  if (how == 2) __ballot_sync(ALL_LANES, true);
  if (how == 3) __match_any_sync(ALL_LANES, 0);
  if (how == 4) __reduce_add_sync(ALL_LANES, 0);
  if (how == 5) __syncwarp(threadIdx.x < 16 ? 0xffff : 0xffff0000);
  if (threadIdx.x == 31) *x = messages[1];
}

KERNEL(64) copy(u32* target, const u32* source) { target[threadIdx.x] = source[threadIdx.x]; }

struct Triple {
  u32 first, second, third;
};

KERNEL(2) overwrite_struct(u32* words, u32 index) {
  Triple* triples = reinterpret_cast<Triple*>(words);
  if (threadIdx.x == 0) triples[85] = triples[0];
  if (threadIdx.x == 1) words[index] = 1;
}

enum Action : u32 { READ, WRITE, ATOMIC, SYNC_WARP, SYNC_BLOCK };

// A row of a script. Only the named thread makes an access, but every thread passes a barrier.
struct Step {
  u32 action, thread, offset, n_bytes;
};

template <typename T>
DEVICE void access(u8* address, u32 action) {
  volatile T* value = reinterpret_cast<T*>(address);
  if (action == READ) *value;
  if (action == WRITE) *value = 1;
}

// Plays a script on `global`, or on shared memory if that is null.
KERNEL(64) play(const u32* script, u32 n_steps, u8* global) {
  DYNAMIC_SHARED(u8, shared);
  for (u32 i = 0; i < n_steps; ++i) {
    const Step step = reinterpret_cast<const Step*>(script)[i];
    if (step.action == SYNC_WARP) __syncwarp();
    if (step.action == SYNC_BLOCK) __syncthreads();
    __ballot_sync(ALL_LANES, true);  // Lets the lanes take turns between any two accesses.
    if (step.thread != thread_in_grid()) continue;
    u8* address = (global ? global : shared) + step.offset;
    if (step.action == ATOMIC) atomicAdd(reinterpret_cast<u32*>(address), 1);
    if (step.n_bytes == 1) access<u8>(address, step.action);
    if (step.n_bytes == 4) access<u32>(address, step.action);
    if (step.n_bytes == 8) access<u64>(address, step.action);
  }
}
