// A replacement is a new node that takes over the names of a match's outputs. The match's own nodes stay
// until the compiler removes dead ones, so that the importer can hold the new node to their types.

#include <algorithm>

#include "opsmith/importer/edit/modules.h"
#include "opsmith/importer/edit/patterns.h"
#include "opsmith/importer/file/torch_metadata.h"
#include "opsmith/importer/translate/translator.h"

namespace opsmith {

using namespace detail;
using proto::Text;

namespace {

struct Search {
  const Replacement& replacement;
  Operator op;
  std::unique_ptr<Pattern> pattern;
  bool is_of_a_type = false;
  int count = 0;
};

bool has_type(const proto::Node& node, const std::string& type) {
  return !node.substitute &&
         (node.op == type ||
          type == formatted("{}::{}", node.domain.empty() ? onnx_domain : node.domain, node.op));
}

/// The operator need not take an attribute that only repeats its default.
proto::Attributes telling_attributes(const proto::Node& node, const Wiring& graph, const Operator& op) {
  proto::Attributes attributes = node.attributes;
  const int opset = opset_of(node, graph.opsets);
  const std::optional<std::string> own = operator_for(node, opset);
  if (!own) return attributes;
  for (const auto& [name, type, default_value] : find_operator(*own, Location::unknown(), opset).parameters) {
    if (!default_value) continue;
    const bool is_taken = std::ranges::count(op.parameters, name, &OpParameter::name) > 0;
    const auto given = attributes.find(name);
    if (given == attributes.end()) continue;
    const std::optional<Attribute>& value = given->second.plain;
    if (!is_taken && value && type.show(*value) == type.show(*default_value)) attributes.erase(given);
  }
  return attributes;
}

std::vector<Match> matches_in(const Wiring& graph, Search& search, const std::vector<bool>& taken) {
  if (search.pattern) return search.pattern->find(graph, taken);
  if (!search.is_of_a_type) return find_module_calls(graph, search.replacement.what, search.op);
  std::vector<Match> matches;
  for (int position = 0; position < graph.size(); ++position) {
    const proto::Node& node = graph.node(position);
    if (!has_type(node, search.replacement.what)) continue;
    Match match{
        {position}, name_for(node), node.inputs, node.outputs, telling_attributes(node, graph, search.op)};
    while (match.outputs.size() > 1 && !graph.use_outside(match.outputs.back(), {})) match.outputs.pop_back();
    matches.push_back(std::move(match));
  }
  return matches;
}

class Replacer {
 public:
  Replacer(OnnxFile& file, std::vector<Search>& searches) : file_(file), searches_(searches) {}

  proto::Graph rewritten(const proto::Graph& graph, const proto::Opsets& opsets,
                         const Wiring* outer = nullptr) {
    const Wiring wiring(file_, graph, opsets, outer);
    std::vector<std::vector<proto::Node>> places;  // What takes the place of each node.
    places.reserve(graph.nodes.size());
    for (const proto::Node& node : graph.nodes) places.push_back({node});
    std::vector<bool> taken(graph.nodes.size());
    for (Search& search : searches_) {
      const auto find = [&] { return matches_in(wiring, search, taken); };
      for (const Match& match : blaming(Location::unknown(), "replacing " + search.replacement.what, find)) {
        if (std::ranges::any_of(match.nodes, [&](int node) { return taken[node]; })) continue;
        for (const int node : match.nodes) taken[node] = true;
        substitute(wiring, match, search, places);
      }
    }
    proto::Graph result{graph.name, graph.doc, {}, graph.initializers, graph.inputs, graph.outputs};
    for (size_t position = 0; position < places.size(); ++position) {
      for (proto::Node& node : places[position]) {
        for (auto& [name, attribute] : node.attributes) {
          if (attribute.graph && !taken[position]) {
            attribute.graph = std::make_shared<proto::Graph>(rewritten(*attribute.graph, opsets, &wiring));
          }
        }
        result.nodes.push_back(std::move(node));
      }
    }
    return result;
  }

