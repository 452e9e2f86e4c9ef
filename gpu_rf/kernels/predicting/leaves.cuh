// What a packed leaf holds, and the votes that it casts.
//
//   regression      payload: its number among the leaves
//   classification  payload: its top class's vote; with two classes, the other has the rest
//                   word:    LEAF | top class
//   ... if LISTED   payload: the first of its `ClassVote`s, each output's top class first
//                   word:    LEAF | LISTED | the first output's top class
//
// With several outputs, every leaf is listed.
#pragma once
#include "predicting/traversal.cuh"

constexpr u32 WHOLE_VOTE = 2095133040;
constexpr u32 LISTED = 1u << 16;

// core/votes.py reads these by name.
enum Voting : u32 { SOFT, HARD, CONFIDENCE };

struct alignas(8) ClassVote {
  u32 vote;
  u16 class_index;
  u16 n_further;  // the entries that follow the leaf's first
};

// The leaf means that a row has reached, in tree order.
struct LeafSum {
  double total;
  double least;
  double most;
};

// A sum of no leaves, to which `first` is about to be added.
DEVICE LeafSum empty_sum(double first) { return {0, first, first}; }

DEVICE void add_leaf(LeafSum& sum, double mean) {
  sum = {sum.total + mean, fmin(sum.least, mean), fmax(sum.most, mean)};
}

// The mean, held within the leaves' range. Adding zero leaves no -0.0, whose sign `fmin` and `fmax`
// may settle either way.
DEVICE double mean_of(const LeafSum& sum, u32 n_leaves) {
  return fmin(fmax(sum.total / n_leaves, sum.least), sum.most) + 0.0;
}

// A share of the whole vote, rounded to nearest and to even on a tie.
DEVICE u32 vote_of(u32 weight, u32 leaf_weight) {
  const u64 scaled = u64(weight) * WHOLE_VOTE;
  const u32 vote = u32(scaled / leaf_weight);
  const u64 remainder = scaled - u64(vote) * leaf_weight;
  return vote + (2 * remainder + (vote & 1) > leaf_weight);
}

// Calls `add(class_index, vote)` for each class that the leaf votes for.
template <typename Key, typename Add>
DEVICE void cast_votes(Node<Key> leaf, const ClassVote* __restrict__ lists, u32 n_classes,
                       u32 n_outputs, u32 voting, Add add) {
  const u32 top_class = u16(leaf.word);
  if ((voting == HARD && n_outputs == 1) || !(leaf.word & LISTED)) {
    const u32 vote = voting == HARD ? WHOLE_VOTE : u32(leaf.payload);
    add(top_class, vote);
    if (voting == SOFT && n_classes == 2 && vote < WHOLE_VOTE)
      add(1 - top_class, WHOLE_VOTE - vote);
    return;
  }
  const ClassVote* list = lists + u32(leaf.payload);
  const ClassVote top = list[0];
  add(top_class, voting == HARD ? WHOLE_VOTE : top.vote);
  const u32 n_further = voting == SOFT ? top.n_further : n_outputs - 1;
#pragma unroll 1
  for (u32 i = 1; i <= n_further; ++i) {
    const ClassVote entry = list[i];
    add(entry.class_index, voting == HARD ? WHOLE_VOTE : entry.vote);
  }
}
