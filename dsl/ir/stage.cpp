#include "opsmith/dsl/ir/stage.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/index_names.h"

namespace opsmith::detail {

namespace {

/// Visits the formulas of a stage, const or not, and then its inner axes.
template <class AnyStage, class OnFormula, class OnAxis>
void for_each_part(AnyStage& stage, const OnFormula& on_formula, const OnAxis& on_axis) {
  std::visit(
      [&]<class Kind>(Kind& body) {
        if constexpr (requires { body.value; }) on_formula(body.value);
        if constexpr (requires { body.initial; }) on_formula(body.initial);
        if constexpr (requires { body.edge; }) on_formula(body.edge);
        if constexpr (requires { body.limit; }) on_formula(body.limit);
        if constexpr (requires { body.positions; }) std::ranges::for_each(body.positions, on_formula);
        if constexpr (requires { body.pieces; }) std::ranges::for_each(body.pieces, on_formula);
        if constexpr (requires { body.terms; }) {
          std::ranges::for_each(body.terms, on_formula);
          for (auto& loaded : body.loaded) on_formula(loaded.value);
        }
        if constexpr (requires { body.emitted; }) {
          for (auto* list : {&body.first, &body.current, &body.next, &body.emitted}) {
            std::ranges::for_each(*list, on_formula);
          }
          on_formula(body.position);
        }
        if constexpr (requires { body.axes; }) std::ranges::for_each(body.axes, on_axis);
      },
      stage.body);
  std::ranges::for_each(stage.requirements, on_formula);
}

/// `texts` are those of `stage.formulas()`.
std::string describe_body(const Stage& stage, const std::vector<std::string>& texts) {
  const std::string over =
      formatted("[{}] < {}", joined(stage.inner_axes()), Shape(extents_of(stage.inner_axes())));
  if (const Reduce* reduce = stage.reduction()) {
    return formatted("reduce {} over {} of {}", traits(reduce->combine).name, over, texts[0]);
  }
  if (const auto* scan = stage.as<Scan>()) {
    return formatted("scan {} along {} of {}", traits(scan->combine).name, stage.indices[scan->axis],
                     texts[0]);
  }
  if (const auto* scatter = stage.as<Scatter>()) {
    return formatted("{}, then over {} at [{}] {}= {}", texts[1], over,
                     joined(std::span(texts).subspan(2, scatter->positions.size())),
                     scatter->combine ? traits(*scatter->combine).name : "", texts[0]);
  }
  const auto list = [&](size_t first, size_t count) {
    return joined(std::span(texts).subspan(first, count));
  };
  if (const auto* reduce = stage.as<GeneralReduce>()) {
    const size_t count = reduce->terms.size();
    return formatted("reduce {} over {} of {}{}", name_of(reduce->combine, reduce->combiner), over,
                     list(0, count),
                     reduce->loaded.empty() ? ""
                                            : formatted(" where {} = {}", joined(stage.loaded_indices()),
                                                        list(count, reduce->loaded.size())));
  }
  if (const auto* loop = stage.as<Recurrence>()) {
    const size_t count = loop->first.size();
    return formatted("for {} over {}{}: ({}) from ({}) becomes ({}) and emits ({})",
                     texts[(3 * count) + loop->emitted.size()], over, loop->is_reversed ? ", backwards" : "",
                     list(count, count), list(0, count), list(2 * count, count),
                     list(3 * count, loop->emitted.size()));
  }
  if (const auto* component = stage.as<Component>()) {
    return formatted("result {} of {}", component->number, texts[0]);
  }
  if (stage.as<Carried>() != nullptr) return "carried";
  if (stage.as<Table>() != nullptr) return "a table";
  if (stage.as<Join>() != nullptr) return formatted("join over {} of {}", over, joined(texts));
  if (stage.as<Suppress>() != nullptr) return formatted("suppress over {} by {}", over, joined(texts));
  return stage.as<Sort>() != nullptr ? formatted("sort {} by {}", over, texts[0]) : texts[0];
}

}  // namespace

const Expr& Stage::value() const {
  return std::visit(
      [&](const auto& kind) -> const Expr& {
        if constexpr (requires { kind.value; }) return kind.value;
        throw InternalError(formatted("`{}` has no one formula", name));
      },
      body);
}

std::vector<Expr> Stage::formulas() const {
  std::vector<Expr> all;
  for_each_part(*this, [&](const Expr& formula) { all.push_back(formula); }, [](const Dim&) {});
  return all;
}

std::vector<Dim> Stage::inner_axes() const {
  std::vector<Dim> all;
  for_each_part(*this, [](const Expr&) {}, [&](const Dim& axis) { all.push_back(axis); });
  return all;
}

std::vector<Dim> Stage::loaded_indices() const {
  std::vector<Dim> all;
  if (const auto* reduce = as<GeneralReduce>()) {
    for (const CheckedIndex& loaded : reduce->loaded) all.push_back(loaded.index);
  }
  return all;
}

void rewrite_body(Stage& stage, Rewriter& rewrite) {
  const auto rewrite_part = [&](auto& part) { part = rewrite(part); };
  for_each_part(stage, rewrite_part, rewrite_part);
  if (auto* reduce = std::get_if<GeneralReduce>(&stage.body)) {
    for (CheckedIndex& loaded : reduce->loaded) rewrite_part(loaded.index);
  }
}

std::vector<Dim> new_indices(const std::vector<Dim>& extents, std::string_view name) {
  std::vector<Dim> indices;
  indices.reserve(extents.size());
  for (const Dim& extent : extents) indices.push_back(new_index(name, extent));
  return indices;
}

std::vector<Expr> reads_of(const Tensor& tensor) {
  std::vector<Expr> nodes = post_order(tensor->formulas());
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

std::vector<Tensor> rewrite_stages(std::vector<Tensor> tensors,
                                   const std::function<Tensor(Stage)>& transform) {
  return rewrite_stages(std::move(tensors), {},
                        [&](Stage stage, const Tensor&) { return transform(std::move(stage)); });
}

std::vector<Tensor> rewrite_stages(std::vector<Tensor> tensors,
                                   std::unordered_map<const Stage*, Tensor> rewritten,
                                   const std::function<Tensor(Stage, const Tensor&)>& transform) {
  const std::vector<Tensor> originals = stages_of(tensors);
  for (const Tensor& original : originals) {
    if (rewritten.contains(stage_of(original))) continue;
    Rewriter redirect({}, [&](const Expr& node) {
      return node->op == Op::read
                 ? read(rewritten.at(stage_of(tensor_of(node))), node->operands, node->may_be_empty)
                 : node;
    });
    Stage stage = *stage_of(original);
    rewrite_body(stage, redirect);
    rewritten.emplace(stage_of(original), transform(std::move(stage), original));
  }
  for (Tensor& tensor : tensors) tensor = rewritten.at(stage_of(tensor));
  return tensors;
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
    Stage stage = *stage_of(tensor);
    IndexNames numbered;
    numbered.add(stage.indices);
    numbered.add(stage.loaded_indices());
    numbered.add(stage.inner_axes());
    Rewriter rename = numbered.rewriter();
    rewrite_body(stage, rename);
    stage.indices = numbered(stage.indices);

    std::vector<std::string> definitions;
    const std::string value = describe_body(stage, to_strings(stage.formulas(), definitions, name_of));
    for (const std::string& definition : definitions) text += formatted("  {}\n", definition);
    text += formatted("  [{}] = {}\n", joined(stage.indices), value);
  }
  return text;
}

}  // namespace opsmith::detail
