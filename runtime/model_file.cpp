// An `.osm` file: a header, an index in JSON, the objects, and the constants, each on a cache line.

#include <cstring>
#include <utility>

#include "opsmith/base/memory.h"
#include "opsmith/runtime/model_state.h"
#include "opsmith/runtime/plan_json.h"

namespace opsmith::detail {
namespace {

constexpr uint64_t model_format_version = 1;

struct Header {
  char magic[8];
  uint64_t version;
  uint64_t index_bytes;
  uint64_t code_bytes;
  char hash[32];  // Of the index and the objects. Hashing the constants would read them all.
};

size_t on_a_cache_line(size_t offset) {
  return (offset + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
}

std::string_view part_of(std::string_view file, uint64_t offset, uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    fail("got {} bytes, expected more: the file is cut short", file.size());
  }
  return file.substr(offset, size);
}

Header checked_header(std::string_view file) {
  if (!file.starts_with(model_magic)) {
    fail("got some other kind of file, expected a model that Model::save wrote");
  }
  Header header = {};
  std::memcpy(&header, part_of(file, 0, sizeof(header)).data(), sizeof(header));
  if (header.version != model_format_version) {
    fail("got model format version {}, expected {}; a newer opsmith runtime may read it", header.version,
         model_format_version);
  }
  const size_t index_bytes = part_of(file, sizeof(header), header.index_bytes).size();
  const size_t code_bytes = part_of(file, sizeof(header) + index_bytes, header.code_bytes).size();
  if (content_hash(file.substr(sizeof(header), index_bytes + code_bytes)) !=
      std::string_view(header.hash, sizeof(header.hash))) {
    fail("got a hash that does not match, expected the file as it was saved: it is damaged");
  }
  return header;
}

}  // namespace

File model_file(const std::string& name, const ModelState& model) {
  Json index = {{"ports", Json::array()},
                {"plans", Json::array()},
                {"constants", Json::array()},
                {"explanation", model.explanation}};
  for (const auto& [source, nodes] : model.ports) {
    index["ports"].push_back({{"source", source}, {"nodes", nodes}});
  }
  std::string code;
  for (const auto& [plan, objects] : model.plans) {
    Json sizes = Json::array();
    for (const std::string& object : objects) {
      sizes.push_back(object.size());
      code += object;
    }
    index["plans"].push_back({{"plan", plan_to_json(plan)}, {"objectBytes", sizes}});
  }
  for (const Array& constant : model.constants) {
    index["constants"].push_back({{"dtype", to_string(constant.dtype())}, {"shape", constant.shape()}});
  }

  const std::string hashed = dump(index) + code;
  Header header = {{}, model_format_version, hashed.size() - code.size(), code.size(), {}};
  model_magic.copy(header.magic, sizeof(header.magic));
  content_hash(hashed).copy(header.hash, sizeof(header.hash));
  File file{name, std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + hashed};
  static constexpr char zeros[cache_line_bytes] = {};
  size_t size = file.contents.size();
  for (const Array& constant : model.constants) {
    file.pieces.emplace_back(zeros, on_a_cache_line(size) - size);
    file.pieces.emplace_back(static_cast<const char*>(constant.bytes()), constant.byte_size());
    size = on_a_cache_line(size) + constant.byte_size();
  }
  return file;
}

Model parse_model(const SharedBytes& file) {
  const Header header = checked_header(file.bytes);
  size_t offset = sizeof(header);
  const auto next = [&](uint64_t size) {
    return part_of(file.bytes, std::exchange(offset, offset + size), size);
  };
  auto model = std::make_shared<ModelState>();
  try {
    const Json index = Json::parse(next(header.index_bytes));
    index.at("explanation").get_to(model->explanation);
    for (const Json& port : index.at("ports")) {
      model->ports.push_back({port.at("source"), port.at("nodes").get<std::vector<std::string>>()});
    }
    for (const Json& item : index.at("plans")) {
      model->plans.push_back({plan_from_json(item.at("plan"))});
      for (const Json& size : item.at("objectBytes")) model->plans.back().objects.emplace_back(next(size));
    }
    for (const Json& item : index.at("constants")) {
      offset = on_a_cache_line(offset);
      model->constants.push_back(Array::view(parse_dtype(item.at("dtype").get<std::string>()),
                                             item.at("shape").get<std::vector<int64_t>>(),
                                             static_cast<const void*>(next(0).data()), Location::unknown()));
      next(model->constants.back().byte_size());
    }
  } catch (const Json::exception& error) {
    fail("expected a model's index, but: {}", error.what());
  }
  if (model->plans.empty()) fail("got a model with no plan, expected at least one");
  model->constants_owner = file.owner;
  return Model(std::move(model));
}

}  // namespace opsmith::detail
