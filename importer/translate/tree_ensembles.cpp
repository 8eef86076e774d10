// Reads ONNX's two spellings of decision trees, which are both lists of attributes side by side.

#include <algorithm>
#include <cmath>

#include "opsmith/importer/translate/forest.h"
#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view aggregates[] = {"AVERAGE", "SUM", "MIN", "MAX"};
constexpr std::string_view tree_tests[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                           "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};

struct Trees {
  std::vector<TreeNode> nodes;
  std::vector<size_t> roots;
};

/// A list that has to have `count` entries, or else none if it `may_be_empty`.
class Column {
 public:
  Column(const NodeInHand& node, const std::string& name, std::optional<int64_t> count = std::nullopt,
         bool may_be_empty = false)
      : array_(node.array(name).value_or(node.array(name + "_as_tensor").value_or(Array(i64, {0})))) {
    if (count && size() != *count && (size() > 0 || !may_be_empty)) {
      fail("`{}`: got {} entries, expected {}", name, size(), *count);
    }
  }
  int64_t size() const { return array_.size(); }
  const Array& array() const { return array_; }
  Number operator[](int64_t i) const { return size() > 0 ? array_.get(i) : 0; }
  int64_t integer(int64_t i) const { return static_cast<int64_t>(convert((*this)[i], i64)); }

 private:
  Array array_;
};

/// Nodes go by their tree and their number in it, and a tree's first is its root. `kind` starts the names of
/// the leaves' lists.
Trees numbered_trees(const NodeInHand& node, const std::string& kind) {
  const Column trees(node, "nodes_treeids");
  const int64_t count = trees.size();
  const Column ids(node, "nodes_nodeids", count);
  const Column features(node, "nodes_featureids", count);
  const Column values(node, "nodes_values", count);
  const Column if_true(node, "nodes_truenodeids", count);
  const Column if_false(node, "nodes_falsenodeids", count);
  const Column of_nan(node, "nodes_missing_value_tracks_true", count, /*may_be_empty=*/true);
  const std::vector<proto::Text> modes = node.has_strings("nodes_modes")
                                             ? node.attributes.at("nodes_modes").strings
                                             : std::vector<proto::Text>();
  if (std::ssize(modes) != count) fail("`nodes_modes`: got {} entries, expected {}", modes.size(), count);

  Trees all{std::vector<TreeNode>(count)};
  std::map<std::pair<int64_t, int64_t>, size_t> places;
  std::set<int64_t> seen;
  for (int64_t i = 0; i < count; ++i) {
    if (seen.insert(trees.integer(i)).second) all.roots.push_back(i);
    if (!places.emplace(std::pair(trees.integer(i), ids.integer(i)), i).second) {
      fail("got node {} of tree {} twice, expected it once", ids.integer(i), trees.integer(i));
    }
  }
  const auto place_of = [&](int64_t tree, int64_t id) {
    const auto found = places.find({tree, id});
    if (found == places.end()) {
      fail("got a reference to node {} of tree {}, expected one that the tree has", id, tree);
    }
    return found->second;
  };
  for (int64_t i = 0; i < count; ++i) {
    const auto test = parse_enum<TreeTest>("mode", modes[i], tree_tests);
    if (test == TreeTest::LEAF) continue;
    all.nodes[i] = {test,
                    features.integer(i),
                    {values[i]},
                    of_nan[i] != 0,
                    place_of(trees.integer(i), if_true.integer(i)),
                    place_of(trees.integer(i), if_false.integer(i))};
  }
  const Column targets(node, kind + "_ids");
  const Column leaf_trees(node, kind + "_treeids", targets.size());
  const Column leaf_ids(node, kind + "_nodeids", targets.size());
  const Column weights(node, kind + "_weights", targets.size());
  for (int64_t i = 0; i < targets.size(); ++i) {
    all.nodes[place_of(leaf_trees.integer(i), leaf_ids.integer(i))].weights.emplace_back(targets.integer(i),
                                                                                         weights[i]);
  }
  return all;
}

/// Nodes and leaves go by their positions in two lists. The sets follow each other, and each ends with a NaN.
Trees indexed_trees(const NodeInHand& node) {
  const Column modes(node, "nodes_modes");
  const int64_t count = modes.size();
  const Column features(node, "nodes_featureids", count);
  const Column splits(node, "nodes_splits", count);
  const Column of_nan(node, "nodes_missing_value_tracks_true", count, /*may_be_empty=*/true);
  const Column members(node, "membership_values");
  const Column targets(node, "leaf_targetids");
  const Column weights(node, "leaf_weights", targets.size());
  const auto place_of = [&](int64_t id, bool is_leaf) {
    const int64_t limit = is_leaf ? targets.size() : count;
    if (id < 0 || id >= limit) {
      fail("got a reference to {} {}, expected one below {}", is_leaf ? "leaf" : "node", id, limit);
    }
    return static_cast<size_t>(is_leaf ? count + id : id);
  };

  Trees all{std::vector<TreeNode>(count)};
  for (int64_t i = 0, member = 0; i < count; ++i) {
    if (modes.integer(i) < 0 || modes.integer(i) >= static_cast<int>(TreeTest::LEAF)) {
      fail("got the mode {}, expected 0 to 6", modes.integer(i));
    }
    TreeNode& own = all.nodes[i] = {
        static_cast<TreeTest>(modes.integer(i)), features.integer(i), {splits[i]}, of_nan[i] != 0};
    if (own.test != TreeTest::BRANCH_MEMBER) continue;
    for (own.values.clear(); member < members.size() && !std::isnan(members[member]); ++member) {
      own.values.push_back(members[member]);
    }
    ++member;
  }
  for (const auto& [side, child] :
       {std::pair("true", &TreeNode::if_true), std::pair("false", &TreeNode::if_false)}) {
    const Column ids(node, formatted("nodes_{}nodeids", side), count);
    const Column are_leaves(node, formatted("nodes_{}leafs", side), count);
    for (int64_t i = 0; i < count; ++i) all.nodes[i].*child = place_of(ids.integer(i), are_leaves[i] != 0);
  }
  for (int64_t i = 0; i < targets.size(); ++i) {
    all.nodes.push_back({.weights = {{targets.integer(i), weights[i]}}});
  }
  const Column roots(node, "tree_roots");
  for (int64_t i = 0; i < roots.size(); ++i) {
    all.roots.push_back(place_of(roots.integer(i), /*is_leaf=*/false));
  }
  return all;
}

Value scores_of_trees(const NodeInHand& node, const Trees& trees, int64_t targets, int aggregate,
                      const std::optional<Array>& base) {
  TypedBuilder& builder = node.builder;
  if (aggregate < 0 || aggregate >= std::ssize(aggregates)) {
    fail("`aggregate_function`: got {}, expected 0 to 3", aggregate);
  }
  const Number identity = aggregates[aggregate] == "MIN"   ? INFINITY
                          : aggregates[aggregate] == "MAX" ? -INFINITY
                                                           : 0;
  const Forest forest = lay_out_forest(trees.nodes, trees.roots, targets,
                                       builder.type(node.input(0)).dtype == f64 ? f64 : f32, identity);
  const auto table = [&](const char* name, const Array& array) {
    return builder.weight(formatted("{}/{}", builder.site.name, name), array);
  };
  return builder.step(
      "ForestScores",
      {node.input(0), table("roots", forest.roots), table("features", forest.features),
       table("thresholds", forest.thresholds), table("children", forest.children),
       table("leaves", forest.leaves), base && base->size() > 0 ? table("base_values", *base) : Value()},
      {{"depth", forest.depth},
       {"feature_count", forest.feature_count},
       {"has_negated", forest.has_negated},
       {"aggregate", aggregate},
       {"tree_count", trees.roots.size()}})[0];
}

Items tree_ensemble(const NodeInHand& node) {
  const Value scores =
      scores_of_trees(node, indexed_trees(node), node.attribute<int64_t>("n_targets").value_or(1),
                      node.attribute<int>("aggregate_function").value_or(1), std::nullopt);
  const Value results = node.builder.step(
      "PostTransform", {scores}, {{"transform", node.attribute<int>("post_transform").value_or(0)}})[0];
  return {node.builder.standard("CastLike", {results, node.input(0)})};
}

Value as_f32(TypedBuilder& builder, Value x) {
  return builder.standard("CastLike", {x, builder.scalar(0, f32)});
}

Items tree_regressor(const NodeInHand& node) {
  const int aggregate = parse_enum<int>(
      "aggregate function", node.attribute<std::string>("aggregate_function").value_or("SUM"), aggregates);
  const Value scores =
      scores_of_trees(node, numbered_trees(node, "target"), node.attribute<int64_t>("n_targets").value_or(1),
                      aggregate, Column(node, "base_values").array());
  return {as_f32(node.builder,
                 node.builder.step("PostTransform", {scores}, {{"transform", post_transform_of(node)}})[0])};
}

/// With two labels, converters give all of the weights to one class, and mean the second.
Items tree_classifier(const NodeInHand& node) {
  Trees trees = numbered_trees(node, "class");
  const Value labels = labels_of(node, "classlabels_int64s");
  int64_t targets = node.builder.type(labels).shape.element_count().evaluate();
  std::set<int64_t> classes;
  bool has_negative = false;
  for (const TreeNode& each : trees.nodes) {
    for (const auto& [target, weight] : each.weights) {
      classes.insert(target);
      has_negative |= weight < 0;
    }
  }
  Array base = Column(node, "base_values").array();
  if (targets == 2 && classes.size() == 1) {
    targets = 1;
    for (TreeNode& each : trees.nodes) {
      for (auto& [target, weight] : each.weights) target = 0;
    }
    if (base.size() == 2) base = Array::of(f64, {1}, {base.get(1)});
  }
  const std::string transform = post_transform_of(node);
  const Values results =
      node.builder.step("Labelled", {scores_of_trees(node, trees, targets, /*aggregate=*/1, base), labels},
                        {{"transform", transform}, {"is_probability", !has_negative && transform == "NONE"}});
  return {results[0], as_f32(node.builder, results[1])};
}

}  // namespace

Expansions tree_expansions() {
  return {{"TreeEnsemble", tree_ensemble},
          {"TreeEnsembleRegressor", tree_regressor},
          {"TreeEnsembleClassifier", tree_classifier}};
}

}  // namespace opsmith::detail
