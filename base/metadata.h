#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace opsmith {

/// An input or an output that is no tensor of numbers, and that tensors stand for. See docs/guide/onnx.md.
struct SpelledOut {
  std::string name;
  std::string type;  // "seq(map(string,tensor(float)))"
  bool is_output = false;
  int position = 0;                // Among those that the model declares.
  std::vector<int64_t> keys = {};  // Of each map.
};

/// What a model's author says about it. It goes from an ONNX file, through the graph, into an `.osm` file.
struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> custom;
  std::vector<std::string> strings;  // In order. A tensor of strings holds positions in this.
  std::vector<SpelledOut> spelled_out;
};

}  // namespace opsmith
