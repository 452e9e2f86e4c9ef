// What compiled kernels and the runtime know of each other.
#pragma once

namespace emulator {

using Word = unsigned long long;

// What a thread waits at. The block's barriers come last.
enum Operation : unsigned {
  SYNC_WARP,
  SHUFFLE,
  BALLOT,
  MATCH,
  REDUCE_ADD,
  REDUCE_MIN,
  REDUCE_MAX,
  REDUCE_OR,
  REDUCE_AND,
  SYNC_BLOCK,
};

}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
// Suspends the thread until the lanes in `mask`, or its whole block, are at the same line.
emulator::Word emulator_wait(emulator::Operation operation, unsigned mask, emulator::Word value,
                             unsigned source_lane, unsigned line);
// Checks an atomic's access, which the compiler's instrumentation does not see.
void emulator_check_atomic(void* address, unsigned n_bytes);
// These never change under a thread, so the compiler may keep their results.
__attribute__((const)) unsigned emulator_thread_index();
__attribute__((const)) unsigned emulator_block_index();
__attribute__((const)) unsigned emulator_block_size();
__attribute__((const)) unsigned emulator_grid_size();
__attribute__((const)) void* emulator_dynamic_shared();
}
#pragma GCC visibility pop
