// Which rows a tree draws. The twin of core/sampler.py.
#pragma once
#include "primitives/streams.cuh"

// Passed by value.
struct Sampler {
  u64 seed;
  u64 draw_bounds;  // The address of a u64 for each row, or 0 if all rows are as likely.
  u32 n_rows;
  u32 n_draws;
};

DEVICE u64 bag_key(const Sampler& sampler, u64 tree) {
  return stream(tree_key(sampler.seed, tree), BAG_STREAM);
}

// The row that one of a tree's draws takes.
DEVICE u32 drawn_row(const Sampler& sampler, u64 key, u64 draw) {
  const u64 bits = stream(key, draw);
  if (!sampler.draw_bounds) return below(bits, sampler.n_rows);
  const u64* bounds = at_address<u64>(sampler.draw_bounds);
  u32 row = 0;
  for (u32 span = sampler.n_rows; span > 1; span -= span / 2) {
    if (__ldg(&bounds[row + span / 2 - 1]) <= bits >> 1) row += span / 2;
  }
  return row;
}
