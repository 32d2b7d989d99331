// PLY: a header lists elements and their properties, and the elements follow as text or binary.
#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

struct Element {
  std::string_view name;
  Index count;
  std::uint64_t line;
  Fields properties = {};
  /// Of the properties, each with its offset in a record.
  std::vector<Stored> values = {};
  std::size_t bytes = 0;
  bool has_list = false;
};

const NumberType& ply_type(std::string_view name) {
  constexpr std::array<std::array<std::string_view, 3>, 8> types{{
      {"char", "int8", "i1"},
      {"uchar", "uint8", "u1"},
      {"short", "int16", "i2"},
      {"ushort", "uint16", "u2"},
      {"int", "int32", "i4"},
      {"uint", "uint32", "u4"},
      {"float", "float32", "f4"},
      {"double", "float64", "f8"},
  }};
  for (const auto& [old_name, new_name, numpy_name] : types) {
    if (name == old_name || name == new_name) return *find_number_type(numpy_name);
  }
  refuse("{} is not a type of PLY", excerpt(name));
}

struct PlyHeader {
  std::string_view encoding;
  std::vector<Element> elements;

  void add(const HeadLine& line) {
    const Fields words = fields_of(line.text);
    if (!is_row(line.text) || is_one_of(words[0], {"ply", "comment", "obj_info", "end_header"}))
      return;
    const bool is_property = words[0] == "property" && !elements.empty();
    if (words[0] == "format" && words.size() == 3) {
      encoding = words[1];
    } else if (words[0] == "element" && words.size() == 3) {
      elements.push_back({words[1], required_count(words[2]), line.place.line});
    } else if (is_property && words.size() == 5 && words[1] == "list") {
      elements.back().has_list = true;
    } else if (is_property && words.size() == 3) {
      Element& element = elements.back();
      element.properties.push_back(words[2]);
      element.values.push_back({ply_type(words[1]), 0, element.bytes});
      element.bytes += element.values.back().type.bytes;
    } else {
      refuse("{} is not a line of a PLY header", excerpt(trimmed(line.text)));
    }
  }
};

/// Where the rows of `element` end, if they start at `start`.
Place after_text(const InputFile& file, Lines head, const Element& element, const Place& start) {
  if (element.count > head.size() - (start.line - 1)) fail_without_rows(file, "vertices");
  return head[start.line - 2 + element.count].next;
}

Place after_binary(const InputFile& file, const Element& element, Place start) {
  if (element.has_list && element.count != 0) {
    file.fail_at(element.line, "in a binary PLY file, the vertices must come before any list");
  }
  if (element.bytes != 0 && (file.size() - start.offset) / element.bytes < element.count) {
    file.fail(fmt::format("it is truncated at byte {}, within the {} records of {}", file.size(),
                          element.count, excerpt(element.name)));
  }
  start.offset += element.count * element.bytes;
  return start;
}

}  // namespace

bool is_ply(const InputFile& file) {
  std::string start = file.read(0, 64);
  if (start.starts_with(byte_order_mark)) start.erase(0, byte_order_mark.size());
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  return trimmed(std::string_view(start).substr(0, start.find_first_of("\r\n"))) == "ply";
}

Layout ply_layout(const InputFile& file, const std::optional<Columns>& given) {
  const std::vector<HeadLine> lines = read_head(file, "end_header");
  if (trimmed(lines.back().text) != "end_header") file.fail("its PLY header has no end_header");
  PlyHeader header;
  for (const HeadLine& line : lines) file.at_line(line.place.line, [&] { header.add(line); });
  if (!is_one_of(header.encoding, {"ascii", "binary_little_endian", "binary_big_endian"})) {
    file.fail("its PLY format must be ascii, binary_little_endian or binary_big_endian");
  }
  const auto vertices = std::ranges::find(header.elements, "vertex", &Element::name);
  if (vertices == header.elements.end()) file.fail("its PLY header has no element vertex");
  if (vertices->has_list)
    file.fail_at(vertices->line, "PLY vertices that have a list are not read");

  const bool is_text = header.encoding == "ascii";
  const std::vector<HeadLine> head = is_text ? read_head(file) : lines;
  Layout layout{.format = "PLY",
                .count = vertices->count,
                .count_line = vertices->line,
                .start = lines.back().next};
  layout.columns =
      file.at_line(vertices->line, [&] { return header_columns(vertices->properties, given); });
  for (const Element& element : std::span(header.elements.begin(), vertices)) {
    layout.start = is_text ? after_text(file, head, element, layout.start)
                           : after_binary(file, element, layout.start);
  }
  const bool is_last = std::all_of(vertices + 1, header.elements.end(),
                                   [](const Element& later) { return later.count == 0; });
  if (!is_last) layout.may_follow = [](std::string_view /*row*/) { return true; };
  if (is_text) return layout;

  const std::uint64_t end = after_binary(file, *vertices, layout.start).offset;
  if (is_last && !is_one_of(file.read(end, 3), {"", "\n", "\r\n"})) {
    file.fail(
        fmt::format("it ends too late, at byte {}, for {} vertices", file.size(), vertices->count));
  }
  layout.records = {vertices->bytes, header.encoding == "binary_big_endian"};
  for (const auto& column : layout.columns.places) {
    if (!column) continue;
    layout.records->values.push_back(vertices->values[*column]);
    layout.records->values.back().first_record = layout.start.offset;
  }
  return layout;
}

}  // namespace morton
