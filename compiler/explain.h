#pragma once

#include <map>

#include "opsmith/compiler/compile.h"

namespace opsmith {

/// What the compiler decided for a model's first target.
struct Explanation {
  struct Launch {
    std::string name;
    std::vector<std::string> nodes;
    std::string device;
    std::string schedule;  // The rule that made its loops.
    std::string source;
    std::string code;         // Launches that share their machine code have the same.
    std::string module = {};  // Where PyTorch recorded one for its first node: that, and the line of Python.
    std::string structure = {};           // Its name in tuning records.
    std::vector<std::string> lines = {};  // "net.py:12": those of its nodes, and of a user's operators.
    std::string fallback = {};            // Why it runs on the CPU, if a GPU is preferred.
  };

  /// A value that goes through memory from one node to another.
  struct Border {
    std::string producer;
    std::string reader;
    std::string kind;
    std::string reason;
  };

  /// A value that goes through memory inside one node.
  struct Split {
    std::string node;
    std::string temporary;
    std::string reason;
  };
  struct Temporary {
    std::string name;
    std::string type;
    std::string bytes;                      // A number, or a formula in the model's sizes.
    std::vector<std::string> kernels = {};  // Those that use it, in order.
    std::string node = {};                  // The one that computes it.
    std::string reason = {};                // Why it is stored.
  };
  struct Count {
    int match_times = 0;   // Pairs of a node and a reader that are of this kind.
    int effect_times = 0;  // Those that were fused.
  };

  std::vector<Launch> kernels;  // In order, with those of every branch and loop listed once.
  std::vector<Border> not_fused;
  /// By pass: the nodes that it would remove, and those that it did.
  std::map<std::string, Count> graph_fusion;
  std::map<std::string, Count> ub_fusion;  // By kind.
  int compiled = 0;                        // The distinct kernels that were compiled,
  int cached = 0;                          // and those that came from the cache.
  std::vector<Split> splits = {};
  std::vector<Temporary> temporaries = {};
};

Explanation explain(const Model& model);

enum class KernelView : uint8_t { formula, schedule, loops, assembly };

/// One kernel of what `compile` makes, for its first target. `kernel` is its name, or that of one of its
/// nodes.
std::string explain_kernel(const Graph& graph, const std::string& kernel, KernelView view,
                           const CompileOptions& options = {}, Location caller = {});

std::string to_string(const Explanation& explanation);
std::string to_json(const Explanation& explanation);

}  // namespace opsmith
