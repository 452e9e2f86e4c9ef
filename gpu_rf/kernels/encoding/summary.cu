// Finds each feature's representatives. The twin of core/summary.py.
//
// The work is done in a table with `length` entries for each feature of a group. A float32 entry
// holds its feature above its key, so that one flat sort orders every feature at once.

// variant Key: u32 u64
#include "encoding/tile.cuh"
#include "primitives/streams.cuh"
#include "primitives/warp.cuh"

// What the host needs to know of one feature.
struct FeatureStats {
  u32 n_codes;
  u8 has_missing;
  u8 has_infinity;
  u8 is_sampled;
};

constexpr u32 MAX_THREADS = 1024;
constexpr u32 ITEMS_PER_THREAD = 8;
constexpr u32 DIGIT_BITS = 8;
constexpr u32 N_DIGITS = 1 << DIGIT_BITS;

DEVICE u64 table_entry(u32 feature, Key key) {
  return sizeof(Key) == 4 ? u64(feature) << 32 | key : key;
}

// Hashes by a bijection, so that no two values tie.
DEVICE Key hash_key(Key key) {
  if (sizeof(Key) == 8) return Key(stream(key, 0));
  key = (key ^ key >> 16) * 0x7feb352du;
  key = (key ^ key >> 15) * 0x846ca68bu;
  return key ^ key >> 16;
}

// A block owns a tile of X, and a warp writes one of its columns at a time to the table.
KERNEL(256) gather_keys(const void* __restrict__ data, Matrix X, u64* __restrict__ table) {
  __shared__ TileKeys<Key> keys;
  const Tile tile = tile_of_block(X);
  load_tile<Key>(data, X, tile, keys);
  for (u32 column = warp_in_block(); column < tile.n_columns; column += blockDim.x / WARP_SIZE) {
    const u32 feature = tile.first_column + column;
    u64* const out = table + u64(feature) * X.n_rows + tile.first_row;
    for (u32 row = lane_index(); row < tile.n_rows; row += WARP_SIZE) {
      out[row] = table_entry(feature, keys[column][row]);
    }
  }
}

// A block owns a feature, and writes its representatives from two summaries to the table. The last
// is repeated to fill the length; a feature that has none is all missing.
KERNEL(MAX_THREADS)
gather_summaries(const Key* __restrict__ first, const u64* __restrict__ first_starts,
                 const Key* __restrict__ second, const u64* __restrict__ second_starts,
                 u64* __restrict__ table, u32 length) {
  const u32 feature = blockIdx.x;
  const u64 first_start = first_starts[feature], second_start = second_starts[feature];
  const u32 n_first = u32(first_starts[feature + 1] - first_start);
  const u32 n_both = n_first + u32(second_starts[feature + 1] - second_start);
  for (u32 i = threadIdx.x; i < length; i += blockDim.x) {
    const u32 at = min(i, n_both - 1);
    Key key = Keys<Key>::MISSING;
    if (n_both > 0)
      key = at < n_first ? first[first_start + at] : second[second_start + (at - n_first)];
    table[u64(feature) * length + i] = table_entry(feature, key);
  }
}

// A float64 key leaves no room for its feature, but its rank in the whole table does.
// A thread owns a rank, reads where that entry lies, and writes its feature above the rank.
KERNEL(MAX_THREADS)
tag_ranks(const i64* __restrict__ order, u32 n_entries, u32 length, u64* __restrict__ ranks) {
  const u64 rank = thread_in_grid();
  if (rank < n_entries) ranks[rank] = u64(u32(order[rank]) / length) << 32 | rank;
}

// A thread owns one of the sorted ranks, and replaces it by its key.
KERNEL(MAX_THREADS)
resolve_ranks(const i64* __restrict__ order, const u64* __restrict__ table, u32 n_entries,
              u64* __restrict__ ranks) {
  const u64 i = thread_in_grid();
  if (i < n_entries) ranks[i] = table[order[u32(ranks[i])]];
}

