// Reading the index from leaves to their members. core/leaf_index.py describes it.
#pragma once
#include "primitives/common.cuh"

// Passed by value, beside the arrays that it describes.
struct IndexShape {
  u64 n_rows;  // of `leaves`
  u32 leaf_bytes;
  u32 n_trees;
  u32 n_members;
  u32 n_outputs;
};

// `leaves` is (rows, trees), of any width. Returns a node among all the forest's.
DEVICE u64 node_reached(const void* __restrict__ leaves, const i64* __restrict__ roots,
                        const IndexShape& shape, u64 row, u32 tree) {
  const u64 cell = row * shape.n_trees + tree;
  const u64 leaf = shape.leaf_bytes == 1   ? static_cast<const u8*>(leaves)[cell]
                   : shape.leaf_bytes == 2 ? static_cast<const u16*>(leaves)[cell]
                   : shape.leaf_bytes == 4 ? static_cast<const u32*>(leaves)[cell]
                                           : static_cast<const u64*>(leaves)[cell];
  return roots[tree] + leaf;
}
