// The edges of a model: its inputs, with their symbols, and its outputs.

#include "opsmith/importer/onnx.h"

#include <algorithm>

#include "opsmith/importer/translate/translator.h"

namespace opsmith {

using namespace detail;

namespace {

/// A model's names for sizes may be any text, and a symbol is an identifier.
class Symbols {
 public:
  Dim fresh(const std::string& text) {
    std::string name = as_identifier(text);
    if (name.starts_with('_')) name = "size" + name;  // The compiler's own start so.
    while (!taken_.insert(name).second) name += "_";
    return Dim(name);
  }

  Dim named(const std::string& text) {
    return named_.contains(text) ? named_.at(text) : named_[text] = fresh(text);
  }
  void fix(const std::string& text, const Dim& size) { named_.emplace(text, size); }
  void reserve(const Dim& size) {
    for (const std::string& symbol : size.symbols()) taken_.insert(symbol);
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, Dim> named_;
};

DType dtype_of(const ValueInfo& info, const char* what) {
  if (!info.dtype) {
    fail("{} `{}`: got the unsupported type {}, expected a tensor of bools, integers or floats", what,
         info.name, info.type.empty() ? "undefined" : info.type);
  }
  return *info.dtype;
}

std::optional<Shape> given_shape(const ImportOptions& options, const std::string& name) {
  if (options.values.contains(name)) return options.values.at(name).shape();
  return options.shapes.contains(name) ? std::optional(options.shapes.at(name)) : std::nullopt;
}

Symbols symbols_fixed_by(const ImportOptions& options, const std::vector<ValueInfo>& inputs) {
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &ValueInfo::name);
  const auto check_name = [&](const auto& entry) {
    if (std::ranges::count(names, entry.first) == 0) {
      fail("got the input `{}`, expected one of [{}]", entry.first, joined(names));
    }
  };
  std::ranges::for_each(options.shapes, check_name);
  std::ranges::for_each(options.values, check_name);
  Symbols symbols;
  for (const ValueInfo& input : inputs) {
    const std::optional<Shape> shape = given_shape(options, input.name);
    if (!shape) continue;
    for (const Dim& size : *shape) symbols.reserve(size);
    const std::optional<std::vector<DeclaredSize>> declared = input.shape;
    if (!declared) continue;
    if (shape->size() != declared->size()) {
      fail("input `{}`: got the shape {}, expected {} sizes", input.name, *shape, declared->size());
    }
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if ((*shape)[axis] != -1) symbols.fix((*declared)[axis].name, (*shape)[axis]);
    }
  }
  return symbols;
}

Shape shape_of(const ValueInfo& input, const ImportOptions& options, Symbols& symbols) {
  std::optional<Shape> shape = given_shape(options, input.name);
  if (!shape) {
    if (!input.shape) {
      throw InputsNeeded(
          formatted(
              "input `{0}`: got no rank, expected a shape; give one with --shape {0}=…, or in ImportOptions",
              input.name),
          {}, {}, {input.name});
    }
    shape.emplace();
    for (const auto& [value, name] : *input.shape) {
      shape->push_back(value >= 0 || name.empty() ? Dim(value) : symbols.named(name));
    }
  }
  for (int axis = 0; axis < shape->rank(); ++axis) {
    if ((*shape)[axis] == -1) (*shape)[axis] = symbols.fresh(formatted("{}_{}", input.name, axis));
  }
  return *shape;
}

Frame entry_frame(const OnnxModel& model, const ImportOptions& options, TypedBuilder& builder) {
  const OnnxFile& file = *model;
  const std::vector<ValueInfo> required = model.inputs();
  Symbols symbols = symbols_fixed_by(options, file.graph.inputs);
  Frame frame{.opsets = &file.model.opsets};
  for (const ValueInfo& input : file.graph.inputs) {
    if (std::ranges::count(required, input.name, &ValueInfo::name) == 0 &&
        !given_shape(options, input.name)) {
      continue;
    }
    if (input.name.empty() || frame.items.contains(input.name)) {
      fail("got the input name `{}`, expected a different one for each", input.name);
    }
    const DType dtype = dtype_of(input, "input");
    if (const auto value = options.values.find(input.name); value != options.values.end()) {
      if (value->second.dtype() != dtype) {
        fail("input `{}`: got {}, expected {}", input.name, value->second, dtype);
      }
      frame.items[input.name] = builder.weight(input.name, value->second);
    } else {
      frame.items[input.name] = builder.input(input.name, {dtype, shape_of(input, options, symbols)});
    }
  }
  return frame;
}

Graph translated(const OnnxModel& model, const ImportOptions& options) {
  const OnnxFile& file = *model;
  TypedBuilder builder;
  builder.site = {.name = "input", .origin = file.name};
  if (!file.graph.name.empty()) builder.graph().subgraphs[0].name = file.graph.name;
  Translator translator(file, builder);
  translator.refuse_unsupported_operators();
  for (const ValueInfo& output : file.graph.outputs) {
    if (!output.type.empty() && output.type != "tensor(undefined)") dtype_of(output, "output");
  }
  Items outputs;
  try {
    outputs = translator.translate(file.graph, entry_frame(model, options, builder));
  } catch (const Error& error) {
    if (options.save_graphs_path.empty() || !builder.has_failed_node()) throw;
    const Graph& graph = builder.graph();
    NodeTypes types(graph.nodes.size());
    std::ranges::transform(graph.nodes, types.begin(), &Node::types);
    fail("{}\n{}", error.what(),
         analysis_note(graph, types, {static_cast<int>(types.size()) - 1}, options.save_graphs_path));
  }
  Graph graph = std::move(builder.graph());
  graph.metadata = model.metadata();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = file.graph.outputs[i].name;
    if (std::ranges::count(graph.output_names, name) > 0) continue;
    if (outputs[i].value.is_absent()) {
      fail("output `{}`: got the unsupported type sequence or optional, expected a tensor", name);
    }
    graph.output_names.push_back(name);
    graph.subgraphs[0].outputs.push_back(outputs[i].value);
  }
  return graph;
}

}  // namespace

Graph import_onnx(const OnnxModel& model, const ImportOptions& options, Location caller) {
  try {
    return translated(model, options);
  } catch (const InputsNeeded&) {
    throw;
  } catch (const Error& error) {
    fail_at(caller, "{}: {}", (*model).name, error.what());
  } catch (const Undecided& undecided) {
    std::vector<std::string> flags;
    flags.reserve(undecided.values.size() + undecided.shapes.size());
    for (const std::string& name : undecided.values) flags.push_back(formatted("--value {}=…", name));
    for (const std::string& name : undecided.shapes) flags.push_back(formatted("--shape {}=…", name));
    throw InputsNeeded(
        formatted("{}\nThat depends on the model's inputs. Fix them with {}, or in ImportOptions",
                  undecided.reason, joined(flags, " ")),
        undecided.values, undecided.shapes, {});
  }
}

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options, Location caller) {
  return import_onnx(OnnxModel::load(path, caller), options, caller);
}

}  // namespace opsmith
