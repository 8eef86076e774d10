#include "opsmith/importer/translate/assumptions.h"

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/semantics.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view denial_start = "got yes to the test {";
constexpr std::string_view assumption_end = "}, which decides a rank";

Number value_under(const Expr& node, const Sizes& sizes) {
  if (node->op == Op::size) return static_cast<Number>(node->size.evaluate(sizes));
  if (node->op == Op::constant) return node->value;
  const Number first = value_under(node->operands[0], sizes);
  if (node->op == Op::cast) return convert(first, node.dtype());
  if (node->op == Op::select) return value_under(node->operands[first != 0 ? 1 : 2], sizes);
  return apply(node->op, node->operands[0].dtype(), first, value_under(node->operands.back(), sizes));
}

}  // namespace

std::pair<std::string, ShapeQuestion> question_about(const Expr& condition,
                                                     const std::map<std::string, SizePlace>& places) {
  std::string text = to_string(condition);
  for (const auto& [symbol, place] : places) {
    text += formatted(", where {} is axis {} of `{}`", symbol, place.axis, place.input);
  }
  return {text, [condition, places](const std::map<std::string, Array>& inputs) -> std::optional<bool> {
            Sizes sizes;
            for (const auto& [symbol, place] : places) {
              const auto input = inputs.find(place.input);
              if (input == inputs.end() || place.axis >= std::ssize(input->second.shape())) {
                return std::nullopt;
              }
              sizes[symbol] = input->second.shape()[place.axis];
            }
            return value_under(condition, sizes) != 0;
          }};
}

std::string failure_of_assumption(const std::string& question, bool answer) {
  return formatted("{}{}{}; expected {}, as when the model was compiled",
                   answer ? "got no to the test {" : denial_start, question, assumption_end,
                   answer ? "yes" : "no");
}

std::optional<std::string> wrongly_denied(const Error& error) {
  const std::string_view text = error.what();
  const size_t start = text.find(denial_start);
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(start + denial_start.size());
  return std::string(rest.substr(0, rest.rfind(assumption_end)));
}

}  // namespace opsmith::detail
