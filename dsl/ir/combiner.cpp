#include "opsmith/dsl/ir/combiner.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

std::vector<Expr> Combiner::operator()(std::span<const Expr> a, std::span<const Expr> b) const {
  Rewriter rewrite;
  for (size_t i = 0; i < results.size(); ++i) {
    rewrite.replace(earlier[i], a[i]);
    rewrite.replace(later[i], b[i]);
  }
  std::vector<Expr> combined = results;
  for (Expr& result : combined) result = rewrite(result);
  return combined;
}

std::string name_of(Op combine, const std::shared_ptr<const Combiner>& combiner) {
  if (!combiner) return traits(combine).name;
  std::vector<std::string> lines;
  const std::string results = joined(to_strings(combiner->results, lines));
  lines.push_back(formatted("({}) from ({})", results, joined(combiner->identity)));
  return formatted("{{{}}}", joined(lines, "; "));
}

}  // namespace opsmith::detail
