// Runs one launch at a time, one block at a time, with each CUDA thread as a fiber.
//
// A warp runs alone until all its lanes have ended or reached a block barrier. That is the worst
// schedule for a missing barrier, and the order of blocks, warps and lanes is shuffled.
//
// Kernels are built with g++'s sanitizer instrumentation, and the hooks that it calls are here, so
// no sanitizer library is needed. A fault abandons the fibers and returns a message.
#include "runtime.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <xmmintrin.h>

#include "races.h"

using namespace emulator;

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

// Memory that a kernel may touch.
struct Region {
  uintptr_t begin, n_bytes, is_writable;
};

// Mirrored in launcher.py.
struct Launch {
  void (*entry)(const char* arguments);
  const char* arguments;
  const Region* regions;
  uint64_t n_regions;
  uint64_t n_shared_regions;  // The first ones, which are static shared arrays.
  uint64_t dynamic_shared_bytes, n_blocks, n_threads, seed;
  const void* fault_site;
  char fault[256];
};

namespace {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 64 * 1024 + 320;  // Odd, to spread over cache.
constexpr int POISON = 0xCB;
constexpr unsigned FLUSH_SUBNORMALS = 0x9fff;  // MXCSR. build.py turns it off around float64.

struct Thread {
  void* stack_pointer;
  Word value, result;
  Operation operation;
  unsigned mask, source_lane, line;
  const void* site;
};

Launch* launch;
Thread threads[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
// The spare half catches overruns.
alignas(16) char dynamic_shared[2 * 48 * 1024];
void* scheduler;
unsigned block_index, thread_index;
uint64_t random_state;

// The threads that are still to run before the scheduler does.
unsigned queue[32], queue_size;
// The running warp's lanes that have ended, and those that wait at a block barrier.
unsigned ended_lanes, barrier_lanes;

// Fibers

// Saves the callee-saved registers on this stack, and resumes the other.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
  .text
  .hidden switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

inline void run_next(void** save) {
  if (queue_size == 0) return switch_stack(save, scheduler);
  thread_index = queue[--queue_size];
  switch_stack(save, threads[thread_index].stack_pointer);
}

// A fiber outlives its thread, and runs that thread of the next block.
void fiber_main() {
  for (;;) {
    launch->entry(launch->arguments);
    ended_lanes |= 1u << thread_index % 32;
    run_next(&threads[thread_index].stack_pointer);
  }
}

void* new_fiber(char* stack, void (*main)()) {
  void** top = reinterpret_cast<void**>(stack + STACK_BYTES);
  top[-2] = reinterpret_cast<void*>(main);
  return top - 8;
}

// Faults

void* fault_exit[5];

[[noreturn]] __attribute__((noinline, format(printf, 3, 4))) void fail(const void* site,
                                                                       unsigned thread,
                                                                       const char* format, ...) {
  const int n =
      snprintf(launch->fault, sizeof launch->fault, "block %u, thread %u: ", block_index, thread);
  va_list values;
  va_start(values, format);
  vsnprintf(launch->fault + n, sizeof launch->fault - n, format, values);
  va_end(values);
  launch->fault_site = site;
  __builtin_longjmp(fault_exit, 1);
}

// Scheduling

uint64_t next_random() {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return random_state >> 32;
}

// A random order of 0 .. size - 1 that takes no memory.
class Shuffle {
 public:
  explicit Shuffle(uint64_t size) : size_(size), a_(next_random() | 1), b_(next_random()) {
    while (mask_ + 1 < size) mask_ = 2 * mask_ + 1;
  }

  unsigned next() {
    for (;;) {
      uint64_t x = (count_++ * a_ + b_) & mask_;
      x ^= x >> 2;
      x = (x * a_ + (b_ >> 8)) & mask_;
      if (x < size_) return x;
    }
  }

 private:
  uint64_t size_, a_, b_, mask_ = 0, count_ = 0;
};

#define FOR_LANES(lane, lanes)                                                     \
  for (unsigned rest_ = lanes, lane; rest_ && (lane = __builtin_ctz(rest_), true); \
       rest_ &= rest_ - 1)

Word reduce(Operation operation, Word a, Word b) {
  switch (operation) {
    case REDUCE_ADD:
      return a + b;
    case REDUCE_MIN:
      return int64_t(a) < int64_t(b) ? a : b;
    case REDUCE_MAX:
      return int64_t(a) > int64_t(b) ? a : b;
    case REDUCE_AND:
      return a & b;
    default:
      return a | b;
  }
}

// Gives each lane of a complete group its result.
void exchange(Thread* warp, unsigned group) {
  const Thread& first = warp[__builtin_ctz(group)];
  if (first.operation == SHUFFLE) {
    FOR_LANES(lane, group) {
      const unsigned source = warp[lane].source_lane;
      if (!(group >> source & 1)) {
        fail(first.site, warp + lane - threads,
             "wrong lane mask: a shuffle reads lane %u, which is outside %08x", source, group);
      }
      warp[lane].result = warp[source].value;
    }
  } else if (first.operation == MATCH) {
    for (unsigned left = group; left;) {
      unsigned equal = 0;
      FOR_LANES(lane, left)
      equal |= unsigned(warp[lane].value == warp[__builtin_ctz(left)].value) << lane;
      FOR_LANES(lane, equal) warp[lane].result = equal;
      left &= ~equal;
    }
  } else if (first.operation != SYNC_WARP) {
    Word result = 0;
    if (first.operation == BALLOT) {
      FOR_LANES(lane, group) result |= warp[lane].value << lane;
    } else {
      result = first.value;
      FOR_LANES(lane, group & (group - 1))
      result = reduce(first.operation, result, warp[lane].value);
    }
    FOR_LANES(lane, group) warp[lane].result = result;
  }
}

// Completes each warp intrinsic that all its lanes have reached, and returns those lanes.
unsigned release(Thread* warp, unsigned waiting) {
  unsigned released = 0;
  for (unsigned left = waiting; left;) {
    const Thread& first = warp[__builtin_ctz(left)];
    unsigned group = 0;
    FOR_LANES(lane, left & first.mask) {
      const Thread& other = warp[lane];
      group |= unsigned((other.mask == first.mask) & (other.line == first.line) &
                        (other.operation == first.operation))
               << lane;
    }
    left &= ~group;
    if (group != (first.operation == SYNC_WARP ? first.mask & ~ended_lanes : first.mask)) continue;
    // Of the warp intrinsics, CUDA lets only __syncwarp order memory. The detector keeps one clock
    // for a warp, so a barrier for part of it does not count.
    if (first.operation == SYNC_WARP && group == ~ended_lanes) races::pass_warp_barrier();
    exchange(warp, group);
    released |= group;
  }
  if (!released) {
    const Thread& first = warp[__builtin_ctz(waiting)];
    fail(first.site, &first - threads,
         "wrong lane mask: not all of lanes %08x reach this call (%08x have ended, %08x are at a "
         "block barrier)",
         first.mask, ended_lanes, barrier_lanes);
  }
  return released;
}

// Runs a warp to its next block barrier. Returns the lanes that wait there.
unsigned run_warp(unsigned first_thread) {
  const unsigned n_lanes = launch->n_threads - first_thread;
  ended_lanes = n_lanes < 32 ? ~0u << n_lanes : 0;
  barrier_lanes = 0;
  races::begin_warp();
  for (unsigned ready = ~ended_lanes;;) {
    const unsigned bits = next_random(), step = bits | 1, offset = bits >> 8, flip = bits >> 16;
    unsigned n_ready = 0;
    for (unsigned i = 0; i < 32; ++i) {
      const unsigned lane = ((i * step + offset) ^ flip) % 32;
      queue[n_ready % 32] = ready >> lane & 1 ? first_thread + lane : queue[n_ready % 32];
      n_ready += ready >> lane & 1;
    }
    queue_size = n_ready;
    run_next(&scheduler);
    const unsigned waiting = ~(ended_lanes | barrier_lanes);
    if (!waiting) return barrier_lanes;
    ready = release(threads + first_thread, waiting);
  }
}

void run_block() {
  for (unsigned i = 0; i < launch->n_shared_regions; ++i) {
    memset(reinterpret_cast<void*>(launch->regions[i].begin), POISON, launch->regions[i].n_bytes);
  }
  memset(dynamic_shared, POISON, launch->dynamic_shared_bytes);
  const unsigned n_threads = launch->n_threads, n_warps = (n_threads + 31) / 32;
  for (;;) {
    unsigned n_waiting = 0, waiter = 0;
    races::begin_phase();
    Shuffle warps(n_warps);
    for (unsigned i = 0; i < n_warps; ++i) {
      const unsigned first_thread = 32 * warps.next(), lanes = run_warp(first_thread);
      n_waiting += __builtin_popcount(lanes);
      if (lanes) waiter = first_thread + __builtin_ctz(lanes);
    }
    if (n_waiting == 0) return;
    const Thread& first = threads[waiter];
    if (n_waiting < n_threads) {
      fail(first.site, waiter, "divergent barrier: %u of %u threads ended without reaching it",
           n_threads - n_waiting, n_threads);
    }
    Word count = 0;
    for (unsigned i = 0; i < n_threads; ++i) {
      if (threads[i].line != first.line) {
        fail(first.site, waiter, "divergent barrier: thread %u is at the one on line %u", i,
             threads[i].line);
      }
      count += threads[i].value;
    }
    for (unsigned i = 0; i < n_threads; ++i) threads[i].result = count;
  }
}

__attribute__((noinline)) void run_grid() {
  for (unsigned i = 0; i < launch->n_threads; ++i)
    threads[i].stack_pointer = new_fiber(stacks[i], fiber_main);
  Shuffle blocks(launch->n_blocks);
  for (uint64_t i = 0; i < launch->n_blocks; ++i) {
    block_index = blocks.next();
    races::begin_block(block_index);
    run_block();
  }
}

// Memory checks

constexpr const char* KIND_NAMES[] = {"read", "write", "atomic"};

// The region that each instruction touched last, by a hash of its address: reads, then writes.
struct Span {
  uintptr_t begin, end;
  races::Space space;
} recent[2][512];

// A const argument can race too, if a writable one overlaps it.
races::Space space_of(const Region& region) {
  if (region.begin == uintptr_t(dynamic_shared)) return races::SHARED;
  for (unsigned i = 0; i < launch->n_regions; ++i) {
    const Region& other = launch->regions[i];
    if (other.is_writable && other.begin < region.begin + region.n_bytes &&
        region.begin < other.begin + other.n_bytes)
      return i < launch->n_shared_regions ? races::SHARED : races::GLOBAL;
  }
  return races::UNWATCHED;
}

__attribute__((noinline)) void find_region(Span& span, uintptr_t address, size_t n_bytes,
                                           bool is_write, const void* site) {
  const Region own[] = {
      {uintptr_t(stacks), sizeof stacks, true},
      {uintptr_t(dynamic_shared), launch->dynamic_shared_bytes, true},
  };
  const char* problem = "out-of-bounds";
  for (unsigned i = 0; i < 2 + launch->n_regions; ++i) {
    const Region& region = i < 2 ? own[i] : launch->regions[i - 2];
    if (address - region.begin >= region.n_bytes ||
        address + n_bytes > region.begin + region.n_bytes)
      continue;
    if (is_write && !region.is_writable) {
      problem = "forbidden (const)";
      continue;
    }
    span = {region.begin, region.begin + region.n_bytes, space_of(region)};
    return;
  }
  const char* access = is_write ? "write" : "read";
  if (const uintptr_t offset = address - uintptr_t(dynamic_shared);
      offset < sizeof dynamic_shared) {
    fail(site, thread_index, "out-of-bounds %s at byte %lu of %lu of dynamic shared memory", access,
         offset, launch->dynamic_shared_bytes);
  }
  fail(site, thread_index, "%s %s of %zu bytes at address %lu", problem, access, n_bytes, address);
}

// launcher.py turns the address and the site into names.
[[noreturn]] __attribute__((noinline)) void fail_race(const races::Race& race, races::Kind kind,
                                                      const void* site) {
  const uintptr_t offset = race.address - uintptr_t(dynamic_shared);
  const bool is_dynamic = offset < sizeof dynamic_shared;
  char place[64];
  snprintf(place, sizeof place, is_dynamic ? "byte %lu of dynamic shared memory" : "address %lu",
           is_dynamic ? offset : race.address);
  fail(site, thread_index,
       "data race between this %s and the %s by block %u, thread %u (site %lu) at %s",
       KIND_NAMES[kind], KIND_NAMES[race.kind], race.block, race.thread, uintptr_t(race.site),
       place);
}

template <races::Kind kind>
__attribute__((noinline)) void check_race(uintptr_t address, size_t n_bytes, races::Space space,
                                          const void* site) {
  if (const races::Race* race = races::record<kind>(address, n_bytes, space, thread_index, site))
    fail_race(*race, kind, site);
}

template <races::Kind kind>
inline void check(const void* pointer, size_t n_bytes, const void* site) {
  constexpr bool is_write = kind != races::READ;
  Span& span = recent[is_write][uintptr_t(site) / 8 % 512];
  const uintptr_t address = uintptr_t(pointer);
  if (address < span.begin || address >= span.end || address + n_bytes > span.end)
    find_region(span, address, n_bytes, is_write, site);
  if (span.space != races::UNWATCHED) check_race<kind>(address, n_bytes, span.space, site);
}

}  // namespace

#define ACCESS_HOOKS(n)                                                                 \
  EXPORT void __tsan_read##n(void* address) { check<races::READ>(address, n, CALLER); } \
  EXPORT void __tsan_write##n(void* address) { check<races::WRITE>(address, n, CALLER); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
EXPORT void __tsan_read_range(void* address, size_t n) { check<races::READ>(address, n, CALLER); }
EXPORT void __tsan_write_range(void* address, size_t n) { check<races::WRITE>(address, n, CALLER); }
EXPORT void __tsan_init() {}

#define FAULT_HOOK(name, message) \
  EXPORT void __ubsan_handle_##name() { fail(CALLER, thread_index, message); }
FAULT_HOOK(type_mismatch_v1_abort, "misaligned access")
FAULT_HOOK(out_of_bounds_abort, "out-of-bounds index into a local or shared array")
FAULT_HOOK(shift_out_of_bounds_abort, "shift by the width of the type or more")
FAULT_HOOK(divrem_overflow_abort, "integer division by zero")
FAULT_HOOK(float_cast_overflow_abort, "a cast of a float that the integer type cannot hold")
FAULT_HOOK(builtin_unreachable, "a false assumption")
FAULT_HOOK(missing_return, "a function ended without a result")

unsigned emulator_thread_index() { return thread_index; }
unsigned emulator_block_index() { return block_index; }
unsigned emulator_block_size() { return launch->n_threads; }
unsigned emulator_grid_size() { return launch->n_blocks; }
void* emulator_dynamic_shared() { return dynamic_shared; }

void emulator_check_atomic(void* address, unsigned n_bytes) {
  if (uintptr_t(address) % n_bytes) fail(CALLER, thread_index, "misaligned access");
  check<races::ATOMIC>(address, n_bytes, CALLER);
}

Word emulator_wait(Operation operation, unsigned mask, Word value, unsigned source_lane,
                   unsigned line) {
  Thread& thread = threads[thread_index];
  const unsigned own_lane = 1u << thread_index % 32;
  if (operation == SYNC_BLOCK) {
    barrier_lanes |= own_lane;
  } else if (!(mask & own_lane)) {
    fail(CALLER, thread_index, "wrong lane mask: %08x leaves out the calling lane", mask);
  }
  thread.value = value;
  thread.operation = operation;
  thread.mask = mask;
  thread.source_lane = source_lane;
  thread.line = line;
  thread.site = CALLER;
  run_next(&thread.stack_pointer);
  return thread.result;
}

// Callers take turns. A fault leaves its message in the launch.
EXPORT void emulator_run(Launch* next) {
  static unsigned host_mode;
  launch = next;
  random_state = launch->seed;
  next_random();
  memset(recent, 0, sizeof recent);
  host_mode = _mm_getcsr();
  _mm_setcsr(FLUSH_SUBNORMALS);
  if (!__builtin_setjmp(fault_exit)) run_grid();
  _mm_setcsr(host_mode);
  races::end_launch();
}
