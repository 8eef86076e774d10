#pragma once

#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

/// For printing. An index is made with a serial number, as in `i.48213`, and this numbers those of one
/// listing from 0.
class IndexNames {
 public:
  /// Each is added before any whose extent uses it.
  void add(const std::vector<Dim>& indices) {
    for (const Dim& index : indices) {
      const std::string& text = as_atom(index)->text;
      if (!known_.insert(text).second) continue;
      const std::string name = formatted("{}.{}", text.substr(0, text.rfind('.')), known_.size() - 1);
      renamed_.set(index, make_atom(Atom::Kind::index, name, renamed_(extent_of(index)), 0));
    }
  }

  /// The same for a symbol that ends in a serial number, as `__tiles57` does.
  void add_size(const Dim& symbol) {
    const std::string& text = as_atom(symbol)->text;
    const size_t digits = text.find_last_not_of("0123456789") + 1;
    if (digits < text.size()) renamed_.set(symbol, Dim(formatted("{}{}", text.substr(0, digits), sizes_++)));
  }

  Dim operator()(const Dim& dim) const { return renamed_(dim); }
  std::vector<Dim> operator()(const std::vector<Dim>& dims) const { return renamed_(dims); }
  Rewriter rewriter() const { return Rewriter(renamed_); }

 private:
  std::unordered_set<std::string> known_;
  int sizes_ = 0;
  Substitution renamed_;
};

}  // namespace opsmith::detail
