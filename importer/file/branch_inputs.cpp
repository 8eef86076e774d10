#include "opsmith/importer/file/branch_inputs.h"

namespace opsmith::detail {
namespace {

using Readers = std::map<proto::Text, const proto::Graph*>;  // Null where there is no one branch.

void note_reads(const proto::Graph& graph, const proto::Graph* branch, bool is_main, Readers& readers) {
  const auto note = [&](proto::Text name) {
    const proto::Graph*& reader = readers.emplace(name, branch).first->second;
    if (reader != branch) reader = nullptr;
  };
  for (const ValueInfo& output : graph.outputs) note(output.name);
  for (const proto::Node& node : graph.nodes) {
    for (const proto::Text name : node.inputs) note(name);
    for (const auto& [name, attribute] : node.attributes) {
      const proto::Graph* inner = attribute.graph.get();
      if (inner == nullptr) continue;
      note_reads(*inner, is_main && node.op == "If" ? inner : branch, /*is_main=*/false, readers);
    }
  }
}

}  // namespace

Readers sole_readers(const proto::Graph& graph) {
  Readers readers;
  note_reads(graph, nullptr, /*is_main=*/true, readers);
  std::erase_if(readers, [](const auto& entry) { return entry.second == nullptr; });
  return readers;
}

}  // namespace opsmith::detail
