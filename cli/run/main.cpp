// opsmith-run: runs an `.osm` file through the C API, with no compiler in the process.

#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <iostream>

#include "opsmith/base/files.h"
#include "opsmith/base/npy.h"
#include "opsmith/base/text.h"
#include "opsmith/cli/exit_status.h"
#include "opsmith/cli/run/output_files.h"
#include "opsmith/runtime/c_api.h"
#include "opsmith/runtime/gpu/driver.h"

namespace {

using namespace opsmith;
using namespace opsmith::detail;

constexpr const char* usage = R"(Usage: opsmith-run MODEL.osm [-i [NAME=]FILE.npy]... -o DIR [--threads N]
       opsmith-run MODEL.osm --info

Runs a model that `opsmith compile` wrote, and writes DIR/NAME.npy for each output.

  -i, --input [NAME=]FILE  An input. Without a name, it is the model's next one
  -o, --output-dir DIR     The folder to write to
  --threads N              By default, one for each CPU
  --device DEVICE          cpu (the default), cuda or opencl, if the model was compiled for it
  --require-device         Fail if none of the model can run on that device
  --info                   Print the model's targets, inputs, outputs and metadata
  --version, --help
)";

struct Flags {
  std::string model;
  std::vector<std::string> inputs;
  std::string output;
  bool describes = false;
  Device device = Device::cpu;
  bool requires_device = false;
};

void check(int status) {
  if (status == OPSMITH_INTERNAL_ERROR) throw std::runtime_error(opsmith_last_error());
  if (status != OPSMITH_OK) throw Error(opsmith_last_error());
}

std::vector<opsmith_tensor*> tensors_of(opsmith_session* session, bool outputs) {
  std::vector<opsmith_tensor*> tensors(
      (outputs ? opsmith_session_output_count : opsmith_session_input_count)(session));
  for (size_t i = 0; i < tensors.size(); ++i) {
    check((outputs ? opsmith_session_output : opsmith_session_input)(session, i, &tensors[i]));
  }
  return tensors;
}

void describe(const opsmith_model* model, opsmith_session* session) {
  std::cout << "targets: " << opsmith_model_targets(model) << "\n";
  for (const bool outputs : {false, true}) {
    for (const opsmith_tensor* tensor : tensors_of(session, outputs)) {
      std::cout << (outputs ? "output " : "input ") << opsmith_tensor_name(tensor) << ": "
                << opsmith_tensor_type(tensor) << "\n";
    }
  }
  for (size_t i = 0; opsmith_model_metadata_key(model, i) != nullptr; ++i) {
    const char* const key = opsmith_model_metadata_key(model, i);
    std::cout << "metadata " << key << ": " << opsmith_model_metadata(model, key) << "\n";
  }
}

/// A name and a path may both have an `=` in them, so the model's own names come first.
std::map<opsmith_tensor*, std::string> files_for(opsmith_session* session,
                                                 const std::vector<std::string>& given) {
  const std::vector<opsmith_tensor*> inputs = tensors_of(session, /*outputs=*/false);
  std::map<opsmith_tensor*, std::string> files;
  std::vector<std::string> unnamed;
  for (const std::string& text : given) {
    const auto input = std::ranges::find_if(inputs, [&](const opsmith_tensor* each) {
      return text.starts_with(formatted("{}=", opsmith_tensor_name(each)));
    });
    if (input != inputs.end()) {
      const std::string name = opsmith_tensor_name(*input);
      if (!files.emplace(*input, text.substr(name.size() + 1)).second) {
        fail("-i: got the input `{}` twice, expected it once", name);
      }
      continue;
    }
    if (std::error_code ignored;
        text.find('=') != std::string::npos && !std::filesystem::exists(text, ignored)) {
      opsmith_tensor* none = nullptr;
      check(opsmith_session_find_input(session, text.substr(0, text.find('=')).c_str(), &none));
    }
    unnamed.push_back(text);
  }
  auto next = unnamed.begin();
  for (opsmith_tensor* input : inputs) {
    if (files.contains(input)) continue;
    if (next == unnamed.end()) {
      fail("input `{}` is missing, expected {}", opsmith_tensor_name(input), opsmith_tensor_type(input));
    }
    files.emplace(input, *next++);
  }
  if (next != unnamed.end()) {
    fail("-i: got more arrays than the model's {} inputs, expected one for each", inputs.size());
  }
  return files;
}

