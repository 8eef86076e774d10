// The numbers in each `case` are those of the fields in onnx.proto.

#include "opsmith/importer/file/proto.h"

#include <protozero/pbf_reader.hpp>

#include <bit>

#include "opsmith/base/text.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith::detail::proto {
namespace {

using Wire = protozero::pbf_wire_type;

constexpr int deepest_nesting = 64;
constexpr size_t longest_name = 1 << 16;

[[noreturn]] void damaged(std::string_view what) {
  fail("got {}, expected a whole ONNX message: the file is cut short or damaged, or is of another kind",
       what);
}

/// A field's value, which is a number or bytes whatever the field should hold.
struct Field {
  uint32_t number;
  Wire wire;
  uint64_t bits = 0;
  Text bytes = {};

  Text text() const {
    if (wire != Wire::length_delimited) damaged("a number in place of bytes");
    return bytes;
  }

  Text name() const {
    if (text().size() > longest_name) {
      fail("got a name of {} bytes, expected at most {}: `{}…`", bytes.size(), longest_name,
           bytes.substr(0, 40));
    }
    return bytes;
  }

  int64_t integer() const {
    if (wire != Wire::varint) damaged("bytes in place of an integer");
    return static_cast<int64_t>(bits);
  }

  /// One entry of a repeated field, or many if it is packed. Each is `width` bytes, or else a varint.
  template <class T>
  void append_to(std::vector<T>& list, size_t width = 0) const {
    if (wire != Wire::length_delimited) list.push_back(static_cast<T>(bits));
    if (width != 0 && bytes.size() % width != 0) damaged("part of a number");
    for (const char* next = bytes.data(); next != bytes.data() + bytes.size(); next += width) {
      uint64_t value = width == 0 ? protozero::decode_varint(&next, bytes.data() + bytes.size()) : 0;
      std::memcpy(&value, next, width);
      list.push_back(static_cast<T>(value));
    }
  }
};

template <class Visit>
void for_each_field(Text message, const Visit& visit) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      Field field{reader.tag(), reader.wire_type()};
      if (field.wire == Wire::length_delimited) {
        const protozero::data_view view = reader.get_view();
        field.bytes = {view.data(), view.size()};
      } else {
        field.bits = field.wire == Wire::varint    ? reader.get_uint64()
                     : field.wire == Wire::fixed32 ? reader.get_fixed32()
                                                   : reader.get_fixed64();
      }
      visit(field);
    }
  } catch (const protozero::end_of_buffer_exception&) {
    damaged("a field that runs past the end");
  } catch (const protozero::exception&) {
    damaged("bytes that are no field");
  }
}

Text standardised(Text domain) { return domain == "ai.onnx" ? "" : domain; }

void add_property(Text message, Properties& properties) {
  Text parts[2];
  for_each_field(message, [&](const Field& field) {
    if (field.number <= 2) parts[field.number - 1] = field.text();
  });
  properties[parts[0]] = parts[1];
}

void add_opset(Text message, Opsets& opsets) {
  Text domain;
  int64_t version = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) domain = standardised(field.text());
    if (field.number == 2) version = field.integer();
  });
  opsets[domain] = std::max(opsets[domain], version);  // A domain may be listed twice.
}

std::vector<DeclaredSize> parse_shape(Text message) {
  std::vector<DeclaredSize> shape;
  for_each_field(message, [&](const Field& axis) {
    if (axis.number != 1) return;
    DeclaredSize& size = shape.emplace_back();
    for_each_field(axis.text(), [&](const Field& field) {
      if (field.number == 1) size.value = std::max<int64_t>(field.integer(), -1);
      if (field.number == 2 && field.text() != "?") size.name = field.name();
      if (field.number == 3) size.denotation = field.name();
    });
  });
  return shape;
}

