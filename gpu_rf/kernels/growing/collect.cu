// From a batch's nodes, depth after depth, to the arrays of a Forest, tree after tree.
#include "growing/leaves.cuh"

// A thread per node. A stable sort of these trees gives `order`, the nodes in the Forest's order.
KERNEL(1024) list_trees(const Node* __restrict__ nodes, u32 n_nodes, u16* __restrict__ trees) {
  const u64 index = thread_in_grid();
  if (index < n_nodes) trees[index] = nodes[index].tree;
}

// A thread per node of the Forest. Writes the per-node arrays, a flag to sum, and each tree's end.
KERNEL(1024)
write_nodes(const Node* __restrict__ nodes, const i64* __restrict__ order, u32 n_nodes,
            bool* __restrict__ is_split, u32* __restrict__ weight, u32* __restrict__ split_flags,
            i64* __restrict__ tree_end) {
  const u64 index = thread_in_grid();
  if (index >= n_nodes) return;
  const Node& node = nodes[order[index]];
  is_split[index] = node.feature != LEAF;
  split_flags[index] = node.feature != LEAF;
  weight[index] = node.weight;
  if (index + 1 == n_nodes || nodes[order[index + 1]].tree != node.tree) {
    tree_end[node.tree] = i64(index + 1);
  }
}

// A thread per node of the Forest. Writes a split's arrays, or lists a leaf. `share`, if not null,
// gets how far across its gap a random threshold lies.
KERNEL(1024)
write_splits(u64 seed, u64 first_tree, const Node* __restrict__ nodes,
             const i64* __restrict__ order, u32 n_nodes, const u32* __restrict__ splits_so_far,
             i32* __restrict__ feature, u16* __restrict__ left_code, u16* __restrict__ right_code,
             bool* __restrict__ missing_left, double* __restrict__ gain, double* __restrict__ share,
             u32* __restrict__ leaves) {
  const u64 index = thread_in_grid();
  if (index >= n_nodes) return;
  const Node& node = nodes[order[index]];
  if (node.feature == LEAF) {
    leaves[index - splits_so_far[index]] = u32(order[index]);
    return;
  }
  const u32 split = splits_so_far[index] - 1;
  feature[split] = node.feature;
  left_code[split] = node.left_code;
  right_code[split] = node.right_code;
  missing_left[split] = node.missing_left;
  gain[split] = node.gain;
  if (share) {
    const u64 key = stream(tree_key(seed, first_tree + node.tree), THRESHOLD_STREAM);
    const u64 gap = u64(node.weight) << 32 | u32(node.left_code) << 16 | node.right_code;
    share[split] = unit_interval(stream(key, gap));
  }
}

// A thread per node of the Forest. Copies a split's line of `node_sets` to `split_sets`.
KERNEL(1024)
write_split_sets(const Node* __restrict__ nodes, const i64* __restrict__ order, u32 n_nodes,
                 const u32* __restrict__ splits_so_far, u32 n_words,
                 const u32* __restrict__ node_sets, u32* __restrict__ split_sets) {
  const u64 index = thread_in_grid();
  if (index >= n_nodes || nodes[order[index]].feature == LEAF) return;
  const u64 split = splits_so_far[index] - 1;
  for (u32 word = 0; word < n_words; ++word) {
    split_sets[split * n_words + word] = node_sets[order[index] * n_words + word];
  }
}

// A thread per leaf. `impure_so_far` is the running sum of write_leaf_means' flags.
KERNEL(1024)
list_impure_leaves(const u32* __restrict__ impure_so_far, u32 n_leaves,
                   u32* __restrict__ impure_leaves) {
  const u64 leaf = thread_in_grid();
  if (leaf >= n_leaves) return;
  const u32 n_before = leaf == 0 ? 0 : impure_so_far[leaf - 1];
  if (impure_so_far[leaf] != n_before) impure_leaves[n_before] = u32(leaf);
}

// In the rest a warp owns a leaf, whose rows still lie where its parent moved them. `targets` is
// (rows, outputs), and null for a classifier with one output.

// Also sets a flag to sum for each impure leaf. `impure_flags` is zeroed.
KERNEL(1024)
write_leaf_means(Rules rules, const double* __restrict__ targets,
                 const u64* __restrict__ even_entries, const u64* __restrict__ odd_entries,
                 const Node* __restrict__ nodes, const u32* __restrict__ leaves, u32 n_leaves,
                 double* __restrict__ means, u32* __restrict__ impure_flags) {
  if (warp_in_grid() >= n_leaves) return;
  const Node& leaf = nodes[leaves[warp_in_grid()]];
  const Entry* entries = leaf.odd_depth ? odd_entries : even_entries;
  for (u32 output = 0; output < rules.n_outputs; ++output) {
    const LeafOutput own(leaf, entries, targets + output, rules);
    if (lane_index() != 0) continue;
    means[u64(warp_in_grid()) * rules.n_outputs + output] = own.mean();
    if (!own.is_pure()) impure_flags[warp_in_grid()] = 1;
  }
}

