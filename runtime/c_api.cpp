#include "opsmith/runtime/c_api.h"

#include <algorithm>
#include <utility>

#include "opsmith/runtime/loader/c_status.h"
#include "opsmith/runtime/session.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/thread_pool.h"

using namespace opsmith;
using namespace opsmith::detail;

struct opsmith_model {
  explicit opsmith_model(Model opened) : model(std::move(opened)), targets(joined(model.targets())) {}

  Model model;
  std::string targets;
};

struct opsmith_context {
  Context context;
};

struct opsmith_tensor {
  opsmith_session* owner;
  SessionTensor tensor;
  std::string dtype;
  std::string type;
  bool is_output;
};

struct opsmith_session {
  Session session;
  std::vector<opsmith_tensor> inputs = {};
  std::vector<opsmith_tensor> outputs = {};
  std::map<std::string, std::vector<int64_t>> next_shapes = {};
  Sizes next_sizes = {};
};

namespace {

Location nowhere() { return Location::unknown(); }

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail("`{}`: got NULL, expected a pointer", name);
  return pointer;
}

template <class Enum>
Enum enumerator(int value, Enum last, const char* name) {
  if (value < 0 || value > static_cast<int>(last)) {
    fail("`{}`: got {}, expected 0 to {}", name, value, static_cast<int>(last));
  }
  return static_cast<Enum>(value);
}

template <class Open>
int open_model(const void* source, const char* name, opsmith_model** model, const Open& open) {
  const int status = status_of([&] {
    given(source, name);
    given(model, "model");
  });
  return status != OPSMITH_OK ? status
                              : status_of([&] { *model = new opsmith_model(open()); }, OPSMITH_INVALID_MODEL);
}

std::vector<opsmith_tensor> handles(opsmith_session* owner, const std::vector<SessionTensor>& tensors,
                                    const std::vector<Parameter>& parameters) {
  std::vector<opsmith_tensor> all;
  all.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Parameter& parameter = parameters[i];
    all.push_back({owner, tensors[i], to_string(parameter.dtype), to_string(parameter.dtype, parameter.shape),
                   parameter.is_output});
  }
  return all;
}

opsmith_tensor* tensor_at(std::vector<opsmith_tensor>& tensors, size_t index) {
  if (index >= tensors.size()) fail("`index`: got {}, expected less than {}", index, tensors.size());
  return &tensors[index];
}

opsmith_tensor* handle_of(std::vector<opsmith_tensor>& tensors, const SessionTensor& wanted) {
  return &*std::ranges::find_if(
      tensors, [&](const opsmith_tensor& each) { return each.tensor.name() == wanted.name(); });
}

template <class Void>
Array view_for(const SessionTensor& tensor, Void* data, size_t size) {
  if (const size_t expected = tensor.byte_size(nowhere()); size != expected) {
    fail("`{}`: got {} bytes, expected the {} of {}", tensor.name(), size, expected,
         to_string(tensor.dtype(), tensor.shape()));
  }
  return Array::view(tensor.dtype(), tensor.shape(), size > 0 ? given(data, "data") : data, nowhere());
}

}  // namespace

const char* opsmith_last_error() { return last_error.c_str(); }
const char* opsmith_version() { return version(); }

int opsmith_set_thread_count(int count) {
  return status_of([&] { set_thread_count(count, nowhere()); });
}

void opsmith_set_seed(uint64_t seed) { set_seed(seed); }

int opsmith_model_load(const char* path, opsmith_model** model) {
  return open_model(path, "path", model, [&] { return Model::load(path, nowhere()); });
}

int opsmith_model_import(const void* contents, size_t size, opsmith_model** model) {
  return open_model(contents, "contents", model, [&] {
    return Model::import({static_cast<const std::byte*>(contents), size}, nowhere());
  });
}

void opsmith_model_free(opsmith_model* model) { delete model; }

const char* opsmith_model_targets(const opsmith_model* model) {
  return model != nullptr ? model->targets.c_str() : nullptr;
}

const char* opsmith_model_metadata_key(const opsmith_model* model, size_t index) {
  if (model == nullptr || index >= model->model.metadata().custom.size()) return nullptr;
  return std::next(model->model.metadata().custom.begin(), index)->first.c_str();
}

const char* opsmith_model_metadata(const opsmith_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  const std::map<std::string, std::string>& entries = model->model.metadata().custom;
  const auto found = entries.find(key);
  return found != entries.end() ? found->second.c_str() : nullptr;
}

int opsmith_context_create(opsmith_context** context) {
  return status_of([&] {
    given(context, "context");
    *context = new opsmith_context;
  });
}

void opsmith_context_free(opsmith_context* context) { delete context; }

int opsmith_context_set_thread_count(opsmith_context* context, int count) {
  return status_of(
      [&] { given(context, "context")->context.thread_num = enumerator<int>(count, max_threads, "count"); });
}

int opsmith_context_set_device(opsmith_context* context, int device) {
  return status_of(
      [&] { given(context, "context")->context.device = enumerator(device, Device::opencl, "device"); });
}

int opsmith_context_set_device_id(opsmith_context* context, int id) {
  return status_of(
      [&] { given(context, "context")->context.device_id = enumerator<int>(id, INT32_MAX, "id"); });
}

int opsmith_context_set_cuda_stream(opsmith_context* context, void* stream) {
  return status_of([&] { given(context, "context")->context.cuda_stream = stream; });
}

int opsmith_context_require_device(opsmith_context* context, int is_required) {
  return status_of([&] { given(context, "context")->context.requires_device = is_required != 0; });
}

