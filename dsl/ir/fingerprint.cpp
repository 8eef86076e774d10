#include "opsmith/dsl/ir/fingerprint.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

namespace {

class FingerprintWriter {
 public:
  void write(const Tensor& tensor) {
    const Stage& stage = *stage_of(tensor);
    stages_.emplace(&stage, stages_.size());
    line("{} at {}: {} {} {}", stage.name, stage.location, tensor, stage.layout.format,
         stage.layout.ori_format);
    line("{} {} {} {}", stage.body.index(), stage.is_fence,
         stage.impl_mode ? to_string(*stage.impl_mode) : "", stage.failure.value_or(""));
    for (const SizeCheck& check : stage.checks) line("{}: {}", check.subject, describe_failure(check));
    write_axes(stage.indices);
    write_axes(stage.loaded_indices());
    write_axes(stage.inner_axes());
    if (const auto* reduce = stage.as<GeneralReduce>()) {
      line("{}", name_of(reduce->combine, reduce->combiner));
    }
    if (const auto* table = stage.as<Table>()) line("{}", table->hash);
    if (const auto* loop = stage.as<Recurrence>()) line("{} {}", loop->is_reversed, loop->first.size());
    if (const auto* component = stage.as<Component>()) line("{} {}", component->number, component->axis);
    if (const Reduce* reduce = stage.reduction()) line("{}", traits(reduce->combine).name);
    if (const auto* scan = stage.as<Scan>()) line("{} {}", traits(scan->combine).name, scan->axis);
    if (const auto* join = stage.as<Join>()) line("{}", join->axis);
    if (const auto* scatter = stage.as<Scatter>()) {
      line("{} {}", scatter->combine ? traits(*scatter->combine).name : "", scatter->positions.size());
    }
    write_formulas(stage.formulas());
  }

  void write_result(const Tensor& result) { line("result {}", stages_.at(stage_of(result))); }
  const std::string& text() const { return text_; }

 private:
  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_ += formatted(pattern, arguments...) + "\n";
  }

  void write_axes(const std::vector<Dim>& axes) {
    for (const Dim& axis : axes) {
      line("axis {}", numbered_(extent_of(axis)));
      numbered_.set(axis, Dim(formatted("__axis{}", axis_count_++)));
    }
  }

  void write_formulas(const std::vector<Expr>& formulas) {
    std::unordered_map<const ExprNode*, size_t> numbers;
    for (const Expr& node : post_order(formulas)) {
      line("{} {} {:a} {}", static_cast<int>(node->op), node.dtype(), node->value, numbered_(node->size));
      for (const Expr& operand : node->operands) line("of {}", numbers.at(node_of(operand)));
      if (node->op == Op::read) line("from {} {}", stages_.at(stage_of(tensor_of(node))), node->may_be_empty);
      if (node->table) line("in {}", joined(*node->table));
      numbers.emplace(node_of(node), numbers.size());
    }
    for (const Expr& formula : formulas) line("formula {}", numbers.at(node_of(formula)));
  }

  std::string text_;
  std::unordered_map<const Stage*, size_t> stages_;
  Substitution numbered_;
  int axis_count_ = 0;
};

}  // namespace

std::string fingerprint(const std::vector<Tensor>& results) {
  FingerprintWriter writer;
  for (const Tensor& stage : stages_of(results)) writer.write(stage);
  for (const Tensor& result : results) writer.write_result(result);
  return content_hash(writer.text());
}

}  // namespace opsmith::detail
