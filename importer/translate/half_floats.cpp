#include "opsmith/importer/translate/half_floats.h"

#include <algorithm>

#include "opsmith/dsl/ir/operator.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {
namespace {

/// What these do depends on the dtype that they are given.
constexpr std::string_view conversions[] = {"BitCast", "Cast", "CastLike", "QuantizeLinear"};

/// Whether it does any arithmetic on floats, and does not only move them about.
bool computes(const Tensor& result) {
  return std::ranges::any_of(stages_of({result}), [](const Tensor& stage) {
    const auto* scatter = stage->as<Scatter>();
    const bool combines = stage->reduction() != nullptr || stage->as<Scan>() != nullptr ||
                          stage->as<GeneralReduce>() != nullptr || (scatter != nullptr && scatter->combine);
    return (combines && is_float(stage.dtype())) ||
           std::ranges::any_of(post_order(stage->formulas()), [](const Expr& node) {
             return node->op >= Op::add && is_float(node.dtype());
           });
  });
}

/// Whether the result is one of the model's inputs with other elements put in, as a KV cache is.
bool passes_an_input_on(const Tensor& result, const Graph& graph, const Node& node) {
  return !computes(result) && std::ranges::any_of(stages_of({result}), [&](const Tensor& stage) {
    return stage->is_placeholder() && is_half_float(stage.dtype()) &&
           graph.nodes[node.parents[parent_position(stage)].node].kind == Node::Kind::parameter;
  });
}

}  // namespace

bool is_worked_in_f32(const Graph& graph, const Node& node, const NodeFormula& formula, bool reads_unrounded,
                      bool gives_an_output) {
  const auto is_half = [](const std::optional<Tensor>& input) {
    return input && is_half_float(input->dtype());
  };
  if (std::ranges::none_of(formula.inputs, is_half)) return false;
  const std::string domain = node.op.substr(0, node.op.rfind("::"));
  if (!is_builtin_domain(domain) || domain == builtin_domain ||
      std::ranges::count(conversions, operator_name(node)) > 0) {
    return false;
  }
  // A cache stays narrow, and so can grow in place.
  const auto is_cache = [&](const Tensor& result) { return passes_an_input_on(result, graph, node); };
  if (gives_an_output && std::ranges::any_of(formula.results, is_cache)) return false;
  return reads_unrounded || std::ranges::any_of(formula.results, computes);
}

}  // namespace opsmith::detail
