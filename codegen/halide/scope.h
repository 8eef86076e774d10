#pragma once

#include "opsmith/base/bits.h"
#include "opsmith/codegen/halide/block.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

inline hl::Expr int64(int64_t value) { return ir::make_const(hl::Int(64), value); }

/// Bools lie in memory as bytes.
inline DType memory_dtype(DType dtype) { return dtype == boolean ? u8 : value_dtype(dtype); }

/// What the statements of one function share: its buffers, its sizes, and the index variables in scope.
///
/// Each quotient, minimum and maximum is worked out once, as soon as its variables are known. LLVM would not
/// lift a division out of a loop, nor anything that uses one.
class Scope {
 public:
  enum class Storage : uint8_t { shared, scratch, registers };

  struct Buffer {
    std::string name;
    Storage storage;
  };

  /// `dim` as i64 arithmetic. Where it uses a lane that is a vector, so is the result.
  hl::Expr index(const Dim& dim);

  /// What `write` makes while an index variable has this value.
  ir::Stmt with(const Dim& variable, const hl::Expr& value, const std::function<ir::Stmt()>& write);

  /// The index variables in scope, outermost first.
  std::vector<Dim> variables() const;
  /// What `write` makes for another function, where none of them is.
  ir::Stmt afresh(const std::function<ir::Stmt()>& write);
  /// A step asks for its offsets in various lanes, so nothing that uses one is kept.
  void set_lane(const Dim& lane, const hl::Expr& value);

  /// Buffers are numbered as they are added.
  static std::string buffer_name(size_t number);
  std::string add_buffer(const Tensor& tensor, Storage storage);
  const Buffer& buffer(const Tensor& tensor) const { return buffers_.at(stage_of(tensor)); }

  /// The executor works out whatever depends on sizes alone, once, so that no task has to.
  const std::vector<Dim>& sizes() const { return sizes_; }
  static std::string size_name(size_t slot);

 private:
  struct Frame {
    Dim variable;
    std::unordered_map<std::string, hl::Expr> known;  // By the text of an atom.
    std::vector<std::pair<std::string, hl::Expr>> definitions;
  };

  hl::Expr index(const AtomPtr& atom);
  hl::Expr operation(const Atom& atom);
  hl::Expr define(Frame& frame, const Atom& atom, const hl::Expr& value);

  std::vector<Frame> frames_;
  std::optional<Dim> lane_;
  hl::Expr lane_value_;
  int definition_count_ = 0;
  std::unordered_map<const Stage*, Buffer> buffers_;
  std::vector<Dim> sizes_;
};

}  // namespace opsmith::detail
