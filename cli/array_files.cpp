#include "opsmith/cli/array_files.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "opsmith/base/npy.h"
#include "opsmith/base/text.h"
#include "opsmith/importer/file/onnx_file.h"

namespace opsmith::cli {

using namespace detail;
namespace fs = std::filesystem;

namespace {

Feeds read_npz(const fs::path& path) {
  const std::unique_ptr<void, int (*)(void*)> archive(unzOpen64(path.c_str()), unzClose);
  const auto check = [](bool holds) {
    if (!holds) fail("got a damaged archive, expected what numpy.savez writes");
  };
  check(archive != nullptr);
  Feeds arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    std::string buffer(1 << 16, 0);
    check(status == UNZ_OK &&
          unzGetCurrentFileInfo64(archive.get(), nullptr, buffer.data(), buffer.size() - 1, nullptr, 0,
                                  nullptr, 0) == UNZ_OK &&
          unzOpenCurrentFile(archive.get()) == UNZ_OK);
    std::string name = buffer.substr(0, buffer.find('\0'));
    std::string contents;
    int count = 0;
    while ((count = unzReadCurrentFile(archive.get(), buffer.data(), buffer.size())) > 0) {
      contents.append(buffer, 0, count);
    }
    check(count == 0 && unzCloseCurrentFile(archive.get()) == UNZ_OK);
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    arrays.emplace(name, blaming(Location::unknown(), name, [&] { return parse_npy(contents); }));
  }
  return arrays;
}

/// An archive's arrays by name, or a single one under "".
Feeds read_arrays(const fs::path& path) {
  const SharedBytes file = map_file(path);
  return blaming(Location::unknown(), path.string(), [&]() -> Feeds {
    if (file.bytes.starts_with("PK")) return read_npz(path);
    return {{"", path.extension() == ".pb" ? read_onnx_tensor(path) : parse_npy(file.bytes)}};
  });
}

/// A name and a path may both have an `=` in them, so the model's own names come first.
std::pair<std::string, fs::path> name_and_file(const std::string& text,
                                               const std::vector<ValueInfo>& inputs) {
  for (const ValueInfo& input : inputs) {
    if (text.starts_with(input.name + "=")) return {input.name, text.substr(input.name.size() + 1)};
  }
  const size_t equals = text.find('=');
  if (std::error_code ignored; equals == std::string::npos || fs::exists(text, ignored)) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace

Feeds read_named_arrays(const fs::path& path) {
  Feeds arrays = read_arrays(path);
  if (arrays.empty() || arrays.contains("")) {
    fail("{}: got no named array, expected what numpy.savez writes", path.string());
  }
  return arrays;
}

Feeds read_inputs(const std::vector<std::string>& given, const std::vector<ValueInfo>& inputs) {
  Feeds feeds;
  const auto add = [&](const std::string& name, const Array& array) {
    if (!feeds.emplace(name, array).second) fail("-i: got the input `{}` twice, expected it once", name);
  };
  std::vector<Array> unnamed;
  for (const std::string& text : given) {
    const auto [name, path] = name_and_file(text, inputs);
    const Feeds arrays = read_arrays(path);
    if (!name.empty()) {
      if (arrays.size() != 1 && !arrays.contains(name)) {
        fail("-i {}: got {} arrays, expected one, or one of that name", text, arrays.size());
      }
      add(name, arrays.size() == 1 ? arrays.begin()->second : arrays.at(name));
    } else if (arrays.contains("")) {
      unnamed.push_back(arrays.at(""));
    } else {
      for (const auto& [key, array] : arrays) add(key, array);
    }
  }
  for (const Array& array : unnamed) {
    const auto next =
        std::ranges::find_if(inputs, [&](const ValueInfo& input) { return !feeds.contains(input.name); });
    if (next == inputs.end()) {
      fail("-i: got more arrays than the model's {} inputs, expected one for each", inputs.size());
    }
    add(next->name, array);
  }
  return feeds;
}

}  // namespace opsmith::cli
