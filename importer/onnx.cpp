// The edges of a model: its inputs, with their symbols, and its outputs.

#include "opsmith/importer/onnx.h"

#include <algorithm>
#include <ranges>

#include "opsmith/importer/file/boundary.h"
#include "opsmith/importer/file/branch_inputs.h"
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

  /// The inputs that only one branch reads share names among themselves alone: see branch_inputs.h.
  Dim named(const std::string& text, const proto::Graph* branch = nullptr) {
    const auto key = std::pair(text, branch);
    return named_.contains(key) ? named_.at(key) : named_[key] = fresh(text);
  }
  bool is_common(const std::string& text) const { return named_.contains({text, nullptr}); }
  void fix(const std::string& text, const Dim& size) { named_.emplace(std::pair(text, nullptr), size); }
  void reserve(const Dim& size) {
    for (const std::string& symbol : size.symbols()) taken_.insert(symbol);
  }

 private:
  std::set<std::string> taken_;
  std::map<std::pair<std::string, const proto::Graph*>, Dim> named_;
};

DType dtype_of(const ValueInfo& info, std::string_view what) {
  const bool has_maps = info.type.find("map(") != std::string::npos;
  if (!info.dtype || info.type.find("seq(seq") != std::string::npos ||
      (has_maps && (what == "input" || !info.type.starts_with("seq(map")))) {
    fail("{} `{}`: got the unsupported type {}, expected a tensor, or a sequence or an optional of those",
         what, info.name, info.type.empty() ? "undefined" : info.type);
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
    const auto is_its_part = [&](const ValueInfo& input) {
      return part_named(input, entry.first).has_value();
    };
    if (std::ranges::count(names, entry.first) == 0 && std::ranges::none_of(inputs, is_its_part)) {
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

Shape shape_of(const ValueInfo& input, const ImportOptions& options, Symbols& symbols,
               const proto::Graph* branch) {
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
    for (const auto& [value, name, denotation] : *input.shape) {
      shape->push_back(value >= 0 || name.empty() ? Dim(value) : symbols.named(name, branch));
    }
  }
  for (int axis = 0; axis < shape->rank(); ++axis) {
    if ((*shape)[axis] == -1) (*shape)[axis] = symbols.fresh(formatted("{}_{}", input.name, axis));
  }
  return *shape;
}

Value tensor_input(const ValueInfo& input, const ImportOptions& options, Symbols& symbols,
                   TypedBuilder& builder, const proto::Graph* branch = nullptr) {
  const DType dtype = dtype_of(input, "input");
  const auto value = options.values.find(input.name);
  if (value == options.values.end()) {
    return builder.input(input.name, {dtype, shape_of(input, options, symbols, branch)});
  }
  if (value->second.dtype() != dtype) {
    fail("input `{}`: got {}, expected {}", input.name, value->second, dtype);
  }
  return builder.weight(input.name, value->second);
}

/// A sequence or an optional.
Item counted_input(const ValueInfo& input, const ImportOptions& options, Symbols& symbols,
                   TypedBuilder& builder) {
  constexpr Number most_tensors = 4096;
  const auto given = options.values.find(count_name(input));
  if (given == options.values.end()) {
    throw Undecided{formatted("input `{}`: got a {}, expected a number of tensors", input.name, input.type),
                    {count_name(input)}};  // NOLINT(bugprone-std-exception-baseclass)
  }
  const Number count = given->second.get(0, Location::unknown());
  if (count == -1 && is_optional_value(input)) return {};
  if (is_sequence(input) ? count < 0 || count > most_tensors : count != 1) {
    fail("input `{}`: got {} tensors, expected {}", input.name, count,
         is_sequence(input) ? formatted("0 to {}", most_tensors) : "1");
  }
  Values tensors;
  while (tensors.size() < count) {
    tensors.push_back(tensor_input(element_of(input, tensors.size()), options, symbols, builder));
  }
  return is_sequence(input) ? Item(tensors) : Item(tensors[0]);
}

/// `own` is its shape outside of its branch.
Shape shape_in_branch(const ValueInfo& input, Shape own, Symbols& symbols) {
  for (size_t axis = 0; input.shape && axis < own.size(); ++axis) {
    const std::string& name = (*input.shape)[axis].name;
    if (!own[axis].is_constant() && !name.empty() && symbols.is_common(name)) own[axis] = symbols.named(name);
  }
  return own;
}

Frame entry_frame(const OnnxModel& model, const ImportOptions& options, TypedBuilder& builder,
                  Translator& translator) {
  const OnnxFile& file = *model;
  const std::vector<ValueInfo> required = model.inputs();
  Symbols symbols = symbols_fixed_by(options, file.graph.inputs);
  Frame frame{.opsets = &file.model.opsets};
  auto inputs = file.graph.inputs | std::views::filter([&](const ValueInfo& input) {
                  return std::ranges::count(required, input.name, &ValueInfo::name) > 0 ||
                         given_shape(options, input.name);
                });
  std::map<proto::Text, const proto::Graph*> branches = sole_readers(file.graph);
  for (const ValueInfo& input : inputs) {
    if (is_counted(input) || !input.shape || given_shape(options, input.name)) {
      branches.erase(input.name);
    } else if (!branches.contains(input.name)) {
      for (const DeclaredSize& size : input.shape.value_or(std::vector<DeclaredSize>())) {
        if (size.value < 0 && !size.name.empty()) symbols.named(size.name);
      }
    }
  }
  for (const ValueInfo& input : inputs) {
    if (input.name.empty() || frame.items.contains(input.name)) {
      fail("got the input name `{}`, expected a different one for each", input.name);
    }
    dtype_of(input, "input");
    const proto::Graph* branch = branches.contains(input.name) ? branches.at(input.name) : nullptr;
    Item& item = frame.items[input.name] = is_counted(input)
                                               ? counted_input(input, options, symbols, builder)
                                               : tensor_input(input, options, symbols, builder, branch);
    item.is_text = holds_strings(input);
    if (branch != nullptr) {
      translator.shapes_on_entry[branch][input.name] =
          shape_in_branch(input, builder.type(item.value).shape, symbols);
    }
  }
  return frame;
}

void add_output(const ValueInfo& info, const Item& item, TypedBuilder& builder) {
  const auto add = [&](const std::string& name, Value value) {
    builder.graph().output_names.push_back(name);
    builder.graph().subgraphs[0].outputs.push_back(value);
  };
  if (item.is_text != holds_strings(info)) {
    fail("output `{}`: got {}, expected the declared type {}", info.name,
         item.is_text ? "strings" : "numbers", info.type);
  }
  if (!is_counted(info)) {
    if (item.value.is_absent()) {
      fail("output `{}`: got a sequence or no value, expected it to be declared as one", info.name);
    }
    add(info.name, item.value);
    return;
  }
  if (const std::optional<JoinedSequence>& joined = item.joined) {
    add(info.name + "[all]", joined->elements);
    add(info.name + "[axis]", builder.scalar(joined->axis));
    if (!joined->is_stacked) add(info.name + "[ends]", joined->all_ends(builder));
    return;
  }
  const Values tensors = item.is_sequence() ? item.list(builder)
                         : item.is_absent() ? Values()
                                            : Values{item.value};
  add(count_name(info), builder.scalar(item.is_absent() ? -1 : std::ssize(tensors)));
  for (size_t i = 0; i < tensors.size(); ++i) add(element_of(info, i).name, tensors[i]);
}

Graph translated(const OnnxModel& model, const ImportOptions& options, bool may_join_sequences = true) {
  const OnnxFile& file = *model;
  TypedBuilder builder(options);
  builder.site = {.name = "input", .origin = file.name};
  if (!file.graph.name.empty()) builder.graph().subgraphs[0].name = file.graph.name;
  Translator translator(file, builder);
  translator.may_join_sequences = may_join_sequences;
  translator.refuse_unsupported_operators();
  for (const ValueInfo& output : file.graph.outputs) {
    if (!output.type.empty() && output.type != "tensor(undefined)") dtype_of(output, "output");
  }
  Items outputs;
  try {
    outputs = translator.translate(file.graph, entry_frame(model, options, builder, translator));
  } catch (const Error& error) {
    // What follows a loop may need each tensor of a sequence on its own, which only unrolling gives.
    if (translator.has_joined_sequences) return translated(model, options, /*may_join_sequences=*/false);
    if (options.save_graphs_path.empty() || !builder.has_failed_node()) throw;
    const Graph& graph = builder.graph();
    NodeTypes types(graph.nodes.size());
    std::ranges::transform(graph.nodes, types.begin(), &Node::types);
    fail("{}\n{}", error.what(),
         analysis_note(graph, types, {static_cast<int>(types.size()) - 1}, options.save_graphs_path));
  }
  std::set<std::string> seen;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (seen.insert(file.graph.outputs[i].name).second) {
      add_output(file.graph.outputs[i], outputs[i], builder);
    }
  }
  if (Values values = builder.graph().subgraphs[0].outputs; !values.empty()) {
    values[0] = builder.with_assumptions_checked(values[0]);
    builder.graph().subgraphs[0].outputs = values;
  }
  builder.graph().metadata = model.metadata();
  return std::move(builder.graph());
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
    InputsNeeded needed(
        formatted("{}\nThat depends on the model's inputs. Fix them with {}, or in ImportOptions",
                  undecided.reason, joined(flags, " ")),
        undecided.values, undecided.shapes, {});
    needed.questions = undecided.questions;
    throw InputsNeeded(std::move(needed));
  }
}

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options, Location caller) {
  return import_onnx(OnnxModel::load(path, caller), options, caller);
}

}  // namespace opsmith
