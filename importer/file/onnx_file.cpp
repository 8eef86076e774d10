// Opening a model, and finding the elements of its tensors.

#include "opsmith/importer/file/onnx_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"
#include "opsmith/importer/file/boundary.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith {

using namespace detail;
namespace fs = std::filesystem;

namespace {

SharedBytes owned(std::string contents) {
  const auto owner = std::make_shared<std::string>(std::move(contents));
  return {*owner, owner};
}

void refuse_lfs_pointer(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail("got a Git LFS pointer, expected the file that it stands for; fetch that with `git lfs pull`");
  }
}

void refuse_other_formats(std::string_view bytes) {
  if (bytes.empty()) fail("got an empty file, expected an ONNX model");
  refuse_lfs_pointer(bytes);
  const bool is_pickle = bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  if (is_pickle || bytes.starts_with("PK\3\4")) {
    fail("got {}, such as a PyTorch checkpoint, expected an ONNX model; export one with torch.onnx.export",
         is_pickle ? "a pickle" : "a zip archive");
  }
  if (bytes.size() > 10 && bytes.substr(5, 5) == std::string_view("\0\0\0{\"", 5)) {
    fail(
        "got a safetensors checkpoint, which has no graph, expected an ONNX model; export one with "
        "torch.onnx.export");
  }
  if (bytes.size() > 8 && bytes.substr(4, 4) == "ORTM") {
    fail("got an .ort file, which only onnxruntime reads, expected the ONNX model that it was made from");
  }
  if (bytes.starts_with(model_magic)) fail("got a model that is compiled already, expected the ONNX file");
}

using TensorVisitor = std::function<void(const proto::Tensor&)>;

void for_each_tensor_in(const proto::Graph& graph, const TensorVisitor& visit);

void for_each_tensor_in(const proto::Attributes& attributes, const TensorVisitor& visit) {
  for (const auto& [name, attribute] : attributes) {
    if (const auto& tensor = attribute.tensor) visit(*tensor);
    if (attribute.graph) for_each_tensor_in(*attribute.graph, visit);
  }
}

void for_each_tensor_in(const proto::Graph& graph, const TensorVisitor& visit) {
  std::ranges::for_each(graph.initializers, visit);
  for (const proto::Node& node : graph.nodes) for_each_tensor_in(node.attributes, visit);
}

