#pragma once

#include "opsmith/compiler/settings.h"

namespace opsmith::cli {

/// The flags of the commands that take a model, as they were typed.
struct ModelFlags {
  std::string model;
  detail::Settings settings;
  std::vector<std::string> values;
  std::vector<std::string> inputs;
  std::string output;
  bool as_json = false;
  bool profiles = false;
  std::string trace_file;
  double seconds = 2;
  double tuning_seconds = 60;
};

/// A model, and the inputs that were given for it.
struct OpenModel {
  explicit OpenModel(const ModelFlags& flags);

  InferenceOptions options;
  InferenceSession session;
  Feeds feeds;
};

void compile_command(const ModelFlags& flags);
void run_command(const ModelFlags& flags);
void bench_command(const ModelFlags& flags);
void tune_command(const ModelFlags& flags);
void explain_command(const ModelFlags& flags);
/// Returns whether no node differs.
bool verify_command(const ModelFlags& flags);

}  // namespace opsmith::cli
