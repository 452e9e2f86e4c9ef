// From one frontier to the next: accepting splits, making children and queueing their work.
// A node's index comes from a prefix sum. Only the queues are in the order of atomics.
#include "growing/options.cuh"
#include "growing/targets.cuh"

// The counters that the host reads. The first five count the open nodes in each size's queue.
enum Counter : u32 { TINY, SMALL, MEDIUM, MEASURED, LARGE, CHUNKS, SLABS, NODES, N_COUNTERS };

// Where a new frontier is written. `queues` has five rows of `capacity`.
struct NewFrontier {
  Node* nodes;
  Search* searches;
  u32* queues;
  u32 capacity;
  u32* chunk_nodes;
  u32* slab_nodes;
  u32* counters;
};

// Takes `amount` from a counter for each lane, with one atomic. Returns where this lane's begins.
DEVICE u32 reserve(u32* counter, u32 amount) {
  if (!__any_sync(ALL_LANES, amount != 0)) return 0;
  const u32 through_lane = warp_running_sum(amount);
  u32 first = 0;
  if (lane_index() == WARP_SIZE - 1) first = atomicAdd(counter, through_lane);
  return __shfl_sync(ALL_LANES, first, WARP_SIZE - 1) + through_lane - amount;
}

// Cuts a node into `n_parts` and lists it as the owner of each. Returns the first part's number.
DEVICE u32 list_parts(u32* counter, u32* part_nodes, u32 node_index, u32 n_parts) {
  const u32 first = reserve(counter, n_parts);
  for (u32 part = 0; part < n_parts; ++part) part_nodes[first + part] = node_index;
  return first;
}

DEVICE bool may_split(const Node& node, u32 depth, const Entry* __restrict__ entries,
                      const double* __restrict__ sort_keys, const Rules& rules) {
  if (depth >= rules.max_depth || node.n_rows < rules.min_rows_to_split) return false;
  const Entry first = entries[node.start];
  const Entry last = entries[node.start + node.n_rows - 1];
  return sort_keys ? sort_keys[row_of(first)] != sort_keys[row_of(last)]
                   : label_of(first, rules) != label_of(last, rules);
}

DEVICE u32 queue_for(u32 n_rows, const Rules& rules) {
  if (n_rows > rules.measured_rows) return LARGE;
  if (n_rows <= rules.tiny_rows) return TINY;
  if (n_rows <= rules.small_rows) return SMALL;
  return n_rows <= rules.medium_rows ? MEDIUM : MEASURED;
}

// Writes a node and, if it is open, queues it. The whole warp calls this; `exists` is false in the
// lanes that have no node.
DEVICE void add_node(const NewFrontier& frontier, bool exists, u32 index, Node node, Search search,
                     u32 depth, const Entry* __restrict__ entries,
                     const double* __restrict__ sort_keys, const Rules& rules) {
  const bool open = exists && may_split(node, depth, entries, sort_keys, rules);
  const u32 own_queue = queue_for(node.n_rows, rules);
#pragma unroll 1
  for (u32 queue = TINY; queue <= LARGE; ++queue) {
    const bool joins = open && queue == own_queue;
    const u32 position = reserve(&frontier.counters[queue], joins);
    if (joins) {
      frontier.queues[u64(queue) * frontier.capacity + position] = index;
      search.queue_position = position;
    }
  }
  const u32 n_chunks = open ? divide_up(node.n_rows, rules.chunk_rows) : 0;
  const u32 n_slabs = open && own_queue == LARGE ? divide_up(node.n_rows, rules.slab_rows) : 0;
  search.first_chunk =
      list_parts(&frontier.counters[CHUNKS], frontier.chunk_nodes, index, n_chunks);
  search.first_slab = list_parts(&frontier.counters[SLABS], frontier.slab_nodes, index, n_slabs);
  reserve(&frontier.counters[NODES], exists);
  if (!exists) return;
  node.feature = LEAF;
  node.odd_depth = depth & 1;
  search.right_code = CODE_MASK;
  frontier.nodes[index] = node;
  frontier.searches[index] = search;
}

// A thread per tree. `chunk_starts` is from sampling.cu. `sort_keys` is what the rows are sorted
// by, or null if that is their label.
KERNEL(1024)
open_roots(Rules rules, u64 first_tree, u32 n_trees, const u32* __restrict__ chunk_starts,
           const u32* __restrict__ root_weights, const u64* __restrict__ entries,
           const double* __restrict__ sort_keys, Node* nodes, Search* searches, u32* queues,
           u32 capacity, u32* chunk_nodes, u32* slab_nodes, u32* counters) {
  const u32 tree = u32(thread_in_grid());
  const bool exists = tree < n_trees;
  Node root = {};
  Search search = {};
  if (exists) {
    const u32 n_chunks = divide_up(rules.n_rows, rules.chunk_rows);
    root.start = chunk_starts[tree * n_chunks];
    root.n_rows = chunk_starts[(tree + 1) * n_chunks] - root.start;
    root.weight = search.root_weight = root_weights[tree];
    search.min_leaf_weight = max(__double2uint_ru(rules.min_weight_fraction * root.weight), 1u);
    root.tree = u16(tree);
    search.key = stream(tree_key(rules.seed, first_tree + tree), ROOT_STREAM);
  }
  add_node({nodes, searches, queues, capacity, chunk_nodes, slab_nodes, counters}, exists, tree,
           root, search, 0, entries, sort_keys, rules);
}

