#pragma once

#include "opsmith/graph/graph.h"
#include "opsmith/runtime/context.h"
#include "opsmith/runtime/model.h"

namespace opsmith {

/// How much of a node's source an IR file shows: the whole chain of calls, or its own line.
enum class IrSource : uint8_t { full, line };

/// Where a node is named, `block/relu` is also matched by `block`, its scope or call, and by `relu`.
struct CompileOptions {
  /// A session picks the best that its CPU runs.
  std::vector<Target> targets = {Target::host};
  /// Replaces inputs' own shapes, by name. Types that other nodes declare are then inferred afresh.
  std::map<std::string, Shape> shapes = {};

  ImplMode impl_mode = ImplMode::high_performance;
  /// By operator type, over the default.
  std::map<std::string, ImplMode> op_precision = {};
  /// By node, over both.
  std::map<std::string, ImplMode> node_precision = {};

  /// Without it, no kernel spans two nodes.
  bool fusion = true;
  /// JSON that turns each kind of fusion on or off. See docs/guide/graphs.md.
  std::filesystem::path fusion_switch_file = {};
  /// Operator types and nodes that share a kernel with no other.
  std::vector<std::string> no_fusion_for = {};

  /// 2 writes an `.ir` file after each phase, and 3 a `.dot` file too.
  int save_graphs = 0;
  /// By default the current folder. If it is set, a failed inference leaves `analyze_fail.ir` there.
  std::filesystem::path save_graphs_path = {};
  IrSource ir_source = IrSource::full;
  /// Runs the shape checker after every pass, and not only after the last.
  bool check_every_pass = false;

  /// By default `OPSMITH_CACHE_DIR`, or `opsmith` in the user's cache folder. An empty path turns the cache
  /// off.
  std::optional<std::filesystem::path> cache_dir = std::nullopt;
  /// By default `OPSMITH_CACHE_MEGABYTES`, or 1024 of them.
  std::optional<int64_t> cache_limit_bytes = std::nullopt;

  /// Overrides the knobs of kernels, which go by their names in `explain`, or by one of their nodes.
  std::map<std::string, std::map<std::string, int64_t>> schedules = {};

  /// For a `Decoder`: outputs, and the input that each becomes at the next step. A `*` in both names stands
  /// for any text, as in `{"present.*", "past.*"}`. See docs/guide/decoding.md.
  std::map<std::string, std::string> feed_back = {};

  /// GPUs to make kernels for, beside the CPU's. That needs no GPU and no driver. See docs/guide/gpu.md.
  std::vector<Device> devices = {};
};

/// Checks, optimises and fuses a graph, and compiles its kernels on `thread_count()` threads.
Model compile(const Graph& graph, const CompileOptions& options = {}, Location caller = {});

}  // namespace opsmith
