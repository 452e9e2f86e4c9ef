// Turns values into codes, and codes into thresholds. The twin of backends/numpy/encoding/lookup.py
// and core/edges.py. A feature's representatives run from starts[feature] to starts[feature + 1].

// variant Key: u32 u64
#include "encoding/tile.cuh"

// The key `share` of the way from `lower` to `upper`: above the one, and at most the other. Scaling
// first keeps the sum finite.
DEVICE Key between(Key lower, Key upper, double share) {
  const double point = value_of_key(lower) * (1 - share) + value_of_key(upper) * share;
  const Key key = key_of_value<Key>(point);
  return key <= lower ? upper : min(key, upper);
}

DEVICE Key midpoint(Key lower, Key upper) { return between(lower, upper, 0.5); }

// A thread owns a representative, and writes its value.
KERNEL(1024)
widen_representatives(const Key* __restrict__ representatives, u64 n_representatives,
                      double* __restrict__ values) {
  const u64 i = thread_in_grid();
  if (i < n_representatives) values[i] = value_of_key(representatives[i]);
}

// A thread owns a representative, and writes the edge below it. Nothing depends on the edge below
// a feature's first.
KERNEL(1024)
find_edges(const Key* __restrict__ representatives, u64 n_representatives,
           Key* __restrict__ edges) {
  const u64 i = thread_in_grid();
  if (i < n_representatives) edges[i] = midpoint(representatives[i - (i > 0)], representatives[i]);
}

// A block owns a tile of X, and writes its codes in rows of `stride` codes of `code_bytes` each.
// A warp searches one column at a time, so that its lanes share the first steps, and a lane runs
// several searches in step, so that their loads overlap.
KERNEL(256)
find_codes(const void* __restrict__ data, Matrix X, const Key* __restrict__ edges,
           const u64* __restrict__ starts, void* __restrict__ codes, u32 stride, u32 code_bytes) {
  __shared__ TileKeys<Key> cells;
  const Tile tile = tile_of_block(X);
  load_tile<Key>(data, X, tile, cells);

  const u32 n_warps = blockDim.x / WARP_SIZE;
  for (u32 column = warp_in_block(); column < tile.n_columns; column += n_warps) {
    const u64 start = starts[tile.first_column + column];
    const u32 n_codes = u32(starts[tile.first_column + column + 1] - start);
    const Key* const own_edges = edges + start;
    Key keys[ROWS_PER_LANE];
    u32 found[ROWS_PER_LANE];
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_LANE; ++k) {
      const u32 row = k * WARP_SIZE + lane_index();
      keys[k] = row < tile.n_rows ? cells[column][row] : 0;
      found[k] = 0;
    }
    for (u32 span = n_codes; span > 1; span -= span / 2) {
#pragma unroll
      for (u32 k = 0; k < ROWS_PER_LANE; ++k) {
        const u32 probe = found[k] + span / 2;
        if (own_edges[probe] <= keys[k]) found[k] = probe;
      }
    }
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_LANE; ++k) {
      cells[column][k * WARP_SIZE + lane_index()] = is_missing(keys[k]) ? n_codes : found[k];
    }
  }
  __syncthreads();

  // A lane owns a column. Padding, which never reaches past the last tile, becomes zero.
  const u32 column = lane_index();
  if (tile.first_column + column >= stride) return;
  for (u32 row = warp_in_block(); row < tile.n_rows; row += n_warps) {
    const u32 code = column < tile.n_columns ? u32(cells[column][row]) : 0;
    const u64 at = u64(tile.first_row + row) * stride + tile.first_column + column;
    if (code_bytes == 1) {
      static_cast<u8*>(codes)[at] = u8(code);
    } else {
      static_cast<u16*>(codes)[at] = u16(code);
    }
  }
}

// The edge between values[left] and values[right] nearest `target`; the lower on a tie.
DEVICE Key nearest_edge(const Key* __restrict__ values, u32 left, u32 right, Key target) {
  const auto edge_after = [&](u32 code) { return midpoint(values[code], values[code + 1]); };
  // Close in on the neighbours with values[low] < target <= values[low + 1].
  u32 low = left;
  for (u32 span = right - left; span > 1; span -= span / 2) {
    if (values[low + span / 2] < target) low += span / 2;
  }
  // The edge between them is on one side of the target, and the next one is on the other.
  const u32 next = edge_after(low) > target ? low : low + 1;
  const Key below = edge_after(max(next, left + 1) - 1), above = edge_after(min(next, right - 1));
  const double wide = value_of_key(target);
  return value_of_key(above) - wide < wide - value_of_key(below) ? above : below;
}

// A thread owns a split. It reads the split's feature and codes, and writes its threshold's bits.
// `shares` is how far across its gap each threshold lies, or null for halfway.
KERNEL(1024)
find_thresholds(const Key* __restrict__ representatives, const u64* __restrict__ starts,
                const u8* __restrict__ is_sampled, const i32* __restrict__ features,
                const u16* __restrict__ left_codes, const u16* __restrict__ right_codes,
                const double* __restrict__ shares, u64 n_splits, Key* __restrict__ thresholds) {
  const u64 split = thread_in_grid();
  if (split >= n_splits) return;
  const u32 feature = u32(features[split]), left = left_codes[split], right = right_codes[split];
  const u64 start = starts[feature];
  Key threshold = Keys<Key>::PLUS_INFINITY;
  if (start + right < starts[feature + 1]) {
    const Key* const values = representatives + start;
    threshold = between(values[left], values[right], shares ? shares[split] : 0.5);
    if (is_sampled[feature]) threshold = nearest_edge(values, left, right, threshold);
  }
  thresholds[split] = bits_of_key(threshold);
}
