#include "opsmith/compiler/lower/feedback.h"

#include <algorithm>
#include <set>

#include "opsmith/base/text.h"
#include "opsmith/graph/nodes.h"

namespace opsmith::detail {
namespace {

/// `to`, with its `*` as the one in `from` stands in `name`. Nothing, unless `name` matches `from`.
std::optional<std::string> renamed(const std::string& name, const std::string& from, std::string to) {
  const size_t star = from.find('*');
  if (star == std::string::npos) return name == from ? std::optional(to) : std::nullopt;
  if (name.size() + 1 < from.size() || !name.starts_with(from.substr(0, star)) ||
      !name.ends_with(from.substr(star + 1))) {
    return std::nullopt;
  }
  if (const size_t place = to.find('*'); place != std::string::npos) {
    to.replace(place, 1, name.substr(star, name.size() + 1 - from.size()));
  }
  return to;
}

std::optional<int> growing_axis(const TensorType& output, const TensorType& input) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::min(output.shape.rank(), input.shape.rank()); ++axis) {
    if (output.shape[axis] != input.shape[axis]) axes.push_back(axis);
  }
  if (output.dtype != input.dtype || output.shape.rank() != input.shape.rank() || axes.size() > 1 ||
      !output.layout.is_plain() || !input.layout.is_plain() ||
      (!axes.empty() && input.shape[axes[0]].is_constant())) {
    fail("got {} for {}, expected that type, or one that is longer along one symbolic axis", output, input);
  }
  return axes.empty() ? std::nullopt : std::optional(axes[0]);
}

/// A decoder has to make room for a cache before the step that fills it.
void refuse_sizes_from_data(const Graph& graph, const TensorType& output) {
  std::set<std::string> given;
  for (const int id : graph.subgraphs[0].parameters) {
    for (const Dim& size : graph.nodes[id].types[0].shape) {
      for (const std::string& symbol : size.symbols()) given.insert(symbol);
    }
  }
  for (const Dim& size : output.shape) {
    if (!std::ranges::all_of(size.symbols(),
                             [&](const std::string& symbol) { return given.contains(symbol); })) {
      fail("got {}, whose size depends on data, expected one that the inputs' shapes decide", output);
    }
  }
}

}  // namespace

std::vector<Feedback> find_feedback(const Graph& graph, const std::map<std::string, std::string>& names) {
  const Subgraph& entry = graph.subgraphs[0];
  std::vector<std::string> inputs;
  inputs.reserve(entry.parameters.size());
  for (const int id : entry.parameters) inputs.push_back(graph.nodes[id].name);

  std::vector<Feedback> all;
  for (const auto& [from, to] : names) {
    const size_t earlier = all.size();
    for (size_t output = 0; output < graph.output_names.size(); ++output) {
      const std::optional<std::string> name = renamed(graph.output_names[output], from, to);
      if (!name) continue;
      blaming(
          Location::unknown(), formatted("feeding `{}` back to `{}`", graph.output_names[output], *name),
          [&] {
            const size_t input = std::ranges::find(inputs, *name) - inputs.begin();
            if (input == inputs.size()) fail("got no such input, expected one of [{}]", joined(inputs));
            if (std::ranges::count(all, input, &Feedback::input) +
                    std::ranges::count(all, output, &Feedback::output) >
                0) {
              fail("got one of them in another pair too, expected each in one");
            }
            const TensorType& type = type_of(graph, entry.outputs[output]);
            refuse_sizes_from_data(graph, type);
            all.push_back({output, input,
                           growing_axis(type, graph.nodes[entry.parameters[input]].types[0]).value_or(0)});
          });
    }
    if (all.size() == earlier) {
      fail("got the output `{}` to feed back, expected one of [{}]", from, joined(graph.output_names));
    }
  }
  return all;
}

}  // namespace opsmith::detail
