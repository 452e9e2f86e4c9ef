// Finds data races: two threads touch one byte with no barrier between them, and the accesses are
// neither both reads nor both atomic. Atomics are relaxed, as CUDA's are, so they order nothing.
//
// The detector relies on the runtime's schedule. Blocks run one after another, and between two
// block barriers so do warps. Only the lanes of one warp take turns.
#pragma once
#include <stddef.h>
#include <stdint.h>

namespace emulator::races {

enum Kind { READ, WRITE, ATOMIC };

// UNWATCHED is a thread's own stack, or memory that the launch cannot write.
enum Space { UNWATCHED, SHARED, GLOBAL };

// The earlier of two accesses that race, and the first byte that both touch.
struct Race {
  uintptr_t address;
  Kind kind;
  unsigned block, thread;
  const void* site;
};

// The runtime reports each step of its schedule. A phase runs from one block barrier to the next.
void begin_block(unsigned block);
void begin_phase();
void begin_warp();
void pass_warp_barrier();
void end_launch();

// Records an access by the instruction at `site`. Returns the race that it makes, or null.
template <Kind kind>
const Race* record(uintptr_t address, size_t n_bytes, Space space, unsigned thread,
                   const void* site);

}  // namespace emulator::races
