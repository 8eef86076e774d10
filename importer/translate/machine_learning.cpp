// The operators of `ai.onnx.ml` that need their attributes prepared, or a loop. Trees are in
// tree_ensembles.cpp.

#include <cmath>

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

/// A list of keys or of values, under whichever name says its type.
struct Entries {
  Array array;
  bool is_text;
};

Entries entries_among(const NodeInHand& node, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (const std::optional<Array> array = node.array(name); array && array->size() > 0) {
      return {*array, node.has_strings(name)};
    }
  }
  fail("got none of [{}], expected one", joined(names));
}

Number default_for(const NodeInHand& node, const Entries& values) {
  const std::string own = values.is_text                   ? "default_string"
                          : is_float(values.array.dtype()) ? "default_float"
                                                           : "default_int64";
  for (const std::string& name : {std::string("default_tensor"), own}) {
    if (const std::optional<Array> given = node.array(name); given && given->size() == 1) {
      return given->get(0);
    }
  }
  if (values.is_text) return node.translator.file().position_of(unused_label);
  return is_float(values.array.dtype()) ? -0.0 : -1;
}

/// Of equal keys, the last counts.
Items look_up_in(const NodeInHand& node, const Entries& keys, const Entries& values) {
  TypedBuilder& builder = node.builder;
  const Value x = node.input(0);
  if (keys.array.size() != values.array.size()) {
    fail("got {} keys and {} values, expected as many", keys.array.size(), values.array.size());
  }
  if (keys.is_text != node.inputs[0].is_text) {
    fail("got strings as only one of the input and the keys, expected both or neither");
  }
  const Number otherwise = default_for(node, values);
  Number of_nan = otherwise;
  std::map<Number, Number> pairs;
  for (int64_t i = 0; i < keys.array.size(); ++i) {
    (std::isnan(keys.array.get(i)) ? of_nan : pairs[keys.array.get(i)]) = values.array.get(i);
  }
  std::vector<Number> rising;
  std::vector<Number> results;
  for (const auto& [key, value] : pairs) {
    rising.push_back(key);
    results.push_back(value);
  }
  results.insert(results.end(), {of_nan, otherwise});
  const auto table = [&](const char* name, DType dtype, const std::vector<Number>& list) {
    return builder.weight(formatted("{}/{}", builder.site.name, name),
                          Array::of(dtype, {std::ssize(list)}, list));
  };
  Item result = builder.step("LookUp", {x, table("keys", builder.type(x).dtype, rising),
                                        table("values", values.array.dtype(), results)})[0];
  result.is_text = values.is_text;
  return {result};
}

Items between_strings_and(const NodeInHand& node, const Entries& strings, const Entries& numbers) {
  const bool takes_strings = !node.inputs.empty() && node.inputs[0].is_text;
  return takes_strings ? look_up_in(node, strings, numbers) : look_up_in(node, numbers, strings);
}

Items category_mapper(const NodeInHand& node) {
  return between_strings_and(node, entries_among(node, {"cats_strings"}),
                             entries_among(node, {"cats_int64s"}));
}

Items label_encoder(const NodeInHand& node) {
  if (node.has_strings("classes_strings")) {
    const Entries classes = entries_among(node, {"classes_strings"});
    const Array positions(i64, classes.array.shape());
    for (int64_t i = 0; i < positions.size(); ++i) positions.set(i, i);
    return between_strings_and(node, classes, {positions, false});
  }
  const auto entries = [&](const std::string& side) {
    return entries_among(node, {side + "_tensor", side + "_strings", side + "_int64s", side + "_floats"});
  };
  return look_up_in(node, entries("keys"), entries("values"));
}

/// The maps are made outside the graph: see file/boundary.h.
Items zip_map(const NodeInHand& node) {
  const int64_t keys = entries_among(node, {"classlabels_strings", "classlabels_int64s"}).array.size();
  return {node.builder.standard("Reshape", {node.input(0), node.builder.integers({-1, keys})})};
}

Value required_list(const NodeInHand& node, const std::string& name) {
  return node.builder.weight(formatted("{}/{}", node.builder.site.name, name),
                             entries_among(node, {name}).array);
}

/// libsvm sweeps until no sample moves, or for at most this long.
Value coupled_probabilities(const NodeInHand& node, Value decisions, size_t classes) {
  constexpr int64_t most_sweeps = 100;
  TypedBuilder& builder = node.builder;
  const Values problem = builder.step(
      "CouplingProblem", {decisions, required_list(node, "prob_a"), required_list(node, "prob_b")},
      {{"classes", classes}});
  const int sweep = builder.loop_body({problem[1]}, [&](const Values& state) {
    return builder.step("CouplingSweep", {problem[0], state[1]});
  });
  return builder.loop(builder.scalar(most_sweeps), {}, {problem[1]}, sweep)[0];
}

Items svm_classifier(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const Value labels = labels_of(node, "classlabels_ints");
  const Attributes transform = {{"transform", post_transform_of(node)}};
  const auto counts =
      node.attribute<std::vector<int64_t>>("vectors_per_class").value_or(std::vector<int64_t>());
  if (counts.empty()) {
    const Value scores = builder.call(formatted("{}::LinearRegressor", onnx_ml_domain),
                                      {node.input(0), required_list(node, "coefficients"),
                                       builder.scalar(entries_among(node, {"rho"}).array.get(0), f32)},
                                      {{"targets", builder.type(labels).shape[0].evaluate()}}, INT32_MAX)[0];
    return items_of(builder.step("Labelled", {scores, labels}, transform));
  }
  const Values pairs =
      builder.step("SvmDecisions",
                   {node.input(0), required_list(node, "support_vectors"),
                    required_list(node, "coefficients"), required_list(node, "rho")},
                   node.plain_attributes({"vectors_per_class", "kernel_type", "kernel_params"}));
  const Value label = builder.step("Labelled", {pairs[1], labels}, {{"transform", "NONE"}})[0];
  if (node.array("prob_a").value_or(Array(f32, {0})).size() > 0) {
    return {label, builder.step("PostTransform", {coupled_probabilities(node, pairs[0], counts.size())},
                                transform)[0]};
  }
  return {label, counts.size() == 2 ? builder.step("Labelled", {pairs[0], labels}, transform)[1]
                                    : builder.step("PostTransform", {pairs[0]}, transform)[0]};
}

}  // namespace

std::string post_transform_of(const NodeInHand& node) {
  return node.attribute<std::string>("post_transform").value_or("NONE");
}

Value labels_of(const NodeInHand& node, const std::string& integers) {
  return node.builder.weight(node.builder.site.name + "/labels",
                             entries_among(node, {"classlabels_strings", integers}).array);
}

Expansions machine_learning_expansions() {
  Expansions all = tree_expansions();
  all.insert({{"CategoryMapper", category_mapper},
              {"LabelEncoder", label_encoder},
              {"SVMClassifier", svm_classifier},
              {"ZipMap", zip_map}});
  return all;
}

}  // namespace opsmith::detail
