// A match starts at a node like the pattern's last, and follows the edges from there. So the search takes
// time in proportion to the graph.

#include "opsmith/importer/edit/patterns.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "opsmith/dsl/ir/operator.h"
#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

using proto::Text;

constexpr size_t most_pattern_nodes = 1000;
constexpr int most_tries = 100000;  // From one node. Each commutative operator may double them.

bool is_commutative(const proto::Node& node) {
  constexpr Text names[] = {"Add", "Mul", "And", "Or",         "Xor",       "Equal",
                            "Max", "Min", "Sum", "BitwiseAnd", "BitwiseOr", "BitwiseXor"};
  return node.domain.empty() && node.inputs.size() == 2 && std::ranges::count(names, node.op) > 0;
}

std::vector<Text> without_absent_tail(std::vector<Text> names) {
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

std::string shown(const Array& array) {
  if (array.size() > 8) return to_string(array);
  std::vector<Attribute> elements;
  elements.reserve(array.size());
  for (int64_t i = 0; i < array.size(); ++i) elements.emplace_back(array.get(i));
  return formatted("{} {}", array, joined(elements));
}

/// Exporters differ in the dtype and rank that they give a single number, and round such as the root of 2.
bool are_alike(const Array& a, const Array& b) {
  if (a.shape() != b.shape() && (a.size() != 1 || b.size() != 1)) return false;
  const Number tolerance = is_float(a.dtype()) && is_float(b.dtype()) ? 1e-6 : 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    const Number wanted = is_float(a.dtype()) ? convert(b.get(i), a.dtype()) : b.get(i);
    if (a.get(i) != wanted && !(std::abs(a.get(i) - wanted) < tolerance * std::abs(wanted))) return false;
  }
  return true;
}

/// As text, with the operator's defaults for those that the node leaves out.
std::map<std::string, std::string> attributes_of(const proto::Node& node, const Wiring& graph) {
  std::map<std::string, std::string> all;
  for (const auto& [name, attribute] : node.attributes) {
    std::string& text = all[std::string(name)] = formatted("@{}", attribute.reference);
    if (const auto& plain = attribute.plain) text = to_string(*plain);
    if (attribute.tensor) text = shown(graph.file.array_of(name, attribute));
  }
  const int opset = opset_of(node, graph.opsets);
  const std::optional<std::string> op = operator_for(node, opset);
  if (!op) return all;
  for (const auto& [name, type, default_value] : find_operator(*op, Location::unknown(), opset).parameters) {
    const auto given = node.attributes.find(name);
    const std::optional<Attribute> value =
        given != node.attributes.end() ? given->second.plain : default_value;
    if (value && type.show != nullptr) all[name] = type.show(*value);
  }
  return all;
}

}  // namespace

class Pattern::Attempt {
 public:
  Attempt(Pattern& pattern, const Wiring& graph, const std::vector<bool>& taken)
      : pattern_(pattern), own_(pattern.wiring_), graph_(graph), taken_(taken) {}

  std::optional<Match> from(int start) {
    start_ = start;
    if (!try_node(start)) return std::nullopt;
    Match match{nodes_, name_for(graph_.node(start))};
    std::ranges::sort(match.nodes);
    for (const ValueInfo& input : pattern_.model_.inputs()) {
      match.inputs.push_back(image_of(input.name).value_or(""));
    }
    for (const ValueInfo& output : own_.graph.outputs) {
      match.outputs.push_back(image_of(output.name).value_or(""));
    }
    refuse_leaks(match);
    return match;
  }