 private:
  void substitute(const Wiring& graph, const Match& match, Search& search,
                  std::vector<std::vector<proto::Node>>& places) {
    const auto& [what, op, attributes] = search.replacement;
    proto::Node made{file_.keep(match.name),
                     file_.keep(op),
                     "",
                     "",
                     match.inputs,
                     match.outputs,
                     match.attributes,
                     graph.node(match.nodes.back()).metadata};
    for (const auto& [name, value] : attributes) made.attributes[file_.keep(name)] = {.plain = value};

    const std::unordered_set<int> members(match.nodes.begin(), match.nodes.end());
    const bool keeps_originals = std::ranges::all_of(match.nodes, [&](int position) {
      return is_supported(graph.node(position), graph.opsets) ||
             function_for(graph.node(position), file_.model) != nullptr;
    });
    std::unordered_map<Text, Text> renamed;
    std::vector<std::string> uses;
    for (const Text output : match.outputs) {
      if (!output.empty()) renamed[output] = file_.keep(formatted("{} (replaced)", output));
      if (keeps_originals) made.inputs.push_back(renamed[output]);
      uses.push_back(
          formatted("`{}` for {}", output, graph.use_outside(output, members).value_or("nothing")));
    }
    for (const int position : match.nodes) {
      proto::Node& original = places[position][0];
      original.name = file_.keep(name_for(original) + " (replaced)");
      original.metadata.clear();
      for (auto* names : {&original.inputs, &original.outputs}) {
        for (Text& name : *names) name = renamed.contains(name) ? renamed.at(name) : name;
      }
      if (!keeps_originals) places[position].clear();
    }
    made.substitute = std::make_shared<proto::Substitute>(
        proto::Substitute{what.ends_with(".onnx") ? std::filesystem::path(what).filename().string() : what,
                          made.inputs.size() - match.inputs.size(), joined(uses)});
    places[match.nodes.back()].push_back(std::move(made));

    ReplacedNode& record = file_.replaced_nodes.emplace_back(ReplacedNode{what, op, match.name});
    for (const Text output : match.outputs) {
      if (&graph.graph == &file_.graph && !output.empty()) record.outputs.emplace_back(output);
    }
    ++search.count;
  }

  OnnxFile& file_;
  std::vector<Search>& searches_;
};

[[noreturn]] void refuse_absence(const OnnxFile& file, const Search& search) {
  const std::string& what = search.replacement.what;
  if (search.pattern) {
    fail("replacing {}: got no match, expected at least one. {}", what, search.pattern->nearest_miss());
  }
  std::set<std::string> types;
  std::set<std::string> classes;
  for_each_node(file, [&](const proto::Node& node) {
    types.insert(type_of(node));
    for (const TorchModule& module : modules_of(node)) {
      classes.emplace(module.type.substr(module.type.rfind('.') + 1));
    }
  });
  if (search.is_of_a_type || classes.contains(what)) {
    fail("replacing {}: got only instances that are replaced already or unused, expected at least one other",
         what);
  }
  std::vector<std::string> names(types.begin(), types.end());
  names.insert(names.end(), classes.begin(), classes.end());
  fail("replacing {}: got no instance, expected at least one{}\n  Its operators: {}\n  Its modules: {}", what,
       spelling_advice(what, names), joined(types),
       classes.empty() ? "none are recorded; torch.onnx.export does that with dynamo=True" : joined(classes));
}

/// Whether only a run can tell if two sizes that are written differently are the same.
bool may_agree(const Dim& a, const Dim& b) {
  const auto is_plain = [](const Dim& size) {
    return size.is_constant() || (is_identifier(to_string(size)) && !to_string(size).starts_with('_'));
  };
  return a == b || (!(a - b).is_constant() && !(is_plain(a) && is_plain(b)));
}

}  // namespace

Items detail::fitted(TypedBuilder& builder, const proto::Node& node, Items results, const Items& originals) {
  const std::string subject = formatted("node `{}`: {}", node.name, node.op);
  if (results.size() < node.outputs.size()) {
    fail("{} gives {} results, expected {}, since these are read elsewhere: {}", subject, results.size(),
         node.outputs.size(), node.substitute->uses);
  }
  for (size_t i = 0; i < originals.size(); ++i) {
    if (originals[i].is_absent()) continue;
    const TensorType got = builder.type(results[i].tensor());
    const TensorType wanted = builder.type(originals[i].tensor());
    if (got.dtype != wanted.dtype || !std::ranges::equal(got.shape, wanted.shape, may_agree)) {
      fail("{} gives {} as `{}`, expected {}, as {} does", subject, got, node.outputs[i], wanted,
           node.substitute->what);
    }
    if (got.shape != wanted.shape) {
      results[i] = builder.step("ShapedLike", {results[i].value, originals[i].value})[0];
    }
  }
  return results;
}

OnnxModel OnnxModel::with_replacements(const std::vector<Replacement>& replacements, Location caller) const {
  if (replacements.empty()) return *this;
  return blaming(caller, file_->name, [&] {
    std::vector<Search> searches;
    for (const Replacement& replacement : replacements) {
      blaming(Location::unknown(), "replacing " + replacement.what, [&] {
        if (replacement.what.empty()) fail("got an empty name, expected an operator, a module or a pattern");
        Search& search =
            searches.emplace_back(Search{replacement, find_operator(replacement.op, Location::unknown())});
        if (replacement.what.ends_with(".onnx")) search.pattern = std::make_unique<Pattern>(replacement.what);
        for_each_node(*file_, [&](const proto::Node& node) {
          search.is_of_a_type |= has_type(node, replacement.what);
        });
      });
    }
    const std::shared_ptr<OnnxFile> file = OnnxFile::derived_from(file_);
    Replacer replacer(*file, searches);
    file->graph = replacer.rewritten(file->graph, file->model.opsets);
    for (proto::Function& function : file->model.functions) {
      function.body = replacer.rewritten(function.body, function.opsets);
    }
    for (const Search& search : searches) {
      if (search.count == 0) refuse_absence(*file_, search);
    }
    return OnnxModel(file);
  });
}

}  // namespace opsmith
