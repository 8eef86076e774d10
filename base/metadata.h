#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace opsmith {

/// What a model's author says about it. It goes from an ONNX file, through the graph, into an `.osm` file.
struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> custom;
};

}  // namespace opsmith
