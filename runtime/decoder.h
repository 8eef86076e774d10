#pragma once

#include "opsmith/runtime/session.h"

namespace opsmith {

/// Runs a model step by step, and keeps what `CompileOptions::feed_back` passes from one step to the next. A
/// key-value cache starts empty and grows where it lies. Any other state starts as zeros. On a GPU, both
/// stay there.
///
/// It serves one sequence, or one batch of them, on one thread at a time. Decoders of a model share its
/// weights.
class Decoder {
 public:
  explicit Decoder(const Model& model, const Context& context = {}, Location caller = {});

  /// Takes every input that is not fed back, and returns every such output as a new array. If it throws, the
  /// step has not been taken.
  std::map<std::string, Array> step(const std::map<std::string, Array>& feeds, Location caller = {});
  /// The positions in the longest cache.
  int64_t length() const;
  /// Forgets every step, and keeps its memory.
  void reset();

 private:
  struct State {
    Parameter input;
    SessionTensor source;
    SessionTensor result;
    bool grows;
    std::optional<std::vector<int64_t>> shape = std::nullopt;  // None before the first step.
    Array memory = Array(u8, {0});
    std::optional<DeviceArray> on_device = std::nullopt;  // Instead of that.
  };

  void resize(const std::map<std::string, Array>& feeds);
  static void bind(State& state);
  void bind_on_device(State& state) const;

  Session session_;
  Gpu gpu_;
  std::vector<Parameter> inputs_;
  std::vector<SessionTensor> outputs_;
  std::vector<State> states_;
};

}  // namespace opsmith