void run(opsmith_session* session, const Flags& flags) {
  std::map<opsmith_tensor*, Array> inputs;
  for (const auto& [input, path] : files_for(session, flags.inputs)) {
    const SharedBytes file = map_file(path);
    const Array array = blaming(Location::unknown(), path, [&] { return parse_npy(file.bytes); });
    if (to_string(array.dtype()) != opsmith_tensor_dtype(input)) {
      fail("input `{}`: got {}, expected {}", opsmith_tensor_name(input), array, opsmith_tensor_type(input));
    }
    check(opsmith_tensor_set_shape(input, array.shape().data(), array.shape().size()));
    inputs.emplace(input, array);
  }
  check(opsmith_session_resize(session));
  for (const auto& [input, array] : inputs) {
    check(opsmith_tensor_bind(input, array.bytes(), array.byte_size()));
  }
  check(opsmith_session_run(session));

  std::vector<NamedArray> outputs;
  for (opsmith_tensor* output : tensors_of(session, /*outputs=*/true)) {
    const std::string name = opsmith_tensor_name(output);
    if (std::ranges::count(outputs, name, &NamedArray::name) > 0) continue;
    std::vector<int64_t> shape(opsmith_tensor_rank(output));
    void* data = nullptr;
    check(opsmith_tensor_shape(output, shape.data(), shape.size()));
    check(opsmith_tensor_data(output, &data));
    outputs.push_back({name, Array::view(parse_dtype(opsmith_tensor_dtype(output)), shape, data)});
  }
  for (const std::filesystem::path& path : cli::write_outputs(flags.output, outputs)) {
    std::cout << path.string() << "\n";
  }
}

void open_and_use(const Flags& flags) {
  opsmith_model* model = nullptr;
  check(opsmith_model_load(flags.model.c_str(), &model));
  const std::unique_ptr<opsmith_model, decltype(&opsmith_model_free)> frees_model(model, opsmith_model_free);
  opsmith_session* session = nullptr;
  opsmith_context* context = nullptr;
  check(opsmith_context_create(&context));
  const std::unique_ptr<opsmith_context, decltype(&opsmith_context_free)> frees_context(context,
                                                                                        opsmith_context_free);
  check(opsmith_context_set_device(context, static_cast<int>(flags.device)));
  check(opsmith_context_require_device(context, static_cast<int>(flags.requires_device)));
  check(opsmith_session_create(model, context, &session));
  const std::unique_ptr<opsmith_session, decltype(&opsmith_session_free)> frees_session(session,
                                                                                        opsmith_session_free);
  flags.describes ? describe(model, session) : run(session, flags);
}

int refuse_usage(const char* problem) {
  std::cerr << problem << "Run with --help for more information.\n";
  return cli::bad_usage;
}

int parse_and_run(int argc, char** argv) {
  const option options[] = {{"input", required_argument, nullptr, 'i'},
                            {"output-dir", required_argument, nullptr, 'o'},
                            {"threads", required_argument, nullptr, 't'},
                            {"device", required_argument, nullptr, 'd'},
                            {"require-device", no_argument, nullptr, 'r'},
                            {"info", no_argument, nullptr, 'n'},
                            {"version", no_argument, nullptr, 'v'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Flags flags;
  for (int letter = 0; (letter = getopt_long(argc, argv, "i:o:h", options, nullptr)) != -1;) {
    const std::string_view value = optarg != nullptr ? optarg : "";
    int threads = 0;
    switch (letter) {
      case 'i': flags.inputs.emplace_back(value); break;
      case 'o': flags.output = value; break;
      case 'd': flags.device = detail::parse_device(value); break;
      case 'r': flags.requires_device = true; break;
      case 'n': flags.describes = true; break;
      case 't':
        if (std::from_chars(value.begin(), value.end(), threads).ptr != value.end()) {
          return refuse_usage("--threads: expected a number\n");
        }
        check(opsmith_set_thread_count(threads));
        break;
      case 'v': std::cout << "opsmith " << opsmith_version() << "\n"; return 0;
      case 'h': std::cout << usage; return 0;
      default: return refuse_usage("");
    }
  }
  if (optind + 1 != argc) return refuse_usage("Exactly one MODEL is required\n");
  if (flags.output.empty() && !flags.describes) return refuse_usage("-o is required\n");
  flags.model = argv[optind];
  open_and_use(flags);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return cli::exit_status_of("opsmith-run", [&] { return parse_and_run(argc, argv); });
}
