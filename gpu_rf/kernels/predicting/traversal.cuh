// Packed nodes, and the one walk from a node down to a leaf.
#pragma once
#include "primitives/keys.cuh"

// Nodes keep the forest's order, so a split's children are neighbours. `Key` is u32 or u64.
//
//   split   payload: its threshold's key, or where its set is: see level_ranks.cuh
//           word:    0 | distance to the left child | missing goes left | feature
//   leaf    payload and the word's low bits: see leaves.cuh
//           word:    1 | ...
template <typename Key>
struct alignas(2 * sizeof(Key)) Node {
  static constexpr Key LEAF = Key(1) << (8 * sizeof(Key) - 1);
  Key payload;
  Key word;

  DEVICE bool is_leaf() const { return word >= LEAF; }
};

// A thread's way down one tree: a node, and its place in the forest.
template <typename Key>
struct Walker {
  Node<Key> node;
  u32 index;
};

template <typename Key>
struct PackedForest {
  const Node<Key>* __restrict__ nodes;
  u32 feature_bits;

  DEVICE Walker<Key> start_at(u32 index) const { return {nodes[index], index}; }

  // A walker that goes nowhere, to fill a spare place.
  DEVICE static Walker<Key> idle() { return {{0, Node<Key>::LEAF}, 0}; }

  DEVICE u32 feature_of(Key word) const { return u32(word) & ((1u << feature_bits) - 1); }

  // The way that a split sends a value of its feature.
  DEVICE bool goes_right(Node<Key> split, Key key) const {
    const bool sent_left = is_missing(key) & bool(u32(split.word) & (1u << feature_bits));
    return (key >= split.payload) & !sent_left;
  }

  // The child that a walker at a split goes on to.
  DEVICE u32 child_of(Walker<Key> walker, Key key) const {
    return walker.index + u32(walker.node.word >> (feature_bits + 1)) +
           goes_right(walker.node, key);
  }

  // Take each walker to its leaf. They step in turn, so that their loads are in flight together.
  // `load(walker, feature)` reads a value, and `to_key(walker, feature, loaded, payload)` its key.
  // The two are apart because the compiler moves no load above an earlier branch. A walker
  // that has arrived reads feature 0, which costs less than a branch around the read.
  template <u32 N, typename Load, typename ToKey>
  DEVICE void walk(Walker<Key> (&walkers)[N], Load load, ToKey to_key) const {
    while (true) {
      Key in_every_word = Node<Key>::LEAF;
#pragma unroll
      for (u32 i = 0; i < N; ++i) in_every_word &= walkers[i].node.word;
      if (in_every_word) return;

      Key words[N];
      decltype(load(0, 0)) loaded[N];
#pragma unroll
      for (u32 i = 0; i < N; ++i) {
        words[i] = walkers[i].node.is_leaf() ? 0 : walkers[i].node.word;
        loaded[i] = load(i, feature_of(words[i]));
      }
#pragma unroll
      for (u32 i = 0; i < N; ++i) {
        const Node<Key> node = walkers[i].node;
        const Key payload = node.is_leaf() ? Keys<Key>::SIGN : node.payload;
        const u32 child = child_of(walkers[i], to_key(i, feature_of(words[i]), loaded[i], payload));
        if (!node.is_leaf()) walkers[i] = start_at(child);
      }
    }
  }
};
