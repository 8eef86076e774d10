#pragma once

#include "opsmith/compiler/session/settings.h"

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
  std::string report_file;
  double seconds = 2;
  double tuning_seconds = 60;
  std::optional<std::string> kernel;
  std::string view = "formula";
  std::optional<std::string> expected_file;
  std::optional<double> rtol;
  std::optional<double> atol;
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
/// Returns the exit status.
int verify_command(const ModelFlags& flags);

}  // namespace opsmith::cli
