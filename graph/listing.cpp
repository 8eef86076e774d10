#include "opsmith/graph/listing.h"

#include <algorithm>

#include "opsmith/graph/sources.h"

namespace opsmith::detail {
namespace {

bool is_parameter(const Node& node) {
  return node.kind == Node::Kind::parameter || node.kind == Node::Kind::weight;
}

std::string attributes_text(const Node& node) {
  std::vector<std::string> items;
  for (const auto& [name, value] : node.attributes) items.push_back(formatted("{}: {}", name, value));
  if (node.impl_mode == ImplMode::high_precision) items.emplace_back("impl_mode: high_precision");
  if (node.value && node.value->size() == 1) {
    items.push_back(formatted("value: {}", Attribute(node.value->get(0))));
  }
  return joined(items);
}

std::string sources_text(const Entry& entry, SourceMode mode, SourceLines& sources) {
  const bool is_fused = entry.members.size() > 1;
  std::string text = is_fused ? "      # Corresponding code candidate:\n" : "";
  for (const Node* member : entry.members) {
    if (is_fused) text += formatted("      - {}\n", label_of(*member));
    const char* indent = is_fused ? "        " : "      ";
    if (!member->scope.empty()) text += formatted("{}# Scope: {}\n", indent, member->scope);
    if (!member->origin.empty()) text += formatted("{}# From {}\n", indent, member->origin);
    for (const Location& location : member->trace) {
      text += formatted("{}{}\n", indent, sources.quoted(location));
      if (mode == SourceMode::line) break;
    }
  }
  return text;
}

std::string braced(const std::string& attributes) {
  return attributes.empty() ? "" : " {" + attributes + "}";
}

/// The sections that failed come last and deepest last, so that the last arrow is the culprit.
std::multimap<int, const Section*> in_order_of_arrows(const Listing& listing) {
  std::multimap<int, const Section*> ordered;
  for (const Section& section : listing.sections) {
    int depth = 0;
    for (const Entry& entry : section.entries) depth = entry.arrow.value_or(depth);
    ordered.emplace(depth, &section);
  }
  return ordered;
}

std::string header_of(const Listing& listing) {
  std::string text = formatted("#IR entry      : @{}\n#Total subgraphs: {}\n", listing.sections[0].name,
                               listing.sections.size());
  if (!listing.options.empty()) text += "\n#Options:\n";
  for (const auto& [name, value] : listing.options) text += formatted("{}: {}\n", name, value);
  std::vector<Entry> parameters = listing.sections[0].parameters;
  parameters.insert(parameters.end(), listing.weights.begin(), listing.weights.end());
  text += formatted("\n#Total params  : {}\n", parameters.size());
  for (const Entry& entry : parameters) {
    text += formatted("{}: {} {}{}\n", entry.id, entry.types[0], entry.op == "Weight" ? "weight" : "input",
                      braced(entry.attributes));
  }
  std::map<std::string, int> counts;
  size_t total = 0;
  for (const Section& section : listing.sections) {
    for (const Entry& entry : section.entries) ++counts[entry.op];
    total += section.entries.size();
  }
  text += formatted("\n#Total nodes   : {}\n", total);
  for (const auto& [op, count] : counts) text += formatted("{}: {}\n", op, count);
  return text;
}

}  // namespace

std::string signature_text(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
  const auto tuple = [](const std::vector<std::string>& types) {
    return types.empty() ? "()" : "(<" + joined(types, ">, <") + ">)";
  };
  return tuple(inputs) + " -> " + tuple(outputs);
}

std::string arrow_line(int depth) { return formatted("#------------------------> {}\n", depth); }

Listing list_graph(const Graph& graph, const NodeTypes& types, const std::vector<int>& failed) {
  Listing listing;
  std::map<std::string, int> uses;
  for (const Subgraph& subgraph : graph.subgraphs) {
    const int earlier = uses[subgraph.name]++;
    listing.sections.push_back({earlier == 0 ? subgraph.name : formatted("{}.{}", subgraph.name, earlier)});
  }
  std::vector<std::string> ids;
  const auto id_of = [&](Value value) {
    return value.is_absent()   ? "None"
           : value.output == 0 ? ids[value.node]
                               : formatted("{}#{}", ids[value.node], value.output);
  };
  const auto type_text = [&](Value value) {
    return value.is_absent()                              ? "None"
           : value.output < std::ssize(types[value.node]) ? to_string(types[value.node][value.output])
                                                          : "null";
  };
  int parameter_count = 0;
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    ids.push_back(is_parameter(node) ? formatted("%para{}_{}", ++parameter_count, as_identifier(node.name))
                                     : formatted("%{}", id - parameter_count));
    Entry entry{ids.back(), node.name, operator_name(node), {}, node.subgraphs, attributes_text(node),
                {},         {&node}};
    if (const auto depth = std::ranges::find(failed, id); depth != failed.end()) {
      entry.arrow = depth - failed.begin();
    }
    Section& section = listing.sections[node.owner];
    if (is_parameter(node)) {
      entry.types = {
          formatted("<{}>", types[id].empty() && node.value ? to_string(*node.value) : type_text({id}))};
      (node.value ? listing.weights : section.parameters).push_back(entry);
      continue;
    }
    std::vector<std::string> inputs;
    for (const Value& parent : node.parents) {
      entry.arguments.push_back(id_of(parent));
      inputs.push_back(type_text(parent));
    }
    std::vector<std::string> outputs = {type_text({id})};
    for (int output = 1; output < std::ssize(types[id]); ++output) outputs.push_back(type_text({id, output}));
    entry.types = {signature_text(inputs, outputs)};
    section.entries.push_back(std::move(entry));
  }
  for (size_t i = 0; i < graph.subgraphs.size(); ++i) {
    for (const Value& output : graph.subgraphs[i].outputs) {
      listing.sections[i].outputs.push_back(id_of(output));
    }
  }
  return listing;
}

Listing list_graph(const Graph& graph) {
  NodeTypes declared(graph.nodes.size());
  std::ranges::transform(graph.nodes, declared.begin(), &Node::types);
  return list_graph(graph, declared);
}

std::string to_ir(const Listing& listing, SourceMode mode) {
  SourceLines sources;
  std::string text = header_of(listing);
  for (const auto& [place, listed] : in_order_of_arrows(listing)) {
    const Section& section = *listed;
    std::vector<std::string> parameters;
    parameters.reserve(section.parameters.size());
    for (const Entry& entry : section.parameters) parameters.push_back(entry.id);
    if (&section == listing.sections.data()) {
      for (const Entry& entry : listing.weights) parameters.push_back(entry.id);
    }
    text += formatted("\nsubgraph @{}({}) {{\n", section.name, joined(parameters));
    for (const Entry& entry : section.entries) {
      std::vector<std::string> arguments;
      arguments.reserve(entry.sections.size() + entry.arguments.size());
      for (const int called : entry.sections) arguments.push_back("@" + listing.sections[called].name);
      arguments.insert(arguments.end(), entry.arguments.begin(), entry.arguments.end());
      if (const std::optional<int> depth = entry.arrow) text += arrow_line(*depth);
      text += formatted("  {}({}) = {}({}){}\n", entry.id, entry.name, entry.op, joined(arguments),
                        braced(entry.attributes));
      for (const std::string& types : entry.types) text += formatted("      : {}\n", types);
      text += sources_text(entry, mode, sources);
    }
    text += formatted("  Return({})\n}}\n", joined(section.outputs));
  }
  return text;
}

}  // namespace opsmith::detail
