// Which features vary among some rows. The file that includes this defines `Code`.
#pragma once
#include "growing/batch.cuh"

// The rows of a node that are looked at before all of them.
constexpr u32 N_PROBES = 8;
// A row of codes is padded to whole pieces, and a lane reads one in an instruction.
constexpr u32 PIECE_BYTES = 16;
constexpr u32 PIECE_CODES = PIECE_BYTES / sizeof(Code);

// Whether `column` differs among a few rows spread over the node. That shows most dense ones to
// vary.
DEVICE bool probes_differ(const Code* __restrict__ column, const Node& node,
                          const Entry* __restrict__ entries, const Rules& rules) {
  const u32 step = max(node.n_rows / N_PROBES, 1u);
  u32 some = 0;
  u32 every = ~0u;
#pragma unroll
  for (u32 i = 0; i < N_PROBES; ++i) {
    const u32 row = row_of(entries[node.start + min(i * step, node.n_rows - 1)]);
    const u32 code = column[u64(row) * rules.row_stride];
    some |= code;
    every &= code;
  }
  return some != every;
}

// A bit for each code of a piece that is not zero.
DEVICE u32 nonzero_codes(ulonglong2 piece) {
  constexpr u32 HALF = PIECE_CODES / 2;
  u32 bits = 0;
#pragma unroll
  for (u32 i = 0; i < PIECE_CODES; ++i) {
    bits |= u32(Code((i < HALF ? piece.x : piece.y) >> 8 * sizeof(Code) * (i % HALF)) != 0) << i;
  }
  return bits;
}

// Sets the bit in `marks` of each feature that differs in `rows` from its code in `first_row`.
// A lane owns a piece of the row. Where rows are short, the warp reads several at a time.
DEVICE void mark_varying(u32* marks, u32 first_row, Span rows, const Code* __restrict__ codes,
                         const Entry* __restrict__ entries, const Rules& rules) {
  const u32 n_pieces = rules.row_stride / PIECE_CODES;
  const u32 row_lanes = min(n_pieces, WARP_SIZE);
  const u32 rows_at_once = WARP_SIZE / row_lanes;
  const u32 own_row = lane_index() / row_lanes;
  if (own_row >= rows_at_once) return;
  for (u32 piece = lane_index() % row_lanes; piece < n_pieces; piece += WARP_SIZE) {
    const ulonglong2* column = reinterpret_cast<const ulonglong2*>(codes) + piece;
    const ulonglong2 reference = column[u64(first_row) * n_pieces];
    ulonglong2 difference = {0, 0};
    gather(entries, {rows.begin + own_row, rows.end}, rows_at_once, column, n_pieces,
           [&](u32, Entry, ulonglong2 other) {
             difference.x |= other.x ^ reference.x;
             difference.y |= other.y ^ reference.y;
           });
    const u32 first_feature = piece * PIECE_CODES;
    const u32 bits = nonzero_codes(difference) << first_feature % WARP_SIZE;
    if (bits != 0) atomicOr(&marks[first_feature / WARP_SIZE], bits);
  }
}
