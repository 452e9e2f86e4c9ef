// Copies a caller's matrix as a schema reads it. The twin is core/changes.py.
#include "primitives/matrix.cuh"

// A thread owns an entry of `changed`, (rows, columns) floats of `value_bytes` each. If its
// column's `place` is not negative, it takes its value from `replacements`, (places, rows).
// Otherwise it becomes NaN if it is among `markers`, (columns, n_markers), which NaN pads.
KERNEL(1024)
copy_changed(const void* __restrict__ data, Matrix X, const double* __restrict__ markers,
             u32 n_markers, const i32* __restrict__ place, const u32* __restrict__ replacements,
             void* __restrict__ changed, u32 value_bytes) {
  const u64 entry = thread_in_grid();
  if (entry >= u64(X.n_rows) * X.n_columns) return;
  const u32 row = u32(entry / X.n_columns), column = u32(entry - u64(row) * X.n_columns);
  double value;
  if (place[column] >= 0) {
    value = value_of_key(key_of_bits(replacements[u64(place[column]) * X.n_rows + row]));
  } else {
    value = value_of_key(read_key<u64>(data, X, row, column));
    for (u32 i = 0; i < n_markers; ++i) {
      if (value == markers[u64(column) * n_markers + i]) value = value_of_key(Keys<u64>::MISSING);
    }
  }
  if (value_bytes == 8) {
    static_cast<double*>(changed)[entry] = value;
  } else {
    static_cast<u32*>(changed)[entry] = bits_of_key(key_of_value<u32>(value));
  }
}