/// The dtype and the shape are those of the innermost tensors.
void parse_type(Text message, ValueInfo& info, int depth = 0) {
  enum Kind : uint8_t { tensor = 1, sequence = 4, map = 5, sparse = 8, optional = 9 };
  if (depth > deepest_nesting) {
    fail("got types nested more than {0} deep, expected at most {0}", deepest_nesting);
  }
  for_each_field(message, [&](const Field& kind) {
    if (kind.number == sparse) info.type = "sparse_tensor";
    if (kind.number != tensor && kind.number != sequence && kind.number != map && kind.number != optional) {
      return;
    }
    int64_t element_type = 0;  // Or that of a map's keys.
    for_each_field(kind.text(), [&](const Field& field) {
      if (field.number == 1 && (kind.number == tensor || kind.number == map)) {
        element_type = field.integer();
      } else if (field.number == 2 && kind.number == tensor) {
        info.shape = parse_shape(field.text());
      } else if (field.number <= 2) {
        parse_type(field.text(), info, depth + 1);
      }
    });
    const std::string name = ops::onnx::element_type_name(element_type);
    if (kind.number == tensor) {
      info.dtype = element_type == string_type ? i64 : ops::onnx::supported_dtype(element_type);
    }
    info.type = kind.number == tensor ? formatted("tensor({})", name)
                : kind.number == map
                    ? formatted("map({},{})", name, info.type)
                    : formatted("{}({})", kind.number == sequence ? "seq" : "optional", info.type);
  });
}

ValueInfo parse_value_info(Text message) {
  ValueInfo info;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) info.name = field.name();
    if (field.number == 2) parse_type(field.text(), info);
  });
  return info;
}

Tensor parse_sparse_tensor(Text message) {
  Tensor tensor{.sparse_parts = {{}, {}}};
  for_each_field(message, [&](const Field& field) {
    if (field.number <= 2) tensor.sparse_parts[field.number - 1] = parse_tensor(field.text());
    if (field.number == 3) field.append_to(tensor.shape);
  });
  tensor.name = tensor.sparse_parts[0].name;
  tensor.element_type = tensor.sparse_parts[0].element_type;
  return tensor;
}

/// As in any protobuf, a message that is given twice adds to the earlier one.
Graph parse_graph(Text message, int depth, Graph graph = {});

void add_attribute(Text message, Attributes& attributes, int depth) {
  enum Type : uint8_t { unknown, one_float, one_int, one_string, tensor, graph, floats, ints, strings };
  Text name;
  Attribute attribute;
  int64_t type = unknown;
  int64_t implied = unknown;  // Early files name no type. A field's number is the type's plus 1.
  std::vector<uint32_t> float_bits;
  std::vector<int64_t> integers;
  for_each_field(message, [&](const Field& field) {
    if (field.number >= 2 && field.number <= 9) implied = field.number - 1;
    switch (field.number) {
      case 1: name = field.name(); break;
      case 2:
      case 7: field.append_to(float_bits, sizeof(float)); break;
      case 3:
      case 8: field.append_to(integers); break;
      case 4:
      case 9: attribute.strings.push_back(field.text()); break;
      case 5: attribute.tensor = parse_tensor(field.text()); break;
      case 6: attribute.graph = std::make_shared<Graph>(parse_graph(field.text(), depth + 1)); break;
      case 20: type = field.integer(); break;
      case 21: attribute.reference = field.text(); break;
      case 22: attribute.tensor = parse_sparse_tensor(field.text()); break;
      default: break;
    }
  });
  if (type == unknown) type = implied;
  attribute.is_list = type >= floats;
  const auto set = [&]<class T>(const std::vector<T>& items) {
    attribute.plain = attribute.is_list ? opsmith::Attribute(items)
                                        : opsmith::Attribute(items.empty() ? T() : items.back());
  };
  if (type == one_int || type == ints) set(integers);
  if (type == one_string || type == strings) {
    set(std::vector<std::string>(attribute.strings.begin(), attribute.strings.end()));
  }
  if (type == one_float || type == floats) {
    std::vector<float> values(float_bits.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::bit_cast<float>(float_bits[i]);
    attribute.number_type = f32;
    set(values);
  }
  attributes[name] = std::move(attribute);
}

Node parse_node(Text message, int depth) {
  Node node;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: node.inputs.push_back(field.name()); break;
      case 2: node.outputs.push_back(field.name()); break;
      case 3: node.name = field.name(); break;
      case 4: node.op = field.name(); break;
      case 5: add_attribute(field.text(), node.attributes, depth); break;
      case 7: node.domain = standardised(field.text()); break;
      case 8: node.overload = field.text(); break;
      case 9: add_property(field.text(), node.metadata); break;
      default: break;
    }
  });
  return node;
}

