#include "opsmith/dsl/stage.h"

#include <unordered_set>

#include "opsmith/base/text.h"

namespace opsmith::detail {

std::vector<Dim> new_indices(const std::vector<Dim>& extents, std::string_view name) {
  std::vector<Dim> indices;
  indices.reserve(extents.size());
  for (const Dim& extent : extents) indices.push_back(new_index(name, extent));
  return indices;
}

std::vector<Expr> reads_of(const Tensor& tensor) {
  if (tensor->is_placeholder()) return {};
  std::vector<Expr> nodes = post_order({tensor->value()});
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::read; });
  return nodes;
}

std::vector<Tensor> stages_of(const std::vector<Tensor>& results) {
  struct Visit {
    Tensor tensor;
    std::vector<Expr> reads;
    size_t next = 0;
  };
  std::vector<Tensor> order;
  std::unordered_set<const Stage*> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Tensor& tensor) {
    if (seen.insert(stage_of(tensor)).second) path.push_back({tensor, reads_of(tensor)});
  };
  for (const Tensor& result : results) {
    enter(result);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next < visit.reads.size()) {
        enter(tensor_of(visit.reads[visit.next++]));
      } else {
        order.push_back(visit.tensor);
        path.pop_back();
      }
    }
  }
  return order;
}

std::string describe_stages(const std::vector<Tensor>& results) {
  std::unordered_map<const Stage*, std::string> names;
  const auto name_of = [&](const Tensor& tensor) { return names.at(stage_of(tensor)); };
  std::string text;
  for (const Tensor& tensor : stages_of(results)) {
    const std::string name =
        tensor->is_placeholder() ? tensor.name() : formatted("{}#{}", tensor.name(), names.size());
    names[stage_of(tensor)] = name;
    text += formatted("{}: {}{}\n", name, tensor,
                      tensor.location().known() ? "  // " + to_string(tensor.location()) : "");
    if (tensor->is_placeholder()) continue;
    std::vector<std::string> definitions;
    std::string value = to_strings({tensor->value()}, definitions, name_of)[0];
    if (const Reduce* reduce = tensor->reduction()) {
      value = formatted("reduce {} over [{}] < {} of {}", traits(reduce->combine).name, joined(reduce->axes),
                        Shape(extents_of(reduce->axes)), value);
    }
    for (const std::string& definition : definitions) text += formatted("  {}\n", definition);
    text += formatted("  [{}] = {}\n", joined(tensor->indices), value);
  }
  return text;
}

}  // namespace opsmith::detail
