// The race detector's clock, and its shadow memory of earlier accesses. See races.h.
#include "races.h"

#include <string.h>

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <vector>

namespace emulator::races {
namespace {

// The clock

// The time goes up at each step of the schedule, from 1 in each launch.
uint32_t now, block_start, phase_start, warp_start;

struct BlockStart {
  uint32_t time, block;
};
std::vector<BlockStart> block_starts;

// An earlier access: its time in the high 32 bits, then its thread, then the low bits of its
// instruction's address. Zero stands for none.
using Access = uint64_t;
constexpr unsigned SITE_BITS = 22, THREAD_BITS = 10;

uint32_t time_of(Access access) { return access >> 32; }
unsigned thread_of(Access access) { return access >> SITE_BITS & ((1u << THREAD_BITS) - 1); }

Access access_now(unsigned thread, const void* site) {
  return Access(now) << 32 | thread << SITE_BITS | uintptr_t(site) % (1u << SITE_BITS);
}

unsigned block_of(Access access) {
  const auto has_started = [&](BlockStart start) { return start.time <= time_of(access); };
  return std::find_if(block_starts.rbegin(), block_starts.rend(), has_started)->block;
}

// A library's code is far shorter than 2^SITE_BITS, so any `nearby` site gives the high bits.
const void* site_of(Access access, const void* nearby) {
  const int64_t distance = int64_t((access - uintptr_t(nearby)) << (64 - SITE_BITS));
  return static_cast<const char*>(nearby) + (distance >> (64 - SITE_BITS));
}

// Whether another thread made the access, and no barrier lies between it and the running thread.
inline bool is_concurrent(Access access, unsigned thread, Space space) {
  const uint32_t time = time_of(access);
  if (time == now) return thread_of(access) != thread;  // This warp, since its last barrier.
  if (time >= phase_start) return time < warp_start;    // This block, since its last barrier.
  return space == GLOBAL && time != 0 && time < block_start;
}

// Shadow memory

// A byte needs only a few of its accesses remembered, for every race to be found in any order.
//
// An access takes the place of one of its kind that is ordered before it: whatever is concurrent
// with the old one is concurrent with the new one too. One by an earlier warp or block stays, since
// it is concurrent with all that the new one will be. One by another lane also stays, but that lane
// may itself come back with a write, so the new one is kept beside it. Writes need no second place,
// as two concurrent ones are a race already.
enum Slot { A_READ, A_WRITE, AN_ATOMIC, SECOND_READ, SECOND_ATOMIC, N_SLOTS };
constexpr Kind KIND_IN[N_SLOTS] = {READ, WRITE, ATOMIC, READ, ATOMIC};

constexpr uintptr_t PAGE_BYTES = 1024;
constexpr unsigned WIDEST_CELL_BITS = 4;

// Shadow memory lasts for one launch. Most launches fit the buffer, and so allocate nothing.
alignas(64) char arena_buffer[8 << 20];
std::pmr::monotonic_buffer_resource arena(arena_buffer, sizeof arena_buffer);

// The accesses to PAGE_BYTES of memory. Bytes share a cell until an access tells them apart, and a
// slot takes no memory until it is used.
struct Page {
  unsigned cell_bits = WIDEST_CELL_BITS;
  Access* slots[N_SLOTS] = {};

  size_t n_cells() const { return PAGE_BYTES >> cell_bits; }

  Access* cells(Slot slot) { return slots[slot] ? slots[slot] : slots[slot] = empty_cells(); }

  __attribute__((noinline)) Access* empty_cells() const {
    const size_t n_bytes = n_cells() * sizeof(Access);
    return static_cast<Access*>(memset(arena.allocate(n_bytes), 0, n_bytes));
  }

  __attribute__((noinline)) void split_cells(unsigned narrower_bits) {
    const unsigned split_bits = cell_bits - narrower_bits;
    cell_bits = narrower_bits;
    for (Access*& cells : slots) {
      if (!cells) continue;
      Access* narrower = empty_cells();
      for (size_t i = 0; i < n_cells(); ++i) narrower[i] = cells[i >> split_bits];
      cells = narrower;
    }
  }
};

// Pages go by address, so arguments that overlap share theirs.
std::unordered_map<uintptr_t, Page> pages;
struct CachedPage {
  uintptr_t number;
  Page* page;
} page_cache[1024];

__attribute__((noinline)) CachedPage find_page(uintptr_t number) {
  return {number, &pages[number]};
}

inline Page& page_at(uintptr_t address) {
  const uintptr_t number = address / PAGE_BYTES;
  CachedPage& cached = page_cache[number % std::size(page_cache)];
  if (cached.number != number) cached = find_page(number);
  return *cached.page;
}

Race race;

__attribute__((noinline, cold)) const Race* race_with(Access earlier, Kind kind, uintptr_t address,
                                                      const void* site) {
  race = {address, kind, block_of(earlier), thread_of(earlier), site_of(earlier, site)};
  return &race;
}

template <Kind kind>
inline const Race* record_in_page(uintptr_t address, size_t n_bytes, Space space, unsigned thread,
                                  const void* site) {
  Page& page = page_at(address);
  const unsigned aligned_bits = __builtin_ctzl(address | n_bytes);
  if (aligned_bits < page.cell_bits) page.split_cells(aligned_bits);
  const size_t begin = address % PAGE_BYTES >> page.cell_bits;
  const size_t end = begin + (n_bytes >> page.cell_bits);

#pragma GCC unroll 5
  for (unsigned slot = 0; slot < N_SLOTS; ++slot) {
    const Access* cells = page.slots[slot];
    if (!cells || (KIND_IN[slot] == kind && kind != WRITE)) continue;
    for (size_t i = begin; i < end; ++i) {
      if (!is_concurrent(cells[i], thread, space)) continue;
      return race_with(cells[i], KIND_IN[slot], address + ((i - begin) << page.cell_bits), site);
    }
  }

  const Access access = access_now(thread, site);
  Access* cells = page.cells(kind == READ ? A_READ : kind == WRITE ? A_WRITE : AN_ATOMIC);
  for (size_t i = begin; i < end; ++i) {
    if (kind == WRITE || !is_concurrent(cells[i], thread, space)) {
      cells[i] = access;
    } else if (time_of(cells[i]) == now) {
      page.cells(kind == READ ? SECOND_READ : SECOND_ATOMIC)[i] = access;
    }
  }
  return nullptr;
}

}  // namespace

void begin_block(unsigned block) {
  block_start = ++now;
  block_starts.push_back({now, block});
}

void begin_phase() { phase_start = ++now; }
void begin_warp() { warp_start = ++now; }
void pass_warp_barrier() { ++now; }

void end_launch() {
  now = 0;
  block_starts.clear();
  pages = decltype(pages)();
  memset(page_cache, 0, sizeof page_cache);
  arena.release();
}

template <Kind kind>
const Race* record(uintptr_t address, size_t n_bytes, Space space, unsigned thread,
                   const void* site) {
  for (const uintptr_t end = address + n_bytes; address < end; address += n_bytes) {
    n_bytes = std::min(end - address, PAGE_BYTES - address % PAGE_BYTES);
    if (const Race* found = record_in_page<kind>(address, n_bytes, space, thread, site))
      return found;
  }
  return nullptr;
}

template const Race* record<READ>(uintptr_t, size_t, Space, unsigned, const void*);
template const Race* record<WRITE>(uintptr_t, size_t, Space, unsigned, const void*);
template const Race* record<ATOMIC>(uintptr_t, size_t, Space, unsigned, const void*);

}  // namespace emulator::races