 private:
  std::optional<Text> image_of(Text name) const {
    const auto found = std::ranges::find(images_, name, &std::pair<Text, Text>::first);
    return found != images_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Always false.
  template <class... Arguments>
  bool miss(std::string_view reason, const Arguments&... arguments) {
    if (const auto matched = static_cast<int>(nodes_.size()); matched > pattern_.nearest_.matched) {
      pattern_.nearest_ = {
          matched, formatted("ends at {}, where {} of {} nodes match. Then {}", label_of(graph_.node(start_)),
                             matched, pattern_.steps_.size(), formatted(reason, arguments...))};
    }
    return false;
  }

  bool go_on() {
    if (nodes_.size() == pattern_.steps_.size()) return true;
    const Step& step = pattern_.steps_[nodes_.size()];
    const Text tensor = image_of(step.tensor).value_or("");
    const std::string wanted = type_of(own_.node(step.node));
    if (step.writes_it) {
      const std::optional<int> writer = graph_.writer(tensor);
      return writer ? try_node(*writer) : miss("no node here writes `{}`, expected a {}", tensor, wanted);
    }
    return std::ranges::any_of(graph_.readers(tensor), [&](int reader) { return try_node(reader); }) ||
           miss("no {} reads `{}`, expected one", wanted, tensor);
  }

  bool try_node(int position) {
    const proto::Node& wanted = own_.node(pattern_.steps_[nodes_.size()].node);
    const proto::Node& node = graph_.node(position);
    if (++tries_ > most_tries) {
      fail("{}: got more than {} ways to try the pattern there, expected a more particular one",
           label_of(graph_.node(start_)), most_tries);
    }
    if (node.op != wanted.op || node.domain != wanted.domain) {
      return miss("comes {}, expected a {}", label_of(node), type_of(wanted));
    }
    if (taken_[position] || std::ranges::count(nodes_, position) > 0) {
      return miss("{} is matched already", label_of(node));
    }
    std::vector<Text> inputs = without_absent_tail(node.inputs);
    if (try_wiring(wanted, position, inputs)) return true;
    if (!is_commutative(node) || inputs.size() != 2 || inputs[0] == inputs[1]) return false;
    std::swap(inputs[0], inputs[1]);
    return try_wiring(wanted, position, inputs);
  }

  bool try_wiring(const proto::Node& wanted, int position, const std::vector<Text>& inputs) {
    const proto::Node& node = graph_.node(position);
    const size_t known = images_.size();
    const std::vector<Text> wanted_inputs = without_absent_tail(wanted.inputs);
    bool fits = inputs.size() == wanted_inputs.size() ||
                miss("{} has {} inputs, expected {}", label_of(node), inputs.size(), wanted_inputs.size());
    for (size_t i = 0; fits && i < wanted.outputs.size(); ++i) {
      fits = wanted.outputs[i].empty() ||
             bind(wanted.outputs[i], i < node.outputs.size() ? node.outputs[i] : "", node);
    }
    for (size_t i = 0; fits && i < inputs.size(); ++i) fits = bind(wanted_inputs[i], inputs[i], node);
    if (fits && has_attributes_of(wanted, node)) {
      nodes_.push_back(position);
      if (go_on()) return true;
      nodes_.pop_back();
    }
    images_.resize(known);
    return false;
  }

  bool bind(Text own, Text tensor, const proto::Node& node) {
    if (const std::optional<Text> image = own.empty() ? std::optional(own) : image_of(own)) {
      return *image == tensor || miss("{} has `{}`, expected `{}`", label_of(node), tensor, *image);
    }
    if (const std::optional<Array> wanted = own_.constant(own)) {
      const std::optional<Array> found = graph_.constant(tensor);
      return (found && are_alike(*found, *wanted)) ||
             miss("{} reads {}, expected the constant {}", label_of(node),
                  found ? shown(*found) : formatted("`{}`", tensor), shown(*wanted));
    }
    images_.emplace_back(own, tensor);
    return true;
  }

  bool has_attributes_of(const proto::Node& wanted, const proto::Node& node) {
    if (wanted.attributes.empty() && node.attributes.empty() && own_.opsets == graph_.opsets) return true;
    std::map<std::string, std::string> found = attributes_of(node, graph_);
    std::map<std::string, std::string> expected = attributes_of(wanted, own_);
    for (const auto* given : {&node.attributes, &wanted.attributes}) {
      for (const auto& [name, attribute] : *given) {
        found.try_emplace(std::string(name), "none");
        expected.try_emplace(std::string(name), "none");
      }
    }
    // A default that only one of two opsets has is no difference.
    return std::ranges::all_of(expected, [&](const auto& entry) {
      const auto& [name, value] = entry;
      return !found.contains(name) || found.at(name) == value ||
             miss("{} has {} = {}, expected {}", label_of(node), name, found.at(name), value);
    });
  }

  void refuse_leaks(const Match& match) const {
    const std::unordered_set<int> members(match.nodes.begin(), match.nodes.end());
    for (const int position : match.nodes) {
      for (const Text tensor : graph_.node(position).outputs) {
        if (std::ranges::count(match.outputs, tensor) > 0 || graph_.kind(tensor) == Wiring::Kind::literal) {
          continue;
        }
        if (const std::optional<std::string> use = graph_.use_outside(tensor, members)) {
          fail(
              "{}: its result `{}` is inside the match that ends at `{}`, but is also read by {}; expected "
              "it among "
              "the pattern's outputs",
              label_of(graph_.node(position)), tensor, match.name, *use);
        }
      }
    }
  }

  Pattern& pattern_;
  const Wiring& own_;
  const Wiring& graph_;
  const std::vector<bool>& taken_;
  int start_ = 0;
  int tries_ = 0;
  std::vector<int> nodes_;                     // One for each step so far.
  std::vector<std::pair<Text, Text>> images_;  // The pattern's tensors, and the graph's that they stand for.
};

Pattern::Pattern(const std::filesystem::path& path)
    : model_(OnnxModel::load(path, Location::unknown())),
      wiring_(*model_, (*model_).graph, (*model_).model.opsets) {
  if (wiring_.graph.nodes.size() > most_pattern_nodes) {
    fail("got a pattern of {} nodes, expected at most {}", wiring_.size(), most_pattern_nodes);
  }
  plan_steps();
  for (const ValueInfo& input : model_.inputs()) {
    if (wiring_.readers(input.name).empty()) {
      fail("got the input `{}`, expected only those that the pattern reads", input.name);
    }
  }
}

void Pattern::plan_steps() {
  std::vector<bool> is_planned(wiring_.size());
  const auto is_open = [&](int node) {
    return !is_planned[node] &&
           !wiring_.constant(wiring_.node(node).outputs.empty() ? "" : wiring_.node(node).outputs[0]);
  };
  // Depth first, so that a wrong order of operands fails at once.
  const std::function<void(Step)> add = [&](Step step) {
    const proto::Node& node = wiring_.node(step.node);
    if (std::ranges::any_of(node.attributes,
                            [](const auto& entry) { return entry.second.graph != nullptr; })) {
      fail("got {}, expected no control flow in a pattern", label_of(node));
    }
    is_planned[step.node] = true;
    steps_.push_back(step);
    for (const Text input : node.inputs) {
      if (const std::optional<int> writer = wiring_.writer(input); writer && is_open(*writer)) {
        add({*writer, input, true});
      }
    }
  };
  if (wiring_.graph.outputs.empty()) fail("got a pattern with no outputs, expected at least one");
  for (const ValueInfo& output : wiring_.graph.outputs | std::views::reverse) {
    const std::optional<int> writer = wiring_.writer(output.name);
    if (!writer || wiring_.constant(output.name)) {
      fail("got the output `{}`, expected only those that the pattern computes", output.name);
    }
    if (steps_.empty()) add({*writer, output.name, true});
  }
  for (size_t done = 0; done < steps_.size();) {  // What leads only to other outputs is found forwards.
    const proto::Node& node = wiring_.node(steps_[done++].node);
    for (const auto* names : {&node.outputs, &node.inputs}) {
      for (const Text name : *names) {
        if (name.empty() || wiring_.constant(name)) continue;
        for (const int reader : wiring_.readers(name)) {
          if (is_open(reader)) add({reader, name, false});
        }
      }
    }
  }
  for (int node = 0; node < wiring_.size(); ++node) {
    if (is_open(node)) {
      fail("got {}, expected a pattern whose nodes are all connected", label_of(wiring_.node(node)));
    }
  }
}

std::vector<Match> Pattern::find(const Wiring& graph, std::vector<bool> taken) {
  std::vector<Match> matches;
  for (int position = 0; position < graph.size(); ++position) {
    if (graph.node(position).op != wiring_.node(steps_[0].node).op) continue;
    if (std::optional<Match> match = Attempt(*this, graph, taken).from(position)) {
      for (const int node : match->nodes) taken[node] = true;
      matches.push_back(*std::move(match));
    }
  }
  return matches;
}

std::string Pattern::nearest_miss() const {
  if (nearest_.matched >= 0) return "The nearest " + nearest_.reason;
  return formatted("The pattern ends with a {}, and the model has none",
                   type_of(wiring_.node(steps_[0].node)));
}

}  // namespace opsmith::detail
