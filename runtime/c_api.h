/* The runtime as C sees it. A kernel's own header declares its `<kernel_name>_run`.
 *
 * Later releases only add to this file. A function that returns an int gives a status, and writes its results
 * only if that is OPSMITH_OK. Texts that are returned last as long as the thing that they describe.
 */
#pragma once

/* NOLINTBEGIN(modernize-deprecated-headers, modernize-use-using, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum opsmith_status {
  OPSMITH_OK = 0,
  OPSMITH_INVALID_ARGUMENT = 1, /* Also a run whose sizes or data fail one of the model's checks. */
  OPSMITH_INVALID_MODEL = 2,    /* Unreadable, cut short, altered, or in a newer format. */
  OPSMITH_UNSUPPORTED_CPU = 3,
  OPSMITH_INTERNAL_ERROR = 70
};

/* Why this thread's last failed call failed. The text lasts until its next failure. */
const char* opsmith_last_error(void);
/* "0.1.0" */
const char* opsmith_version(void);
/* Sets how many threads run a kernel, the caller's included, unless a context says otherwise. */
int opsmith_set_thread_count(int count);
/* Makes the random operators that have no seed of their own repeat. */
void opsmith_set_seed(uint64_t seed);

/* A model never changes, and any number of threads and sessions may share it. It holds machine code, so it
 * must come from someone trusted. */
typedef struct opsmith_model opsmith_model;

/* Maps an `.osm` file. */
int opsmith_model_load(const char* path, opsmith_model** model);
/* Copies a file's contents. */
int opsmith_model_import(const void* contents, size_t size, opsmith_model** model);
/* Its sessions go on working. Like the other two, it accepts NULL. */
void opsmith_model_free(opsmith_model* model);
/* "x86-64-v3, aarch64" */
const char* opsmith_model_targets(const opsmith_model* model);
/* The keys of its author's own metadata in order, and then NULL. */
const char* opsmith_model_metadata_key(const opsmith_model* model, size_t index);
/* NULL if there is no such key. */
const char* opsmith_model_metadata(const opsmith_model* model, const char* key);

/* How sessions run. Those of one context share the memory for their intermediates when they take turns. */
typedef struct opsmith_context opsmith_context;

enum opsmith_device { OPSMITH_CPU = 0, OPSMITH_CUDA = 1, OPSMITH_OPENCL = 2 };
enum opsmith_cpu_bind_mode {
  OPSMITH_NO_BIND = 0,
  OPSMITH_BIG_CORES_FIRST = 1,
  OPSMITH_MIDDLE_CORES_FIRST = 2
};

int opsmith_context_create(opsmith_context** context);
/* Its sessions go on working. */
void opsmith_context_free(opsmith_context* context);
/* It counts the caller. 0 is the default. */
int opsmith_context_set_thread_count(opsmith_context* context, int count);
/* A preference: the CPU runs whatever has no kernel for it. */
int opsmith_context_set_device(opsmith_context* context, int device);
/* Which of the devices of that kind, from 0. */
int opsmith_context_set_device_id(opsmith_context* context, int id);
/* A CUstream of that device's primary context, which has to outlive the sessions. NULL is the default one. */
int opsmith_context_set_cuda_stream(opsmith_context* context, void* stream);
/* If it is not 0, a session fails, and does not warn, if none of its model can run on that device. */
int opsmith_context_require_device(opsmith_context* context, int is_required);
int opsmith_context_set_cpu_bind_mode(opsmith_context* context, int mode);

/* Runs a model, for one thread at a time. After any failure it is still usable. */
typedef struct opsmith_session opsmith_session;
/* An input or an output. It belongs to its session, and lasts as long. */
typedef struct opsmith_tensor opsmith_tensor;

/* `context` may be NULL. */
int opsmith_session_create(const opsmith_model* model, const opsmith_context* context,
                           opsmith_session** session);
void opsmith_session_free(opsmith_session* session);
size_t opsmith_session_input_count(const opsmith_session* session);
size_t opsmith_session_output_count(const opsmith_session* session);
int opsmith_session_input(opsmith_session* session, size_t index, opsmith_tensor** input);
int opsmith_session_output(opsmith_session* session, size_t index, opsmith_tensor** output);
int opsmith_session_find_input(opsmith_session* session, const char* name, opsmith_tensor** input);
int opsmith_session_find_output(opsmith_session* session, const char* name, opsmith_tensor** output);

/* These two note a size for the next `opsmith_session_resize`. The second is for a symbol that no input's
 * shape determines. */
int opsmith_tensor_set_shape(opsmith_tensor* input, const int64_t* shape, size_t rank);
int opsmith_session_set_size(opsmith_session* session, const char* symbol, int64_t value);
/* Applies the noted sizes, and forgets them even if it fails. A model with symbolic sizes needs it before its
 * first run. A tensor whose shape changes is unbound, and gets new memory. */
int opsmith_session_resize(opsmith_session* session);
int opsmith_session_run(opsmith_session* session);

const char* opsmith_tensor_name(const opsmith_tensor* tensor);
/* "f16", "bf16", "f32", "f64", "i8" to "i64", "u8" to "u64", or "boolean", which takes a byte. */
const char* opsmith_tensor_dtype(const opsmith_tensor* tensor);
/* "f32[batch, 384]", with the sizes as they were compiled. */
const char* opsmith_tensor_type(const opsmith_tensor* tensor);
size_t opsmith_tensor_rank(const opsmith_tensor* tensor);
/* Writes `rank` sizes. A symbolic one is -1 before a resize, and one that depends on data is right after a
 * run. */
int opsmith_tensor_shape(const opsmith_tensor* tensor, int64_t* shape, size_t rank);
int opsmith_tensor_byte_size(const opsmith_tensor* tensor, size_t* size);
/* Its elements in row-major order, until its shape changes. Asking for an input's counts as setting it. */
int opsmith_tensor_data(opsmith_tensor* tensor, void** data);
/* Copies an input's elements in. `size` is in bytes. */
int opsmith_tensor_set(opsmith_tensor* input, const void* data, size_t size);
/* Makes runs read or write the caller's memory, which needs no alignment. An input's is never written. */
int opsmith_tensor_bind(opsmith_tensor* tensor, void* data, size_t size);
/* The same for an address in CUDA's primary context. A run then queues its work on the context's stream, and
 * does not wait for an output. */
int opsmith_tensor_bind_cuda(opsmith_tensor* tensor, void* address, size_t size);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-deprecated-headers, modernize-use-using, performance-enum-size) */