// The block moves the entries that pass `keep(index, key)` to the front, in order, and counts them.
// `keep` may read the entry before its own: that one is overwritten only after it has been passed.
template <typename Keep>
DEVICE u32 compact(u64* entries, u32 n_entries, Keep keep) {
  __shared__ u32 kept_by_warp[MAX_THREADS / WARP_SIZE];
  u32 n_kept = 0;
  for (u32 base = 0; base < n_entries; base += blockDim.x * ITEMS_PER_THREAD) {
    const u32 first = base + warp_in_block() * WARP_SIZE * ITEMS_PER_THREAD + lane_index();
    Key keys[ITEMS_PER_THREAD];
    u32 kept_lanes[ITEMS_PER_THREAD], in_warp = 0;
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; ++k) {
      keys[k] = Key(entries[min(first + k * WARP_SIZE, n_entries - 1)]);
    }
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; ++k) {
      const u32 i = first + k * WARP_SIZE;
      kept_lanes[k] = __ballot_sync(ALL_LANES, i < n_entries && keep(i, keys[k]));
      in_warp += __popc(kept_lanes[k]);
    }
    if (lane_index() == 0) kept_by_warp[warp_in_block()] = in_warp;
    __syncthreads();

    const u32 count = lane_index() < blockDim.x / WARP_SIZE ? kept_by_warp[lane_index()] : 0;
    u32 next = n_kept + warp_sum(lane_index() < warp_in_block() ? count : 0);
    n_kept += warp_sum(count);
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; ++k) {
      const u32 at = next + rank_among(kept_lanes[k]);
      if ((kept_lanes[k] >> lane_index() & 1) && at != first + k * WARP_SIZE) entries[at] = keys[k];
      next += __popc(kept_lanes[k]);
    }
    __syncthreads();
  }
  return n_kept;
}

// The block finds a bound that exactly `n_wanted` of the entries' hashes are at or below, a digit
// at a time from the top.
DEVICE Key hash_bound(const u64* entries, u32 n_entries, u32 n_wanted) {
  __shared__ u32 counts[N_DIGITS];
  __shared__ u32 last_digit, wanted_of_digit, count_of_digit;
  Key prefix = 0;
  for (u32 shift = 8 * sizeof(Key) - DIGIT_BITS;; shift -= DIGIT_BITS) {
    for (u32 digit = threadIdx.x; digit < N_DIGITS; digit += blockDim.x) counts[digit] = 0;
    __syncthreads();
    for (u32 first = threadIdx.x; first < n_entries; first += blockDim.x * ITEMS_PER_THREAD) {
      Key keys[ITEMS_PER_THREAD];
#pragma unroll
      for (u32 k = 0; k < ITEMS_PER_THREAD; ++k) {
        keys[k] = Key(entries[min(first + k * blockDim.x, n_entries - 1)]);
      }
#pragma unroll
      for (u32 k = 0; k < ITEMS_PER_THREAD; ++k) {
        const Key digit = (hash_key(keys[k]) ^ prefix) >> shift;
        if (first + k * blockDim.x < n_entries && digit < N_DIGITS) atomicAdd(&counts[digit], 1u);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      u32 digit = 0;
      while (counts[digit] < n_wanted) n_wanted -= counts[digit++];
      last_digit = digit;
      wanted_of_digit = n_wanted;
      count_of_digit = counts[digit];
    }
    __syncthreads();
    prefix |= Key(last_digit) << shift;
    // Hashes are distinct, so this holds at the lowest digit if not before.
    if (wanted_of_digit == count_of_digit) return prefix | ((Key(1) << shift) - 1);
  }
}

// A block owns a feature's sorted entries. It moves the representatives to their front, and writes
// the feature's stats.
KERNEL(MAX_THREADS)
select_representatives(u64* table, u32 length, u32 max_codes, u32 tail_codes,
                       FeatureStats* __restrict__ stats) {
  u64* const entries = table + u64(blockIdx.x) * length;
  const bool has_missing = is_missing(Key(entries[length - 1]));
  const u32 n_distinct = compact(entries, length, [&](u32 i, Key key) {
    return !is_missing(key) && (i == 0 || key != Key(entries[i - 1]));
  });
  const u32 n_codes = min(n_distinct, max_codes);
  if (n_distinct > max_codes) {
    const Key bound =
        hash_bound(entries + tail_codes, n_distinct - 2 * tail_codes, max_codes - 2 * tail_codes);
    compact(entries, n_distinct, [&](u32 i, Key key) {
      return i < tail_codes || i >= n_distinct - tail_codes || hash_key(key) <= bound;
    });
  }
  if (threadIdx.x == 0) {
    const bool has_infinity =
        n_codes > 0 && (is_infinite(Key(entries[0])) || is_infinite(Key(entries[n_codes - 1])));
    stats[blockIdx.x] = {n_codes, has_missing, has_infinity, n_distinct > max_codes};
  }
}

// A block owns a feature, and copies its representatives from the table to their ragged place.
KERNEL(MAX_THREADS)
pack_representatives(const u64* __restrict__ table, u32 length, const u64* __restrict__ starts,
                     Key* __restrict__ representatives) {
  const u64 start = starts[blockIdx.x];
  const u32 n_codes = u32(starts[blockIdx.x + 1] - start);
  for (u32 code = threadIdx.x; code < n_codes; code += blockDim.x) {
    representatives[start + code] = Key(table[u64(blockIdx.x) * length + code]);
  }
}
