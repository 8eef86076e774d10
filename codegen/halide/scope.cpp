#include "opsmith/codegen/halide/scope.h"

#include <ranges>

#include "opsmith/base/text.h"

namespace opsmith::detail {

hl::Expr Scope::index(const Dim& dim) {
  hl::Expr total;
  for (const Term& term : terms(dim)) {
    hl::Expr product = term.coefficient == 1 ? hl::Expr() : int64(term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      product = product.defined() ? product * index(atom) : index(atom);
    }
    total = total.defined() ? total + product : product;
  }
  if (!total.defined()) return int64(constant_term(dim));
  return constant_term(dim) == 0 ? total : total + int64(constant_term(dim));
}

ir::Stmt Scope::with(const Dim& variable, const hl::Expr& value, const std::function<ir::Stmt()>& write) {
  define(frames_.emplace_back(Frame{variable}), *as_atom(variable), value);
  ir::Stmt body = write();
  for (const auto& [name, definition] : frames_.back().definitions | std::views::reverse) {
    body = ir::LetStmt::make(name, definition, body);
  }
  frames_.pop_back();
  return body;
}

std::vector<Dim> Scope::variables() const {
  std::vector<Dim> all(frames_.size());
  std::ranges::transform(frames_, all.begin(), &Frame::variable);
  return all;
}

ir::Stmt Scope::afresh(const std::function<ir::Stmt()>& write) {
  std::vector<Frame> outer = std::exchange(frames_, {});
  ir::Stmt body = write();
  frames_ = std::move(outer);
  return body;
}

void Scope::set_lane(const Dim& lane, const hl::Expr& value) {
  lane_ = lane;
  lane_value_ = value;
}

std::string Scope::add_buffer(const Tensor& tensor, Storage storage) {
  return buffers_.emplace(stage_of(tensor), Buffer{buffer_name(buffers_.size()), storage}).first->second.name;
}

std::string Scope::buffer_name(size_t number) { return formatted("buffer{}", number); }
std::string Scope::size_name(size_t slot) { return formatted("size{}", slot); }

hl::Expr Scope::index(const AtomPtr& atom) {
  const Dim dim = as_dim(atom);
  if (!atom->has_index) {
    const size_t slot = std::ranges::find(sizes_, dim) - sizes_.begin();
    if (slot == sizes_.size()) sizes_.push_back(dim);
    return ir::Variable::make(hl::Int(64), size_name(slot));
  }
  if (lane_ && depends_on(dim, *lane_)) return atom->is_leaf() ? lane_value_ : operation(*atom);
  for (Frame& frame : frames_ | std::views::reverse) {
    if (const auto found = frame.known.find(atom->text); found != frame.known.end()) return found->second;
    if (depends_on(dim, frame.variable)) return define(frame, *atom, operation(*atom));
  }
  throw InternalError(formatted("{} is used outside its loop", dim));
}

hl::Expr Scope::operation(const Atom& atom) {
  if (atom.kind == Atom::Kind::min) return hl::min(index(atom.a), index(atom.b));
  if (atom.kind == Atom::Kind::max) return hl::max(index(atom.a), index(atom.b));
  hl::Expr numerator = index(atom.a);
  hl::Expr divisor = index(max(atom.b, 1));
  ir::match_types(numerator, divisor);
  // LLVM looks through an unsigned division by a variable, and then redoes all that uses it in the inner
  // loop.
  if (atom.nonnegative && atom.b.is_constant()) {
    const hl::Type fast = hl::UInt(64, numerator.type().lanes());
    return hl::cast(numerator.type(), intrinsic(fast, ir::Call::div_round_to_zero,
                                                {hl::cast(fast, numerator), hl::cast(fast, divisor)}));
  }
  const hl::Expr lowered = atom.nonnegative ? numerator : numerator - ((numerator >> 63) & (divisor - 1));
  return intrinsic(numerator.type(), ir::Call::div_round_to_zero, {lowered, divisor});
}

hl::Expr Scope::define(Frame& frame, const Atom& atom, const hl::Expr& value) {
  frame.definitions.emplace_back(formatted("index{}", definition_count_++), value);
  return frame.known[atom.text] = ir::Variable::make(hl::Int(64), frame.definitions.back().first);
}

}  // namespace opsmith::detail
