// Hashes codes, selects their columns, and puts thresholds in codes. The twins are in
// backends/numpy/encoding/codes.py, core/host_codes.py and core/summary.py.
// `codes` has rows of `stride` codes of `code_bytes` each. Keys have `key_bytes` each.
#include "primitives/matrix.cuh"
#include "primitives/streams.cuh"
#include "primitives/warp.cuh"

DEVICE u32 code_at(const void* codes, u32 code_bytes, u64 index) {
  return code_bytes == 1 ? static_cast<const u8*>(codes)[index]
                         : static_cast<const u16*>(codes)[index];
}

DEVICE double value_at(const void* keys, u32 key_bytes, u64 index) {
  return key_bytes == 4 ? value_of_key(static_cast<const u32*>(keys)[index])
                        : value_of_key(static_cast<const u64*>(keys)[index]);
}

// Warps take the rows in turn, and threads the representatives. They add to zeroed `hashes`: that
// of the codes, and then that of the representatives.
KERNEL(1024)
fingerprint(const void* __restrict__ codes, u32 code_bytes, u32 stride, u32 n_rows, u32 n_features,
            const void* __restrict__ representatives, u32 key_bytes, u64 n_representatives,
            u32* hashes) {
  const u32 n_threads = gridDim.x * blockDim.x;
  u32 of_codes = 0, of_values = 0;
  for (u32 row = warp_in_grid(); row < n_rows; row += n_threads / WARP_SIZE) {
    u32 of_row = 0;
    for (u32 feature = lane_index(); feature < n_features; feature += WARP_SIZE) {
      of_row +=
          code_at(codes, code_bytes, u64(row) * stride + feature) * (u32(stream(1, feature)) | 1);
    }
    of_codes += of_row * (u32(stream(0, row)) | 1);
  }
  for (u64 i = thread_in_grid(); i < n_representatives; i += n_threads) {
    of_values += u32(stream(u64(__double_as_longlong(value_at(representatives, key_bytes, i))), i));
  }
  of_codes = warp_sum(of_codes), of_values = warp_sum(of_values);
  if (lane_index() == 0) atomicAdd(hashes, of_codes), atomicAdd(hashes + 1, of_values);
}

// A warp owns a row. It copies the codes of `features` to `kept`, and zeroes the padding.
KERNEL(1024)
select_codes(const void* __restrict__ codes, u32 code_bytes, u32 stride, u32 n_rows,
             const u32* __restrict__ features, u32 n_kept, void* __restrict__ kept, u32 kept_bytes,
             u32 kept_stride) {
  const u64 row = warp_in_grid();
  if (row >= n_rows) return;
  for (u32 i = lane_index(); i < kept_stride; i += WARP_SIZE) {
    const u32 code = i < n_kept ? code_at(codes, code_bytes, row * stride + features[i]) : 0;
    if (kept_bytes == 1) {
      static_cast<u8*>(kept)[row * kept_stride + i] = u8(code);
    } else {
      static_cast<u16*>(kept)[row * kept_stride + i] = u16(code);
    }
  }
}

// A block owns one of `features`, and copies its representatives, `key_words` words each.
KERNEL(1024)
copy_representatives(const u32* __restrict__ words, u32 key_words, const u64* __restrict__ starts,
                     const u32* __restrict__ features, const u64* __restrict__ kept_starts,
                     u32* __restrict__ kept) {
  const u64 from = starts[features[blockIdx.x]] * key_words,
            to = kept_starts[blockIdx.x] * key_words;
  const u64 n_words = kept_starts[blockIdx.x + 1] * key_words - to;
  for (u32 i = threadIdx.x; i < n_words; i += blockDim.x) kept[to + i] = words[from + i];
}

// A thread owns a split, and writes how many of its feature's representatives lie below its
// threshold. The first always does. On a categorical feature, it counts ranks, and NaN stays NaN.
KERNEL(1024)
find_code_thresholds(const void* __restrict__ representatives, u32 key_bytes,
                     const u64* __restrict__ starts, const i32* __restrict__ features,
                     const void* __restrict__ thresholds, Matrix layout,
                     const bool* __restrict__ is_categorical, float* __restrict__ found) {
  if (thread_in_grid() >= layout.n_rows) return;
  const u32 split = u32(thread_in_grid());
  const double threshold = value_of_key(read_key<u64>(thresholds, layout, split, 0));
  if (is_categorical && is_categorical[features[split]]) {
    found[split] = float(ceil(threshold));
    return;
  }
  const u64 start = starts[features[split]];
  u32 last = 0;
  for (u32 span = u32(starts[features[split] + 1] - start); span > 1; span -= span / 2) {
    if (value_at(representatives, key_bytes, start + last + span / 2) < threshold) last += span / 2;
  }
  found[split] = float(last + 1);
}