Graph parse_graph(Text message, int depth, Graph graph) {
  if (depth > deepest_nesting) {
    fail("got graphs nested more than {0} deep, expected at most {0}", deepest_nesting);
  }
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: graph.nodes.push_back(parse_node(field.text(), depth)); break;
      case 2: graph.name = field.name(); break;
      case 5: graph.initializers.push_back(parse_tensor(field.text())); break;
      case 10: graph.doc = field.text(); break;
      case 11: graph.inputs.push_back(parse_value_info(field.text())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.text())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.text())); break;
      default: break;
    }
  });
  return graph;
}

Function parse_function(Text message) {
  Function function;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: function.body.name = field.name(); break;
      case 4: function.body.inputs.push_back({std::string(field.text())}); break;
      case 5: function.body.outputs.push_back({std::string(field.text())}); break;
      case 7: function.body.nodes.push_back(parse_node(field.text(), 0)); break;
      case 9: add_opset(field.text(), function.opsets); break;
      case 10: function.domain = standardised(field.text()); break;
      case 11: add_attribute(field.text(), function.defaults, 0); break;
      case 13: function.overload = field.text(); break;
      default: break;
    }
  });
  return function;
}

}  // namespace

Tensor parse_tensor(Text bytes) {
  Tensor tensor{.message = bytes};
  Properties place;
  bool is_external = false;
  for_each_field(bytes, [&](const Field& field) {
    switch (field.number) {
      case 1: field.append_to(tensor.shape); break;
      case 2: tensor.element_type = field.integer(); break;
      case 6: tensor.strings.push_back(field.text()); break;
      case 8: tensor.name = field.name(); break;
      case 9: tensor.raw = field.text(); break;
      case 13: add_property(field.text(), place); break;
      case 14: is_external = field.integer() == 1; break;
      default: break;
    }
  });
  if (is_external) tensor.external = place;
  return tensor;
}

std::vector<uint64_t> listed_elements(const Tensor& tensor) {
  std::vector<uint64_t> bits;
  for_each_field(tensor.message, [&](const Field& field) {
    if (field.number == 4) field.append_to(bits, sizeof(float));
    if (field.number == 10) field.append_to(bits, sizeof(double));
    if (field.number == 5 || field.number == 7 || field.number == 11) field.append_to(bits);
  });
  return bits;
}

Model parse_model(Text bytes) {
  Model model;
  Properties properties;
  for_each_field(bytes, [&](const Field& field) {
    switch (field.number) {
      case 2: model.metadata.producer_name = field.name(); break;
      case 4: model.metadata.domain = field.text(); break;
      case 5: model.metadata.version = field.integer(); break;
      case 6: model.metadata.description = field.text(); break;
      case 7:
        model.graph = parse_graph(field.text(), 0, std::move(model.graph).value_or(Graph()));
        model.metadata.graph_name = model.graph->name;
        model.metadata.graph_description = model.graph->doc;
        break;
      case 8: add_opset(field.text(), model.opsets); break;
      case 14: add_property(field.text(), properties); break;
      case 25: model.functions.push_back(parse_function(field.text())); break;
      default: break;
    }
  });
  for (const auto& [key, value] : properties) model.metadata.custom.emplace(key, value);
  return model;
}

}  // namespace opsmith::detail::proto
