// An `.osm` file: a header, an index in JSON, the objects, and the constants, each on a cache line.

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "opsmith/base/memory.h"
#include "opsmith/runtime/plan/plan_json.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/hashing.h"

namespace opsmith::detail {
namespace {

constexpr uint64_t model_format_version = 1;

struct Header {
  char magic[8];
  uint64_t version;
  uint64_t index_bytes;
  uint64_t code_bytes;
  char hash[32];  // Of the index and the objects. The index has that of the constants.
};

std::string_view padding_after(size_t offset) {
  static constexpr char zeros[cache_line_bytes] = {};
  return {zeros, -offset % cache_line_bytes};
}

std::string hash_of(const std::vector<Array>& constants) {
  std::vector<std::string_view> parts(constants.size());
  std::ranges::transform(constants, parts.begin(), bytes_of);
  return hash_of_parts(parts);
}

std::string_view part_of(std::string_view file, uint64_t offset, uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    fail("got {} bytes, expected more: the file is cut short", file.size());
  }
  return file.substr(offset, size);
}

[[noreturn]] void refuse_damage(const char* sign) {
  fail("got {}, expected the file as it was saved: it is damaged", sign);
}

Header checked_header(std::string_view file) {
  if (!model_magic.starts_with(file.substr(0, model_magic.size()))) {
    fail("got some other kind of file, expected a model that `opsmith compile` or Model::save wrote");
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
    refuse_damage("a hash that does not match");
  }
  return header;
}

constexpr std::pair<const char*, std::string ModelMetadata::*> metadata_texts[] = {
    {"producerName", &ModelMetadata::producer_name},
    {"graphName", &ModelMetadata::graph_name},
    {"graphDescription", &ModelMetadata::graph_description},
    {"domain", &ModelMetadata::domain},
    {"description", &ModelMetadata::description}};

Json metadata_to_json(const ModelMetadata& metadata) {
  Json json = {{"version", metadata.version}, {"custom", metadata.custom}};
  for (const auto& [key, field] : metadata_texts) json[key] = metadata.*field;
  if (!metadata.spelled_out.empty()) json["strings"] = metadata.strings;
  for (const auto& [name, type, is_output, position, keys] : metadata.spelled_out) {
    json["spelledOut"].push_back(
        {{"name", name}, {"type", type}, {"isOutput", is_output}, {"position", position}, {"keys", keys}});
  }
  return json;
}

ModelMetadata metadata_from_json(const Json& json) {
  ModelMetadata metadata;
  json.at("version").get_to(metadata.version);
  json.at("custom").get_to(metadata.custom);
  for (const auto& [key, field] : metadata_texts) json.at(key).get_to(metadata.*field);
  json.value("strings", Json::array()).get_to(metadata.strings);
  for (const Json& item : json.value("spelledOut", Json::array())) {
    metadata.spelled_out.push_back({item.at("name"), item.at("type"), item.at("isOutput"),
                                    item.at("position"), item.at("keys").get<std::vector<int64_t>>()});
  }
  return metadata;
}

/// A message cites a line as `/folder/net.py:12`: at its start, or in the brackets that end a node's scope.
/// A tensor's name may look much the same, but comes only after a list's bracket, which follows no space.
std::string without_folders(std::string text) {
  for (size_t start = 0; (start = text.find('/', start)) != std::string::npos; ++start) {
    const std::string_view before = std::string_view(text).substr(0, start);
    if (!before.empty() && before != "(" && !before.ends_with(" (")) continue;
    size_t colon = text.find(':', start);
    while (colon != std::string::npos && std::isdigit(static_cast<unsigned char>(text[colon + 1])) == 0) {
      colon = text.find(':', colon + 1);
    }
    if (colon != std::string::npos) text.erase(start, text.rfind('/', colon) + 1 - start);
  }
  return text;
}

void remove_folders(Json& json, bool cites_lines = false) {
  constexpr std::string_view citing[] = {"source", "subject", "failure", "lines", "module"};
  if (json.is_string() && cites_lines) json = without_folders(json);
  if (!json.is_structured()) return;
  for (const auto& item : json.items()) {
    remove_folders(item.value(), json.is_array() ? cites_lines : std::ranges::count(citing, item.key()) > 0);
  }
}

}  // namespace

File model_file(const std::string& name, const ModelState& model, SourcePaths paths) {
  Json index = {{"metadata", metadata_to_json(model.metadata)},
                {"ports", Json::array()},
                {"plans", Json::array()},
                {"constants", Json::array()},
                {"constantsHash", hash_of(model.constants)},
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

  if (paths == SourcePaths::names_only) {
    remove_folders(index["ports"]);
    remove_folders(index["plans"]);
    Json explanation = parse_json(model.explanation);
    remove_folders(explanation);
    index["explanation"] = dump(explanation, 2) + "\n";
  }

  const std::string hashed = dump(index) + code;
  Header header = {{}, model_format_version, hashed.size() - code.size(), code.size(), {}};
  model_magic.copy(header.magic, sizeof(header.magic));
  content_hash(hashed).copy(header.hash, sizeof(header.hash));
  File file{name, std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + hashed};
  size_t size = file.contents.size();
  for (const Array& constant : model.constants) {
    size += file.pieces.emplace_back(padding_after(size)).size();
    size += file.pieces.emplace_back(bytes_of(constant)).size();
  }
  return file;
}

bool is_model_file(const std::filesystem::path& path) {
  std::string start(model_magic.size(), 0);
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored)) {
    std::ifstream(path).read(start.data(), std::ssize(start));
  }
  return start == model_magic || path.extension() == ".osm";
}

Model parse_model(const SharedBytes& file) {
  const Header header = checked_header(file.bytes);
  size_t offset = sizeof(header);
  const auto next = [&](uint64_t size) {
    return part_of(file.bytes, std::exchange(offset, offset + size), size);
  };
  auto model = std::make_shared<ModelState>();
  try {
    const Json index = parse_json(next(header.index_bytes));
    model->metadata = metadata_from_json(index.at("metadata"));
    index.at("explanation").get_to(model->explanation);
    for (const Json& port : index.at("ports")) {
      model->ports.push_back({port.at("source"), port.at("nodes").get<std::vector<std::string>>()});
    }
    for (const Json& item : index.at("plans")) {
      model->plans.push_back({plan_from_json(item.at("plan"))});
      for (const Json& size : item.at("objectBytes")) model->plans.back().objects.emplace_back(next(size));
    }
    for (const Json& item : index.at("constants")) {
      const std::string_view padding = padding_after(offset);
      if (next(padding.size()) != padding) refuse_damage("padding that is not zero");
      model->constants.push_back(Array::view(parse_dtype(item.at("dtype").get<std::string>()),
                                             item.at("shape").get<std::vector<int64_t>>(),
                                             static_cast<const void*>(next(0).data()), Location::unknown()));
      next(model->constants.back().byte_size());
    }
    if (offset != file.bytes.size()) refuse_damage("bytes after its end");
    if (hash_of(model->constants) != index.at("constantsHash").get<std::string>()) {
      refuse_damage("weights that do not match their hash");
    }
  } catch (const Json::exception& error) {
    fail("expected a model's index, but: {}", error.what());
  }
  if (model->plans.empty()) fail("got a model with no plan, expected at least one");
  for (const auto& [plan, objects] : model->plans) {
    check_references(plan, model->constants.size());
    if (plan.parameters.size() != model->ports.size()) {
      refuse_damage("ports that do not match the parameters");
    }
  }
  model->constants_owner = file.owner;
  return Model(std::move(model));
}

}  // namespace opsmith::detail
