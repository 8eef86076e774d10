#pragma once

#include <functional>
#include <map>

#include "opsmith/runtime/device_array.h"
#include "opsmith/runtime/model.h"

namespace opsmith {

namespace detail {
struct SessionState;
}

/// A handle to one of a session's inputs or outputs. It stays valid across `resize`, and keeps the session's
/// memory alive.
class SessionTensor {
 public:
  const std::string& name() const;
  DType dtype() const;
  Format format() const;
  /// As it is stored. A symbolic size is -1 until `resize` has given it, and one that depends on data
  /// is right only after a run, which gives the output new memory if its shape changes.
  std::vector<int64_t> shape() const;
  int64_t size(Location caller = {}) const;
  size_t byte_size(Location caller = {}) const;

  /// Its elements, with no copy. Asking for an input's counts as setting it, and they are zeros at first.
  /// When `resize` changes its shape, it gets new ones.
  Array array(Location caller = {}) const;
  template <class T>
  T* data(Location caller = {}) const {
    return array(caller).data<T>(caller);
  }

  /// Copies an input's elements in.
  void set(const Array& values, Location caller = {}) const;
  /// Makes runs read or write `memory` itself, until it is bound to other memory, set or resized.
  void bind(const Array& memory, Location caller = {}) const;
  /// The same for memory on the session's GPU. `array` then does not show it, and a run waits for its kernels
  /// only if the memory is borrowed. An output may start where an input does.
  void bind_on_device(const DeviceArray& memory, Location caller = {}) const;
  bool is_on_device() const;

 private:
  friend class Session;
  SessionTensor(std::shared_ptr<detail::SessionState> session, size_t position)
      : session_(std::move(session)), position_(position) {}

  std::shared_ptr<detail::SessionState> session_;
  size_t position_;
};

struct NamedArray {
  std::string name;
  Array array;
};

/// One launch, as a callback sees it. The arrays are valid until the callback returns.
struct StepInfo {
  std::string name;
  std::vector<std::string> nodes;
  std::vector<NamedArray> inputs;
  std::vector<NamedArray> outputs;  // Before the step, their elements mean nothing.
  std::string source;               // Of its first node.
  int64_t operations = 0;           // On floats, as its formulas are written.
};

/// Returning false stops the run.
using StepCallback = std::function<bool(const StepInfo&)>;

/// Runs a model, one run at a time. For runs on several threads, make a session for each: they share the
/// model. After any error it is still usable.
class Session {
 public:
  /// Picks the plan for this CPU and loads its kernels. If no size is symbolic, it plans memory too.
  explicit Session(const Model& model, const Context& context = {}, Location caller = {});
  Session(Session&&) = default;
  Session& operator=(Session&&) = default;

  std::vector<SessionTensor> inputs() const;
  SessionTensor input(const std::string& tensor_name, Location caller = {}) const;
  /// The model's inputs that a node reads.
  std::vector<SessionTensor> inputs_of_node(const std::string& node_name, Location caller = {}) const;

  std::vector<SessionTensor> outputs() const;
  SessionTensor output(const std::string& tensor_name, Location caller = {}) const;
  /// The model's outputs that a node computes.
  std::vector<SessionTensor> outputs_of_node(const std::string& node_name, Location caller = {}) const;
  std::vector<std::string> output_names() const;
  std::map<std::string, SessionTensor> outputs_by_name() const;
  std::map<std::string, std::vector<SessionTensor>> outputs_by_node() const;

  /// Gives inputs new shapes, by name, with no compiling. Other tensors follow the symbols that they share
  /// with those. An input whose shape changes has to be set again. `sizes` gives any symbol that no shape
  /// determines.
  void resize(const std::map<std::string, std::vector<int64_t>>& shapes, const Sizes& sizes = {},
              Location caller = {});

  /// Returns false if a callback stopped it. Without callbacks, only the first run after a `resize`
  /// allocates.
  bool run(const StepCallback& before = {}, const StepCallback& after = {}, Location caller = {});

  /// Resizes to `inputs`, which are in order, runs on them, and returns new arrays. Every tensor is then
  /// unset and unbound.
  std::vector<Array> predict(const std::vector<Array>& inputs, Location caller = {});
  /// The same with callbacks. It returns no arrays if one of them stopped it.
  std::vector<Array> predict(const std::vector<Array>& inputs, const StepCallback& before,
                             const StepCallback& after, Location caller = {});

  /// Until the GPU has done all that is queued on the context's stream.
  void wait(Location caller = {}) const;

  /// Lets go of every tensor's memory, so that each is unset.
  void unbind_all(Location caller = {});

  /// With a `cpu_bind_mode`, each run binds its threads and then frees them. This keeps them bound in
  /// between, and `false` restores their affinity. Without a mode it takes the big cores first.
  void bind_threads(bool is_on);

  /// Where it runs.
  Device device() const;
  int thread_num() const;
  /// What a run borrows from the allocator, and the most of it that is in use at once.
  int64_t arena_bytes(Location caller = {}) const;
  int64_t most_live_bytes(Location caller = {}) const;

 private:
  std::vector<SessionTensor> tensors(bool outputs) const;
  SessionTensor tensor_named(bool is_output, const std::string& name, Location caller) const;
  std::vector<SessionTensor> tensors_of_node(bool outputs, const std::string& node, Location caller) const;

  std::shared_ptr<detail::SessionState> state_;
};

}  // namespace opsmith
