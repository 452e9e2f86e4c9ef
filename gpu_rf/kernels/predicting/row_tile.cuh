// A block's rows of X, as keys to compare with thresholds.
#pragma once
#include "predicting/level_ranks.cuh"
#include "primitives/matrix.cuh"

// Converts a value's key to the thresholds' width, so that it compares with each as the value does.
// A float64 is below a float32 exactly if it still is after rounding down.
template <typename Key, typename ValueKey>
DEVICE Key comparable_key(ValueKey key) {
  if constexpr (sizeof(Key) == sizeof(ValueKey)) {
    return key;
  } else {
    const Key nearest = key_of_value<Key>(value_of_key(key));
    return nearest - (value_of_key(nearest) > value_of_key(key));
  }
}

// A block owns `n_rows` rows, a power of two, and its threads form groups of that many. A thread
// owns one row, and each group takes other trees. So a large tile walks a few trees at a time,
// which then stay in cache, and a tile of one row walks all of them at once.
//
// If IN_SHARED, the keys lie feature by feature in shared memory: in a tile of 32 rows or more,
// each lane then has a bank of its own, whichever features the lanes read. A categorical feature
// has its level there in place of a key.
template <typename Key, bool IN_SHARED, bool HAS_LEVELS>
struct RowTile {
  const void* data;
  const Matrix& X;
  const LevelRanks& levels;
  u32 n_rows, n_groups;
  u32 place, group;  // this thread's
  u32 row;           // in X, which may end before it
  Key* row_keys;

  DEVICE RowTile(const void* matrix_data, const Matrix& matrix, const LevelRanks& level_ranks,
                 u32 row_bits, Key* shared_keys)
      : data(matrix_data),
        X(matrix),
        levels(level_ranks),
        n_rows(1u << row_bits),
        n_groups(blockDim.x >> row_bits),
        place(threadIdx.x & (n_rows - 1)),
        group(threadIdx.x >> row_bits),
        row((blockIdx.x << row_bits) + place),
        row_keys(shared_keys + place) {}

  DEVICE bool has_row() const { return row < X.n_rows; }

  // The whole block calls this, and then needs a barrier. It raises `infinite_column` above the
  // column of any infinite value.
  DEVICE void load(u32* infinite_column) const {
    if (!has_row()) return;
    const bool is_wider = sizeof(Key) == 4 && X.item_bytes >= (X.kind == 'f' ? 8 : 4);
    const u32 found = is_wider ? load_as<u64>() : load_as<Key>();
    if (found) atomicMax(infinite_column, found);
  }

  // Loads a value for `key`. In global memory all dtypes share a route, which saves registers.
  DEVICE u64 fetch(u32 feature) const {
    return IN_SHARED ? row_keys[feature * n_rows] : load_entry<u64>(data, X, row, feature);
  }

  // `payload` is that of the split that asks.
  DEVICE Key key(u32 tree, u32 feature, u64 fetched, Key payload) const {
    const Key held = IN_SHARED ? Key(fetched) : to_hold(feature, key_of_entry(X, fetched));
    if (!HAS_LEVELS) return held;
    const Key ranked = level_key(levels, tree, feature, u32(held), payload);
    return is_categorical(feature) ? ranked : held;
  }

 private:
  DEVICE bool is_categorical(u32 feature) const { return HAS_LEVELS && levels.n_levels(feature); }

  template <typename ValueKey>
  DEVICE Key to_hold(u32 feature, ValueKey key) const {
    if (is_categorical(feature)) return levels.level_of(feature, value_of_key(key));
    return comparable_key<Key>(key);
  }

  template <typename ValueKey>
  DEVICE u32 load_as() const {
    constexpr u32 IN_FLIGHT = 4 * sizeof(Key) / sizeof(ValueKey);
    u32 found = 0;
    for (u32 first = group; first < X.n_columns; first += IN_FLIGHT * n_groups) {
      ValueKey entries[IN_FLIGHT];
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; ++i) {
        const u32 column = first + i * n_groups;
        entries[i] = column < X.n_columns ? load_entry<ValueKey>(data, X, row, column) : 0;
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; ++i) {
        const u32 column = first + i * n_groups;
        if (column >= X.n_columns) break;
        const ValueKey key = key_of_entry(X, entries[i]);
        if (IN_SHARED) row_keys[column * n_rows] = to_hold(column, key);
        if (is_infinite(key)) found = column + 1;
      }
    }
    return found;
  }
};
