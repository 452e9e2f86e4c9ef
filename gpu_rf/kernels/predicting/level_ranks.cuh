// Each tree's ranks of the levels of categorical features, and its splits' sets of ranks.
#pragma once
#include "primitives/keys.cuh"

constexpr u32 NO_RANK = 0xffff;

// The key of a whole number below 2^24.
template <typename K>
DEVICE K key_of_count(u32 count) {
  if constexpr (sizeof(K) == 4) {
    return __float_as_uint(float(count)) | Keys<K>::SIGN;
  } else {
    return u64(__double_as_longlong(double(count))) | Keys<K>::SIGN;
  }
}

// Passed by value. A tree's table has a cell for each level of each categorical feature.
struct LevelRanks {
  u64 starts_address;  // u32: each feature's first cell, and then the table's size
  u64 ranks_address;   // u16: (trees, table)
  u64 sets_address;    // u8: the Forest's rank_sets
  u64 table_size;

  DEVICE u32 start(u32 feature) const { return at_address<u32>(starts_address)[feature]; }

  // Zero for a numeric feature.
  DEVICE u32 n_levels(u32 feature) const { return start(feature + 1) - start(feature); }

  // The level whose number is `value`, or else one past the last.
  DEVICE u32 level_of(u32 feature, double value) const {
    const u32 count = n_levels(feature);
    return value >= 0 && value < count && value == rint(value) ? u32(value) : count;
  }
};

// The key of a level at a split with this payload. No threshold on ranks is negative, so a payload
// without the sign's bit is one more than the place of a set. A level then gets a key on its side
// of that. With no early return, several walkers' loads can be in flight at once.
template <typename K>
DEVICE K level_key(const LevelRanks& levels, u32 tree, u32 feature, u32 level, K payload) {
  const u16* const ranks = at_address<u16>(levels.ranks_address);
  const u64 cell = tree * levels.table_size + levels.start(feature) + level;
  const u32 rank = level < levels.n_levels(feature) ? ranks[cell] : NO_RANK;
  const bool in_sets = payload < Keys<K>::SIGN && rank != NO_RANK;
  const u32 octet = in_sets ? at_address<u8>(levels.sets_address)[payload - 1 + rank / 8] : 0;
  if (rank == NO_RANK) return Keys<K>::MISSING;
  return octet >> rank % 8 & 1 ? 0 : key_of_count<K>(rank);
}
