#pragma once

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/block.h"
#include "opsmith/dsl/stage.h"

namespace opsmith::detail {

inline hl::Expr int64(int64_t value) { return ir::make_const(hl::Int(64), value); }

/// Bools lie in memory as bytes.
inline DType memory_dtype(DType dtype) {
  return dtype == boolean ? u8 : arithmetic_dtype(dtype) == dtype ? dtype : u16;
}

/// What the statements of one function share: its buffers, its sizes, and the index variables in scope.
class Scope {
 public:
  enum class Storage : uint8_t { shared, scratch, registers };
  struct Buffer {
    std::string name;
    Storage storage;
  };

  /// `dim` as i64 arithmetic. Where `lane` is a vector, so is the result.
  hl::Expr index(const Dim& dim) {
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

  void bind(const Dim& variable, const hl::Expr& value) { variables_[as_atom(variable)->text] = value; }

  std::string add_buffer(const Tensor& tensor, Storage storage) {
    return buffers_.emplace(stage_of(tensor), Buffer{formatted("buffer{}", buffers_.size()), storage})
        .first->second.name;
  }
  const Buffer& buffer(const Tensor& tensor) const { return buffers_.at(stage_of(tensor)); }

  const std::vector<Dim>& sizes() const { return sizes_; }
  static std::string size_name(size_t slot) { return formatted("size{}", slot); }

 private:
  hl::Expr index(const AtomPtr& atom) {
    if (!atom->has_index) return size(as_dim(atom));
    if (atom->is_leaf()) return variables_.at(atom->text);
    if (atom->kind == Atom::Kind::min) return hl::min(index(atom->a), index(atom->b));
    if (atom->kind == Atom::Kind::max) return hl::max(index(atom->a), index(atom->b));
    hl::Expr numerator = index(atom->a);
    hl::Expr divisor = index(max(atom->b, 1));
    ir::match_types(numerator, divisor);
    if (atom->nonnegative) {
      const hl::Type fast = hl::UInt(64, numerator.type().lanes());
      return hl::cast(numerator.type(), intrinsic(fast, ir::Call::div_round_to_zero,
                                                  {hl::cast(fast, numerator), hl::cast(fast, divisor)}));
    }
    const hl::Expr lowered = numerator - ((numerator >> 63) & (divisor - 1));
    return intrinsic(numerator.type(), ir::Call::div_round_to_zero, {lowered, divisor});
  }

  /// The executor works out whatever depends on sizes alone, once, so that no task has to.
  hl::Expr size(const Dim& dim) {
    const size_t slot = std::ranges::find(sizes_, dim) - sizes_.begin();
    if (slot == sizes_.size()) sizes_.push_back(dim);
    return ir::Variable::make(hl::Int(64), size_name(slot));
  }

  std::unordered_map<std::string, hl::Expr> variables_;
  std::unordered_map<const Stage*, Buffer> buffers_;
  std::vector<Dim> sizes_;
};

}  // namespace opsmith::detail