DEVICE double gain_of(double score, const Node& node, const Search& search, const Rules& rules) {
  if (rules.criterion == TWO_CLASS_GINI) return score * 2 / node.weight;
  if (rules.criterion == GINI) return score / node.weight;
  if (rules.criterion == ENTROPY) return score * (1.0 / (1u << LOG_FRACTION_BITS));
  const double step = power_of_two(search.step_exponent);
  return rules.criterion == VARIANCE ? score * node.weight * step * step : score * step;
}

// A thread per node. Writes the feature and gain of each that splits, and a flag for all.
KERNEL(1024)
accept_splits(Rules rules, u32 n_nodes, Node* __restrict__ nodes,
              const Search* __restrict__ searches, const u32* __restrict__ tried,
              u32* __restrict__ is_split) {
  const u64 index = thread_in_grid();
  if (index >= n_nodes) return;
  bool splits = false;
  if (searches[index].best != 0) {
    const Candidate best = unpack(searches[index].best);
    const double gain = gain_of(best.score, nodes[index], searches[index], rules) / rules.n_outputs;
    splits = gain >= rules.min_gain_per_weight * searches[index].root_weight;
    if (splits) {
      nodes[index].feature = i32(feature_at(best.slot, tried, searches[index], rules));
      nodes[index].gain = gain;
    }
  }
  is_split[index] = splits;
}

// Whether missing values go left, where the node had none. An unseen level is like a row of the
// node drawn at random, so it takes each side by weight.
DEVICE bool leans_left(const Node& node, const Search& search, const Rules& rules) {
  if (!is_categorical(node.feature, rules))
    return search.left_weight > node.weight - search.left_weight;
  return unit_interval(stream(search.key, MISSING_STREAM)) * node.weight < search.left_weight;
}

// Two threads per parent, one for each child. Reads what partition.cu measured, and the moved
// `entries`. `splits_so_far` is the running sum of accept_splits' flags.
KERNEL(1024)
open_children(Rules rules, u32 depth, u32 n_parents, Node* parents,
              const Search* __restrict__ parent_searches, const u32* __restrict__ splits_so_far,
              const u32* __restrict__ left_before, const u64* __restrict__ entries,
              const double* __restrict__ sort_keys, Node* nodes, Search* searches, u32* queues,
              u32 capacity, u32* chunk_nodes, u32* slab_nodes, u32* counters) {
  const u64 parent_index = thread_in_grid() / 2;
  const u32 is_right = threadIdx.x % 2;
  const bool exists = parent_index < n_parents && parents[parent_index].feature != LEAF;
  u32 index = 0;
  Node child = {};
  Search search = {};
  if (exists) {
    Node& parent = parents[parent_index];
    const Search& split = parent_searches[parent_index];
    const u32 end_chunk = split.first_chunk + divide_up(parent.n_rows, rules.chunk_rows);
    const u32 n_left = left_before[end_chunk] - left_before[split.first_chunk];
    const u32 right_weight = parent.weight - split.left_weight;
    index = 2 * (splits_so_far[parent_index] - 1) + is_right;
    child.start = is_right ? parent.start + n_left : parent.start;
    child.n_rows = is_right ? parent.n_rows - n_left : n_left;
    child.weight = is_right ? right_weight : split.left_weight;
    child.tree = parent.tree;
    search.key = stream(split.key, is_right);
    search.parent = u32(parent_index);
    search.root_weight = split.root_weight;
    search.min_leaf_weight = split.min_leaf_weight;
    if (!is_right) {
      parent.left_code = u16(split.left_code);
      parent.right_code = u16(split.right_code);
      parent.missing_left =
          split.has_missing ? unpack(split.best).missing_left : leans_left(parent, split, rules);
    }
  }
  add_node({nodes, searches, queues, capacity, chunk_nodes, slab_nodes, counters}, exists, index,
           child, search, depth, entries, sort_keys, rules);
}

// A block per large node. Writes its (low, high) codes of every feature: its parent's, narrowed by
// the parent's threshold. The parents' arrays are null for roots.
KERNEL(1024)
inherit_ranges(Rules rules, const u32* __restrict__ n_codes, const u32* __restrict__ queue,
               const Search* __restrict__ searches, const Node* __restrict__ parents,
               const Search* __restrict__ parent_searches, const Bounds* __restrict__ parent_ranges,
               Bounds* __restrict__ ranges) {
  const u32 index = queue[blockIdx.x];
  const u32 parent = searches[index].parent;
  for (u32 feature = threadIdx.x; feature < rules.n_features; feature += blockDim.x) {
    Bounds range = {0, u16(max(n_codes[feature], 1u) - 1)};
    if (parents) {
      range =
          parent_ranges[u64(parent_searches[parent].queue_position) * rules.n_features + feature];
      if (i32(feature) == parents[parent].feature && !has_sets(feature, rules)) {
        // A right child of missing rows alone would get a low above its high.
        if (index % 2) range.low = u16(min(u32(parents[parent].right_code), u32(range.high)));
        if (index % 2 == 0) range.high = parents[parent].left_code;
      }
    }
    ranges[u64(blockIdx.x) * rules.n_features + feature] = range;
  }
}
