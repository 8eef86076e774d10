// A listing as a Graphviz picture.

#include <sstream>

#include "opsmith/graph/listing.h"

namespace opsmith::detail {
namespace {

/// Names come from the user, and Graphviz takes only well-formed UTF-8.
std::string in_quotes(const std::string& text) {
  std::string escaped = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c < ' ' || c > '~' ? '?' : c;
  }
  return escaped + "\"";
}

std::string parameter_shape(const Entry& entry) {
  return formatted("    {} [shape=ellipse, fillcolor=\"{}\", label={}];\n", in_quotes(entry.id),
                   entry.op == "Weight" ? "#eeeeee" : "#d5e8d4",
                   in_quotes(formatted("{}\n{}", entry.attributes.empty() ? entry.name : entry.attributes,
                                       entry.types[0])));
}

/// A fused kernel is a coloured box with a line for each member.
std::string operator_shape(const Entry& entry) {
  const bool is_fused = entry.members.size() > 1;
  std::string label = formatted("{} {}", entry.id, entry.op);
  for (const Node* member : entry.members) {
    label += "\n" + (is_fused ? formatted("{}: {}", member->name, operator_name(*member)) : member->name);
  }
  if (!entry.attributes.empty()) label += "\n" + entry.attributes;
  if (!entry.types.empty()) label += "\n" + entry.types[0].substr(entry.types[0].find("-> ") + 3);
  return formatted("    {} [shape=box, {}, label={}];\n", in_quotes(entry.id),
                   is_fused ? "peripheries=2, fillcolor=\"#ffe6cc\"" : "fillcolor=\"#dae8fc\"",
                   in_quotes(label));
}

std::string edges_into(const std::string& id, const std::vector<std::string>& arguments) {
  std::string text;
  for (size_t i = 0; i < arguments.size(); ++i) {
    // Several steps may write one buffer.
    std::istringstream writers(arguments[i]);
    for (std::string writer; std::getline(writers, writer, '|');) {
      if (!writer.starts_with('%')) continue;
      const size_t mark = std::min(writer.find('#'), writer.size());
      text += formatted("  {} -> {} [label=\" {}\", taillabel={}];\n", in_quotes(writer.substr(0, mark)),
                        in_quotes(id), i, in_quotes(writer.substr(mark)));
    }
  }
  return text;
}

}  // namespace

std::string to_dot(const Listing& listing) {
  std::string text =
      "digraph ir {\n  compound=true;\n  fontname=Helvetica;\n  node [style=filled, fontname=Helvetica];\n  "
      "edge [fontname=Helvetica];\n";
  std::string edges;
  for (size_t i = 0; i < listing.sections.size(); ++i) {
    const Section& section = listing.sections[i];
    text += formatted("  subgraph cluster_{} {{\n    label={};\n", i, in_quotes("@" + section.name));
    for (const Entry& entry : section.parameters) text += parameter_shape(entry);
    if (i == 0) {
      for (const Entry& entry : listing.weights) text += parameter_shape(entry);
    }
    for (const Entry& entry : section.entries) {
      text += operator_shape(entry);
      edges += edges_into(entry.id, entry.arguments);
      for (const int called : entry.sections) {
        edges += formatted("  {0} -> return{1} [lhead=cluster_{1}, style=dashed, color=\"#b85450\"];\n",
                           in_quotes(entry.id), called);
      }
    }
    text += formatted("    return{} [shape=plain, style=\"\", label=Return];\n  }}\n", i);
    edges += edges_into(formatted("return{}", i), section.outputs);
  }
  return text + edges + "}\n";
}

}  // namespace opsmith::detail
