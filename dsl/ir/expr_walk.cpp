// Walking, rewriting and printing expressions. Nothing here recurses, since formulas can be deep.

#include <algorithm>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith {
namespace detail {
namespace {

Expr with_operands(const Expr& node, std::vector<Expr> operands) {
  if (std::ranges::equal(operands, node->operands, {}, node_of, node_of)) return node;
  switch (node->op) {
    case Op::read: return read(tensor_of(node), std::move(operands), node->may_be_empty);
    case Op::look_up: return look_up(node->table, operands[0]);
    case Op::cast: return cast(operands[0], node.dtype());
    case Op::bitcast: return bitcast(operands[0], node.dtype());
    default: return make(node->op, std::move(operands));
  }
}

std::string constant_text(const Expr& x) {
  if (x.dtype() == boolean) return x->value != 0 ? "true" : "false";
  if (x.dtype() == f64) return formatted("{}", static_cast<double>(x->value));
  if (is_float(x.dtype()) || is_narrow(x.dtype())) return formatted("{}", static_cast<float>(x->value));
  return formatted("{:.0f}", x->value);
}

}  // namespace

std::vector<Expr> post_order(const std::vector<Expr>& roots, const std::function<bool(const Expr&)>& stop) {
  std::vector<Expr> order;
  std::unordered_set<const ExprNode*> seen;
  std::vector<std::pair<Expr, size_t>> path;
  const auto enter = [&](const Expr& node) {
    if (seen.insert(node_of(node)).second) {
      path.emplace_back(node, stop && stop(node) ? node->operands.size() : 0);
    }
  };
  for (const Expr& root : roots) {
    enter(root);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < node->operands.size()) {
        enter(node->operands[next++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<Dim> indices_in(const Expr& expr) {
  std::vector<Dim> indices;
  for (const Expr& node : post_order({expr})) {
    for_each_atom(node->size, [&](const AtomPtr& atom) {
      if (atom->kind != Atom::Kind::index) return;
      if (const Dim index = as_dim(atom); std::ranges::count(indices, index) == 0) indices.push_back(index);
    });
  }
  return indices;
}

void Rewriter::replace(const Expr& node, const Expr& replacement) {
  done_.insert_or_assign(node_of(node), std::pair(node, replacement));
}

Expr Rewriter::operator()(const Expr& expr) {
  const auto is_done = [&](const Expr& node) { return done_.contains(node_of(node)); };
  const auto result_of = [&](const Expr& node) { return done_.at(node_of(node)).second; };
  for (const Expr& node : post_order({expr}, is_done)) {
    if (is_done(node)) continue;
    std::vector<Expr> operands = node->operands;
    std::ranges::transform(operands, operands.begin(), result_of);
    const Expr rebuilt =
        node->op == Op::size ? Expr(substitution_(node->size)) : with_operands(node, operands);
    // A node that folds to one of its operands has been through the hook already.
    const bool is_operand = std::ranges::count(operands, node_of(rebuilt), node_of) > 0;
    replace(node, hook_ && !is_operand ? hook_(rebuilt) : rebuilt);
  }
  return result_of(expr);
}

std::vector<std::string> to_strings(const std::vector<Expr>& roots, std::vector<std::string>& definitions,
                                    const std::function<std::string(const Tensor&)>& name_of) {
  const std::vector<Expr> nodes = post_order(roots);
  std::unordered_map<const ExprNode*, int> uses;
  for (const Expr& root : roots) ++uses[node_of(root)];
  for (const Expr& node : nodes) {
    for (const Expr& operand : node->operands) ++uses[node_of(operand)];
  }

  std::unordered_map<const ExprNode*, std::string> texts;
  const auto texts_of = [&](const std::vector<Expr>& list) {
    std::vector<std::string> result(list.size());
    std::ranges::transform(list, result.begin(), [&](const Expr& x) { return texts.at(node_of(x)); });
    return result;
  };
  for (const Expr& node : nodes) {
    const std::vector<std::string> operands = texts_of(node->operands);
    const std::string name = traits(node->op).name;
    std::string text;
    if (node->op == Op::constant) {
      text = constant_text(node);
    } else if (node->op == Op::size) {
      text = to_string(node->size);
    } else if (node->op == Op::read) {
      text =
          formatted("{}[{}]", name_of ? name_of(tensor_of(node)) : tensor_of(node).name(), joined(operands));
    } else if (node->op == Op::cast) {
      text = formatted("{}({})", node.dtype(), operands[0]);
    } else if (is_identifier(name)) {
      text = formatted("{}({})", name, joined(operands));
    } else {
      text = formatted("({} {} {})", operands[0], name, operands[1]);
    }
    if (!operands.empty() && (uses[node_of(node)] > 1 || text.size() > 100)) {
      const std::string variable = formatted("t{}", definitions.size());
      definitions.push_back(formatted("{} = {}", variable, text));
      text = variable;
    }
    texts[node_of(node)] = std::move(text);
  }
  return texts_of(roots);
}

}  // namespace detail

std::string to_string(const Expr& expr) {
  std::vector<std::string> definitions;
  const std::string text = detail::to_strings({expr}, definitions)[0];
  return definitions.empty() ? text : text + " where " + detail::joined(definitions, "; ");
}

}  // namespace opsmith
