#pragma once

#include <optional>
#include <string>
#include <vector>

namespace opsmith::cli {

/// The flags of `opsmith build`, as they were typed.
struct BuildFlags {
  std::string op;
  std::vector<std::string> inputs;
  std::vector<std::string> attributes;
  std::vector<std::string> ranges;
  std::vector<std::string> output_formats;
  std::vector<std::string> knobs;
  std::string kernel_name;
  std::string output_dir;
  std::string impl_mode = "high_performance";
  std::vector<std::string> op_precisions;
  std::string target = "host";
  std::string device = "cpu";
  bool bool_storage_as_1bit = false;
  bool print_ir = false;
  bool gradient = false;
};

void build_command(const BuildFlags& flags);

/// Lists the operators, or describes `op` if it is not empty.
void ops_command(const std::string& op);

/// Says where the cache is and what it holds, after emptying it if `clear` is set.
void cache_command(const std::optional<std::string>& given, bool clear);

}  // namespace opsmith::cli