/// They are made dense, so a few bytes of a file could ask for all of memory.
void limit_sparse_tensors(const OnnxFile& file) {
  constexpr double most_elements = 1 << 28;
  double total = 0;
  for_each_tensor(file, [&](const proto::Tensor& tensor) {
    if (tensor.sparse_parts.empty()) return;
    double count = 1;
    for (const int64_t size : tensor.shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
    total += count;
    if (total > most_elements) {
      fail("tensor `{}`: got sparse tensors of {} elements in all, expected at most {}", tensor.name, total,
           most_elements);
    }
  });
}

OnnxModel opened(std::string name, const fs::path& path, fs::path folder, SharedBytes contents) {
  const auto file = std::make_shared<OnnxFile>();
  file->name = std::move(name);
  file->path = path;
  file->folder = std::move(folder);
  file->contents = std::move(contents);
  refuse_other_formats(file->contents.bytes);
  file->model = proto::parse_model(file->contents.bytes);
  std::optional<proto::Graph>& graph = file->model.graph;
  if (!graph || file->model.opsets.empty()) {
    fail("got no {}, expected a whole ONNX model: the file is cut short, or is of another kind",
         graph ? "opset" : "graph");
  }
  file->graph = std::move(*graph);
  limit_sparse_tensors(*file);
  describe_boundary(*file);
  return OnnxModel(file);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// A link may lead to where the model's own does, as in a hub's cache, but to nowhere else outside.
fs::path side_file_path(const OnnxFile& file, const fs::path& location) {
  if (file.folder.empty()) {
    fail("got the side file `{}` in a model that came from memory, expected the model's path or folder",
         location.string());
  }
  const auto refuse = [&] {
    fail("got the side file `{}`, which leaves the model's folder, expected one inside it",
         location.string());
  };
  if (!is_inside(location.lexically_normal(), "")) refuse();
  std::error_code error;
  fs::path path = fs::canonical(file.folder / location, error);
  if (error) {
    fail("cannot find the side file {}: {}; expected it beside the model", (file.folder / location).string(),
         error.message());
  }
  const bool is_beside_the_model =
      !file.path.empty() && is_inside(path, fs::canonical(file.path, error).parent_path());
  if (!is_beside_the_model && !is_inside(path, fs::canonical(file.folder, error))) refuse();
  return path;
}

SharedBytes side_file(const OnnxFile& file, const fs::path& path) {
  const std::scoped_lock lock(file.mutex);
  if (!file.side_files.contains(path)) file.side_files.emplace(path, map_file(path));
  return file.side_files.at(path);
}

SharedBytes external_bytes(const OnnxFile& file, const proto::Properties& place, size_t needed) {
  const auto number = [&](const char* key, uint64_t value) {
    if (!place.contains(key)) return value;
    const proto::Text text = place.at(key);
    if (std::from_chars(text.begin(), text.end(), value) != std::from_chars_result{text.end(), {}}) {
      fail("got the {} `{}` in its side file, expected a number of bytes", key, text);
    }
    return value;
  };
  const fs::path path = side_file_path(file, place.contains("location") ? place.at("location") : "");
  const SharedBytes side = side_file(file, path);
  blaming(Location::unknown(), "the side file " + path.string(), [&] { refuse_lfs_pointer(side.bytes); });
  const uint64_t offset = number("offset", 0);
  const uint64_t length = number("length", needed);
  if (offset > side.bytes.size() || length > side.bytes.size() - offset) {
    fail("got {} bytes in the side file {}, expected {} from offset {} on: it is cut short",
         side.bytes.size(), path.string(), length, offset);
  }
  return {side.bytes.substr(offset, length), side.owner};
}

/// `places` has a row-major position for each value, or a row of coordinates.
Array made_dense(const Array& values, const Array& places, const std::vector<int64_t>& shape) {
  Array dense(values.dtype(), shape, Location::unknown());
  const std::vector<int64_t> extents = places.shape().size() == 2 ? shape : std::vector{dense.size()};
  const int64_t rank = std::ssize(extents);
  if (places.dtype() != i64 || places.size() != values.size() * rank) {
    fail("got the indices {}, expected {} of i64 for each of {} values", places, rank, values.size());
  }
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (int64_t axis = 0; axis < rank; ++axis) {
      const auto index = static_cast<int64_t>(places.get((i * rank) + axis));
      if (index < 0 || index >= extents[axis]) {
        fail("got the index {}, expected one in [0, {})", index, extents[axis]);
      }
      position = (position * extents[axis]) + index;
    }
    dense.set(position, values.get(i));
  }
  return dense;
}

/// An array of the same type as `model`.
Array stored_elements(const OnnxFile& file, const proto::Tensor& tensor, const Array& model) {
  const DType dtype = model.dtype();
  if (tensor.external || tensor.raw) {
    const SharedBytes stored = tensor.external ? external_bytes(file, *tensor.external, model.byte_size())
                                               : SharedBytes{tensor.raw.value_or(""), file.contents.owner};
    if (stored.bytes.size() != model.byte_size()) {
      fail("got {} bytes, expected {} for {}", stored.bytes.size(), model.byte_size(), model);
    }
    if (model.size() > 0) return Array::shared(dtype, model.shape(), {stored.owner, stored.bytes.data()});
  }
  const std::vector<uint64_t> bits = proto::listed_elements(tensor);
  if (std::ssize(bits) != model.size()) {
    fail("got {} elements, expected {} for {}", bits.size(), model.size(), model);
  }
  Array array(dtype, model.shape());
  for (size_t i = 0; i < bits.size(); ++i) {
    std::memcpy(static_cast<std::byte*>(array.bytes()) + (i * size_of(dtype)), &bits[i], size_of(dtype));
  }
  return array;
}

Array positions_of(const OnnxFile& file, const std::vector<proto::Text>& strings,
                   const std::vector<int64_t>& shape) {
  std::vector<Number> positions;
  positions.reserve(strings.size());
  for (const proto::Text text : strings) positions.push_back(file.position_of(text));
  return Array::of(i64, shape, positions, Location::unknown());
}

Array elements_of(const OnnxFile& file, const proto::Tensor& tensor) {
  if (const auto given = file.given_tensors.find(tensor.name); given != file.given_tensors.end()) {
    return given->second;
  }
  if (tensor.element_type == proto::string_type) return positions_of(file, tensor.strings, tensor.shape);
  const DType dtype = ops::onnx::dtype_from(tensor.element_type);
  if (const std::vector<proto::Tensor>& parts = tensor.sparse_parts; !parts.empty()) {
    return made_dense(elements_of(file, parts[0]), elements_of(file, parts[1]), tensor.shape);
  }
  const void* const anywhere = &tensor;
  const Array model = Array::view(dtype, tensor.shape, anywhere, Location::unknown());
  const int bits = bit_width(dtype);
  if (bits >= 8) return stored_elements(file, tensor, model);

  // A file has several to a byte, from its low bits up.
  const int64_t byte_count = (model.size() / (8 / bits)) + (model.size() % (8 / bits) != 0 ? 1 : 0);
  const Array packed =
      stored_elements(file, tensor, Array::view(u8, {byte_count}, anywhere, Location::unknown()));
  const Array array = Array::uninitialised(dtype, tensor.shape, Location::unknown());
  const auto* const from = packed.data<const uint8_t>();
  auto* const to = static_cast<uint8_t*>(array.bytes());
  for (int64_t i = 0; i < array.size(); ++i) {
    to[i] = (from[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return array;
}

void for_each_node_in(const proto::Graph& graph, const std::function<void(const proto::Node&)>& visit) {
  for (const proto::Node& node : graph.nodes) {
    visit(node);
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) for_each_node_in(*attribute.graph, visit);
    }
  }
}

}  // namespace

std::vector<std::string_view> OnnxFile::all_bytes() const {
  std::set<proto::Text> locations;
  const auto add = [&](const proto::Tensor& tensor) {
    if (const auto& place = tensor.external; place && place->contains("location")) {
      locations.insert(place->at("location"));
    }
  };
  for_each_tensor(*this, [&](const proto::Tensor& tensor) {
    add(tensor);
    std::ranges::for_each(tensor.sparse_parts, add);
  });
  std::vector<std::string_view> all = {contents.bytes};
  for (const proto::Text location : locations) {
    all.push_back(side_file(*this, side_file_path(*this, location)).bytes);
  }
  return all;
}

Array OnnxFile::array_of(const proto::Tensor& tensor) const {
  return blaming(Location::unknown(), formatted("tensor `{}`", tensor.name),
                 [&] { return elements_of(*this, tensor); });
}

Array OnnxFile::array_of(proto::Text name, const proto::Attribute& attribute) const {
  if (attribute.tensor) return array_of(*attribute.tensor);
  if (!attribute.plain) fail("attribute `{}`: got no numbers, expected some", name);
  if (!attribute.strings.empty()) {
    return positions_of(*this, attribute.strings,
                        std::vector(attribute.is_list ? 1 : 0, std::ssize(attribute.strings)));
  }
  const auto values = attribute.plain->as<std::vector<Number>>();
  return Array::of(attribute.number_type,
                   attribute.is_list ? std::vector{std::ssize(values)} : std::vector<int64_t>(), values,
                   Location::unknown());
}

int64_t OnnxFile::position_of(proto::Text text) const {
  const std::vector<std::string>& strings = model.metadata.strings;
  const auto found = std::ranges::lower_bound(strings, text);
  if (found == strings.end() || *found != text) fail("got the string `{}`, expected numbers", text);
  return found - strings.begin();
}

std::shared_ptr<OnnxFile> OnnxFile::derived_from(const std::shared_ptr<const OnnxFile>& file) {
  auto copy = std::make_shared<OnnxFile>();
  copy->name = file->name;
  copy->path = file->path;
  copy->folder = file->folder;
  copy->contents = file->contents;
  copy->model = file->model;
  copy->graph = file->graph;
  copy->parent = file;
  copy->replaced_nodes = file->replaced_nodes;
  copy->given_tensors = file->given_tensors;
  copy->output_tensors = file->output_tensors;
  return copy;
}

void detail::for_each_node(const OnnxFile& file, const std::function<void(const proto::Node&)>& visit) {
  for_each_node_in(file.graph, visit);
  for (const proto::Function& function : file.model.functions) for_each_node_in(function.body, visit);
}

void detail::for_each_tensor(const OnnxFile& file, const TensorVisitor& visit) {
  for_each_tensor_in(file.graph, visit);
  for (const proto::Function& function : file.model.functions) {
    for_each_tensor_in(function.body, visit);
    for_each_tensor_in(function.defaults, visit);
  }
}

std::vector<ValueInfo> detail::inputs_of(const proto::Graph& graph, bool with_defaults) {
  std::set<proto::Text> initialized;
  for (const proto::Tensor& tensor : graph.initializers) initialized.insert(tensor.name);
  std::vector<ValueInfo> inputs = graph.inputs;
  std::erase_if(inputs,
                [&](const ValueInfo& input) { return initialized.contains(input.name) != with_defaults; });
  return inputs;
}

Array detail::read_onnx_tensor(const fs::path& path) {
  OnnxFile file;
  file.contents = read_shared(path);
  return elements_of(file, proto::parse_tensor(file.contents.bytes));
}

// The file itself is read and not mapped, since programs often write their next model over it.
OnnxModel OnnxModel::load(const fs::path& path, Location caller) {
  return blaming(caller, formatted("model {}", path.string()), [&] {
    SharedBytes contents = read_shared(path);
    return opened(path.filename(), fs::absolute(path), fs::absolute(path).parent_path(), std::move(contents));
  });
}

OnnxModel OnnxModel::parse(std::span<const std::byte> contents, const fs::path& folder, Location caller) {
  return blaming(caller, "model", [&] {
    return opened("the model", {}, folder,
                  owned({reinterpret_cast<const char*>(contents.data()), contents.size()}));
  });
}

std::vector<ValueInfo> OnnxModel::inputs() const { return inputs_of(file_->graph, /*with_defaults=*/false); }
std::vector<ValueInfo> OnnxModel::overridable_initializers() const {
  return inputs_of(file_->graph, /*with_defaults=*/true);
}
std::vector<ValueInfo> OnnxModel::outputs() const { return file_->graph.outputs; }
const std::vector<ReplacedNode>& OnnxModel::replaced_nodes() const { return file_->replaced_nodes; }
const ModelMetadata& OnnxModel::metadata() const { return file_->model.metadata; }

}  // namespace opsmith
