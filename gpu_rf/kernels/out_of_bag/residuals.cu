// The passes over the rows that fit an additive model. The twin of
// backends/numpy/out_of_bag/residuals.py.
//
// variant Code: u8 u16
#include "primitives/common.cuh"

// Passed by value: one feature's codes. The first three are addresses, or 0 if unused.
struct Column {
  u64 codes;
  u64 is_scored;
  u64 bin_of_code;  // u16
  u32 n_rows;
  u32 row_stride;
  u32 feature;
  u32 n_bins;
  u32 fullest_bin;
  u32 n_targets;
};

DEVICE bool is_scored(const Column& column, u64 row) {
  return row < column.n_rows && (!column.is_scored || at_address<bool>(column.is_scored)[row]);
}

DEVICE u32 code_of(const Column& column, u64 row) {
  return at_address<Code>(column.codes)[row * column.row_stride + column.feature];
}

// A row that is not scored is passed over, as one of the fullest bin is.
DEVICE u32 bin_of(const Column& column, u64 row) {
  if (!is_scored(column, row)) return column.fullest_bin;
  return at_address<u16>(column.bin_of_code)[code_of(column, row)];
}

// A thread owns a row, and adds 1 to zeroed `counts`, (copies, codes).
KERNEL(1024) count_codes(Column column, u32 n_copies, u32 n_codes, u64* counts) {
  const u64 row = thread_in_grid();
  if (!is_scored(column, row)) return;
  atomicAdd(counts + u32(row) % n_copies * n_codes + code_of(column, row), u64(1));
}

// A thread owns an entry of `residuals`, (rows, targets), and adds it to zeroed `sums`, (copies,
// bins, targets).
KERNEL(1024) sum_bins(Column column, const i64* __restrict__ residuals, u32 n_copies, u64* sums) {
  const u64 entry = thread_in_grid(), row = entry / column.n_targets;
  const u32 bin = bin_of(column, row), target = u32(entry - row * column.n_targets);
  if (bin == column.fullest_bin) return;
  const u32 cell = (u32(row) % n_copies * column.n_bins + bin) * column.n_targets + target;
  atomicAdd(sums + cell, u64(residuals[entry]));
}

// A thread owns an entry of `residuals`, and takes from it one of `heights`, (bins, targets).
KERNEL(1024)
subtract_heights(Column column, const i64* __restrict__ heights, i64* __restrict__ residuals) {
  const u64 entry = thread_in_grid(), row = entry / column.n_targets;
  const u32 bin = bin_of(column, row), target = u32(entry - row * column.n_targets);
  if (bin != column.fullest_bin) residuals[entry] -= heights[bin * column.n_targets + target];
}
