// Which units a tree draws: rows, or groups of rows. The twin of core/sampler.py and strata.py.
#pragma once
#include "primitives/streams.cuh"

// How often a draw tries for a unit that is not resting.
constexpr u32 MOST_TRIES = 16;
// Of a bag's key, and on, one for each slot. The draws have those below.
constexpr u64 REST_STREAM = 0x100000000ull;

// Some consecutive draws, and the slots that they choose among.
struct Stratum {
  u64 light_bound;  // that of the last slot that never rests, or 0 if all do
  u32 first_draw;
  u32 n_draws;
  u32 first_slot;
  u32 n_slots;
  // Without replacement: the shape for `permute`.
  u32 height;
  u32 width;
  u32 round_pairs;
};

// Passed by value. The four after the seed are addresses of the tables in `Strata`, or 0 for None.
struct Sampler {
  u64 seed;
  u64 strata;
  u64 units;   // u32, per slot
  u64 bounds;  // u64, per slot
  u64 rests;   // u16, per slot
  u32 n_units;
  u32 n_draws;
  u32 n_strata;
  u32 with_replacement;
};

DEVICE u64 bag_key(const Sampler& sampler, u64 tree) {
  return stream(tree_key(sampler.seed, tree), BAG_STREAM);
}

// The stratum's first slot whose bound is above `point`.
DEVICE u32 slot_at(const Sampler& sampler, const Stratum& stratum, u64 point) {
  const u64* bounds = at_address<u64>(sampler.bounds);
  u32 slot = stratum.first_slot;
  for (u32 span = stratum.n_slots; span > 1; span -= span / 2) {
    if (__ldg(&bounds[slot + span / 2 - 1]) <= point) slot += span / 2;
  }
  return slot;
}

DEVICE u32 drawn_slot(const Sampler& sampler, u64 key, u64 draw) {
  const Stratum* found = at_address<Stratum>(sampler.strata);
  for (u32 span = sampler.n_strata; span > 1; span -= span / 2) {
    if (found[span / 2].first_draw <= draw) found += span / 2;
  }
  const Stratum& stratum = *found;
  if (!sampler.with_replacement) {
    return stratum.first_slot + permute(stream(key, stratum.first_draw),
                                        u32(draw) - stratum.first_draw, stratum.n_slots,
                                        stratum.height, stratum.width, stratum.round_pairs);
  }
  u64 bits = stream(key, draw);
  if (!sampler.bounds) return stratum.first_slot + below(bits, stratum.n_slots);
#pragma unroll 1
  for (u32 tries = 0; tries < MOST_TRIES; ++tries, bits = stream(bits, 0)) {
    const u32 slot = slot_at(sampler, stratum, bits >> 1);
    if (!sampler.rests) return slot;
    if (stream(key, REST_STREAM + slot) >> 48 >= at_address<u16>(sampler.rests)[slot]) return slot;
  }
  // Nearly all the weight is resting. The light units take the draw, or any unit if none is light.
  const u64 point = bits >> 1;
  return slot_at(sampler, stratum, stratum.light_bound ? point % stratum.light_bound : point);
}

// The unit that one of a tree's draws takes.
DEVICE u32 drawn_unit(const Sampler& sampler, u64 key, u64 draw) {
  if (!sampler.strata) return below(stream(key, draw), sampler.n_units);
  const u32 slot = drawn_slot(sampler, key, draw);
  return sampler.units ? at_address<u32>(sampler.units)[slot] : slot;
}