// Only the impure leaves have a warp here, so the pure ones pay for none of its registers.
KERNEL(1024)
write_leaf_impurities(Rules rules, const double* __restrict__ targets,
                      const u64* __restrict__ even_entries, const u64* __restrict__ odd_entries,
                      const Node* __restrict__ nodes, const u32* __restrict__ leaves, u32 n_impure,
                      const u32* __restrict__ impure_leaves, double* __restrict__ impurities) {
  if (warp_in_grid() >= n_impure) return;
  const Node& leaf = nodes[leaves[impure_leaves[warp_in_grid()]]];
  const Entry* entries = leaf.odd_depth ? odd_entries : even_entries;
  double total = 0;
  for (u32 output = 0; output < rules.n_outputs; ++output) {
    total += LeafOutput(leaf, entries, targets + output, rules).impurity();
  }
  if (lane_index() == 0) impurities[warp_in_grid()] = total / rules.n_outputs;
}

// Calls visit(class, weight) for each class in a leaf, in ascending order. `weight` is a function,
// so that merely counting the classes sums nothing.
template <typename Visit>
DEVICE void for_each_class(const Node& leaf, const Entry* __restrict__ entries,
                           const double* __restrict__ targets, const Rules& rules, Visit visit) {
  const Span rows = rows_of(leaf);
  const auto weight_where = [&](Span span, auto holds) {
    u32 weight = 0;
    for (u32 position = span.begin + lane_index(); position < span.end; position += WARP_SIZE) {
      if (holds(position)) weight += weight_of(entries[position], rules);
    }
    return warp_sum(weight);
  };
  if (!targets) {
    for (Span run = rows; run.begin < rows.end; run = {run.end, rows.end}) {
      run.end = class_end(entries, run, rules);
      visit(label_of(entries[run.begin], rules), [&] {
        const bool is_pure = run.end - run.begin == leaf.n_rows;
        return is_pure ? leaf.weight : weight_where(run, [](u32) { return true; });
      });
    }
    return;
  }
  for (u32 output = 0; output < rules.n_outputs; ++output) {
    // Counting labels from 1 leaves 0 below them all.
    const auto label_at = [&](u32 position) {
      return u32(targets[u64(row_of(entries[position])) * rules.n_outputs + output]) + 1;
    };
    for (u32 label = 0; (label = label_above(label, rows, label_at)) != NO_LABEL;) {
      visit(at_address<u32>(rules.first_classes)[output] + label - 1, [&] {
        return weight_where(rows, [&](u32 position) { return label_at(position) == label; });
      });
    }
  }
}

// Writes the number of classes in each leaf twice: to keep, and to sum.
KERNEL(1024)
count_leaf_classes(Rules rules, const double* __restrict__ targets,
                   const u64* __restrict__ even_entries, const u64* __restrict__ odd_entries,
                   const Node* __restrict__ nodes, const u32* __restrict__ leaves, u32 n_leaves,
                   u16* __restrict__ n_classes, u64* __restrict__ n_classes_to_sum) {
  if (warp_in_grid() >= n_leaves) return;
  const Node& leaf = nodes[leaves[warp_in_grid()]];
  u32 count = 0;
  for_each_class(leaf, leaf.odd_depth ? odd_entries : even_entries, targets, rules,
                 [&](u32, auto) { ++count; });
  if (lane_index() != 0) return;
  n_classes[warp_in_grid()] = u16(count);
  n_classes_to_sum[warp_in_grid()] = count;
}

KERNEL(1024)
write_leaf_classes(Rules rules, const double* __restrict__ targets,
                   const u64* __restrict__ even_entries, const u64* __restrict__ odd_entries,
                   const Node* __restrict__ nodes, const u32* __restrict__ leaves, u32 n_leaves,
                   const u64* __restrict__ classes_so_far, u16* __restrict__ classes,
                   u32* __restrict__ class_weights) {
  if (warp_in_grid() >= n_leaves) return;
  const Node& leaf = nodes[leaves[warp_in_grid()]];
  u64 index = warp_in_grid() == 0 ? 0 : classes_so_far[warp_in_grid() - 1];
  for_each_class(leaf, leaf.odd_depth ? odd_entries : even_entries, targets, rules,
                 [&](u32 label, auto weigh) {
                   const u32 weight = weigh();
                   if (lane_index() == 0) {
                     classes[index] = u16(label);
                     class_weights[index] = weight;
                   }
                   ++index;
                 });
}
