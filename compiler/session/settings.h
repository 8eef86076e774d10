#pragma once

// What the command and the Python package share.

#include "opsmith/compiler/inference_session.h"

namespace opsmith::detail {

/// The flags for a model, as they were typed.
struct Settings {
  std::vector<std::string> ops;
  std::vector<std::string> shapes;
  std::string impl_mode = "high_performance";
  std::vector<std::string> op_precision;
  std::vector<std::string> feed_back;
  std::vector<std::string> targets;
  std::string device = "cpu";
  bool require_device = false;
  int device_id = 0;
  uintptr_t cuda_stream = 0;
  int threads = 0;
  bool no_fusion = false;
  std::string fusion_switch_file;
  int save_graphs = 0;
  std::string save_graphs_path;
  std::string ir_source = "full";
  std::vector<std::string> replace;
  std::vector<std::string> outputs;
  std::vector<std::string> schedules;
  std::optional<std::string> cache_dir;
};

/// Splits `NAME=VALUE` at the first `=`.
std::pair<std::string, std::string> name_and_value(std::string_view flag, const std::string& text,
                                                   std::string_view example);

/// `8,768`, `[n, 768]`, `(8, 768)` or `8x768`.
Shape parse_shape(std::string text);

/// Also loads the operators.
InferenceOptions options_from(const Settings& settings);

}  // namespace opsmith::detail
