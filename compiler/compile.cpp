#include "opsmith/compiler/compile.h"

#include "opsmith/base/text.h"
#include "opsmith/compiler/phases/phases.h"

namespace opsmith {

using namespace detail;

Model compile(const Graph& graph, const CompileOptions& options, Location caller) {
  return called_from(caller, "compile: ", [&] {
    return compile_tuned(graph, options, load_tuning(cache_directory(options.cache_dir)));
  });
}

std::string explain_kernel(const Graph& graph, const std::string& kernel, KernelView view,
                           const CompileOptions& options, Location caller) {
  return blaming(caller, "explain", [&] {
    return show_kernel(graph, options, load_tuning(cache_directory(options.cache_dir)), kernel, view);
  });
}

}  // namespace opsmith