int opsmith_context_set_cpu_bind_mode(opsmith_context* context, int mode) {
  return status_of([&] {
    given(context, "context")->context.cpu_bind_mode =
        enumerator(mode, CpuBindMode::middle_cores_first, "mode");
  });
}

int opsmith_session_create(const opsmith_model* model, const opsmith_context* context,
                           opsmith_session** session) {
  int status = status_of([&] {
    given(model, "model");
    given(session, "session");
  });
  if (status == OPSMITH_OK) status = status_of([&] { model->model->best_plan(); }, OPSMITH_UNSUPPORTED_CPU);
  if (status != OPSMITH_OK) return status;
  return status_of([&] {
    auto made = std::make_unique<opsmith_session>(
        opsmith_session{Session(model->model, context != nullptr ? context->context : Context(), nowhere())});
    made->inputs = handles(made.get(), made->session.inputs(), model->model.inputs());
    made->outputs = handles(made.get(), made->session.outputs(), model->model.outputs());
    *session = made.release();
  });
}

void opsmith_session_free(opsmith_session* session) { delete session; }

size_t opsmith_session_input_count(const opsmith_session* session) {
  return session != nullptr ? session->inputs.size() : 0;
}

size_t opsmith_session_output_count(const opsmith_session* session) {
  return session != nullptr ? session->outputs.size() : 0;
}

int opsmith_session_input(opsmith_session* session, size_t index, opsmith_tensor** input) {
  return status_of([&] { *given(input, "input") = tensor_at(given(session, "session")->inputs, index); });
}

int opsmith_session_output(opsmith_session* session, size_t index, opsmith_tensor** output) {
  return status_of([&] { *given(output, "output") = tensor_at(given(session, "session")->outputs, index); });
}

int opsmith_session_find_input(opsmith_session* session, const char* name, opsmith_tensor** input) {
  return status_of([&] {
    const SessionTensor found = given(session, "session")->session.input(given(name, "name"), nowhere());
    *given(input, "input") = handle_of(session->inputs, found);
  });
}

int opsmith_session_find_output(opsmith_session* session, const char* name, opsmith_tensor** output) {
  return status_of([&] {
    const SessionTensor found = given(session, "session")->session.output(given(name, "name"), nowhere());
    *given(output, "output") = handle_of(session->outputs, found);
  });
}

int opsmith_tensor_set_shape(opsmith_tensor* input, const int64_t* shape, size_t rank) {
  return status_of([&] {
    const std::string& name = given(input, "input")->tensor.name();
    if (input->is_output) fail("got the output `{}`, expected an input", name);
    if (rank > 0) given(shape, "shape");
    input->owner->next_shapes[name].assign(shape, shape + rank);
  });
}

int opsmith_session_set_size(opsmith_session* session, const char* symbol, int64_t value) {
  return status_of([&] { given(session, "session")->next_sizes[given(symbol, "symbol")] = value; });
}

int opsmith_session_resize(opsmith_session* session) {
  return status_of([&] {
    given(session, "session");
    session->session.resize(std::exchange(session->next_shapes, {}), std::exchange(session->next_sizes, {}),
                            nowhere());
  });
}

int opsmith_session_run(opsmith_session* session) {
  return status_of([&] {
    if (!given(session, "session")->next_shapes.empty() || !session->next_sizes.empty()) {
      fail("run: got sizes that are noted but not applied, expected opsmith_session_resize first");
    }
    session->session.run({}, {}, nowhere());
  });
}

const char* opsmith_tensor_name(const opsmith_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.name().c_str() : nullptr;
}

const char* opsmith_tensor_dtype(const opsmith_tensor* tensor) {
  return tensor != nullptr ? tensor->dtype.c_str() : nullptr;
}

const char* opsmith_tensor_type(const opsmith_tensor* tensor) {
  return tensor != nullptr ? tensor->type.c_str() : nullptr;
}

size_t opsmith_tensor_rank(const opsmith_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape().size() : 0;
}

int opsmith_tensor_shape(const opsmith_tensor* tensor, int64_t* shape, size_t rank) {
  return status_of([&] {
    const std::vector<int64_t> sizes = given(tensor, "tensor")->tensor.shape();
    if (rank != sizes.size()) fail("`rank`: got {}, expected that of {}", rank, tensor->type);
    if (rank > 0) std::ranges::copy(sizes, given(shape, "shape"));
  });
}

int opsmith_tensor_byte_size(const opsmith_tensor* tensor, size_t* size) {
  return status_of([&] { *given(size, "size") = given(tensor, "tensor")->tensor.byte_size(nowhere()); });
}

int opsmith_tensor_data(opsmith_tensor* tensor, void** data) {
  return status_of([&] {
    given(data, "data");
    *data = given(tensor, "tensor")->tensor.array(nowhere()).bytes();
  });
}

int opsmith_tensor_set(opsmith_tensor* input, const void* data, size_t size) {
  return status_of([&] {
    const SessionTensor& own = given(input, "input")->tensor;
    own.set(view_for(own, data, size), nowhere());
  });
}

int opsmith_tensor_bind_cuda(opsmith_tensor* tensor, void* address, size_t size) {
  return status_of([&] {
    const SessionTensor& own = given(tensor, "tensor")->tensor;
    const Array type = view_for(own, address, size);
    const std::shared_ptr<void> unowned(std::shared_ptr<void>(), address);
    own.bind_on_device(DeviceArray::cuda_view(type.dtype(), type.shape(), unowned, nowhere()), nowhere());
  });
}

int opsmith_tensor_bind(opsmith_tensor* tensor, void* data, size_t size) {
  return status_of([&] {
    const SessionTensor& own = given(tensor, "tensor")->tensor;
    own.bind(view_for(own, data, size), nowhere());
  });
}
