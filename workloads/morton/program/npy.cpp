#include "workloads/morton/program/npy.hpp"

#include <charconv>
#include <cstring>

namespace morton {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t longest_header = 64 << 10;

struct Matrix {
  std::uint64_t offset;
  NumberType type;
  bool is_swapped;
  bool is_by_column;
  Index rows;
  Index width;
};

/// The rest of the header after a key.
std::string_view value_of(const InputFile& file, std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == header.npos) file.fail(fmt::format("its .npy header has no {}", key));
  return trimmed(header.substr(colon + 1));
}

std::array<Index, 2> parse_shape(const InputFile& file, std::string_view text) {
  text = text.substr(0, text.find(')') + 1);
  Fields fields;
  if (text.starts_with('(')) split_fields(text.substr(1, text.size() - 2), ',', fields);
  std::array<Index, 2> shape{};
  const auto parse = [&](std::size_t i) {
    return std::from_chars(fields[i].begin(), fields[i].end(), shape[i]).ec == std::errc();
  };
  if (filled_width(fields) != 2 || !parse(0) || !parse(1) || shape[0] == 0 || shape[1] < 3) {
    file.fail(
        fmt::format("its shape is {}, but must be (n, 3) or (n, 4), with n from 1", excerpt(text)));
  }
  return shape;
}

Matrix read_matrix(const InputFile& file) {
  const std::string start = file.read(0, 12);
  if (start.size() < 12) file.fail("it is truncated within its .npy header");
  const int version = start[magic.size()] & 0xff;
  if (version < 1 || version > 3) file.fail(fmt::format("its .npy version {} is unknown", version));
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::size_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > longest_header) file.fail("its .npy header is longer than 64 KiB");
  const std::string header = file.read(8 + length_bytes, length);
  if (header.size() < length) file.fail("it is truncated within its .npy header");

  const std::string_view name = value_of(file, header, "descr");
  const bool is_short = name.size() > 4 && name[4] == name[0];
  const NumberType* type = is_short ? find_number_type(name.substr(2, 2)) : nullptr;
  if (type == nullptr) {
    file.fail(
        fmt::format("its type is {}, but must be float64, float32, int64 or a narrower integer",
                    name.starts_with('[') ? "a record" : excerpt(name.substr(0, name.find(',')))));
  }
  const auto [rows, width] = parse_shape(file, value_of(file, header, "shape"));
  const Matrix matrix{.offset = 8 + length_bytes + length,
                      .type = *type,
                      .is_swapped = name[1] == '>',
                      .is_by_column = value_of(file, header, "fortran_order").starts_with("True"),
                      .rows = rows,
                      .width = width};
  const std::uint64_t bytes = file.size() - matrix.offset;
  const bool is_truncated = bytes / type->bytes / width < rows;
  if (is_truncated || bytes != rows * width * type->bytes) {
    file.fail(fmt::format("it {} at byte {}, for {} rows of {} values",
                          is_truncated ? "is truncated" : "ends too late,", file.size(), rows,
                          width));
  }
  return matrix;
}

Columns matrix_columns(const InputFile& file, const Matrix& matrix,
                       const std::optional<Columns>& given) try {
  if (given && given->width != matrix.width) {
    file.fail(fmt::format("it has {} columns, but --columns names {}", matrix.width, given->width));
  }
  return given ? *given : plain_columns(0, matrix.width);
} catch (const std::invalid_argument& problem) {
  file.fail(problem.what());
}

}  // namespace

bool is_npy(const InputFile& file) { return file.read(0, magic.size()) == magic; }

Layout npy_layout(const InputFile& file, const std::optional<Columns>& given) {
  const Matrix matrix = read_matrix(file);
  const std::size_t bytes = matrix.type.bytes;
  Layout layout{
      .format = ".npy", .columns = matrix_columns(file, matrix, given), .count = matrix.rows};
  layout.records = {matrix.is_by_column ? bytes : matrix.width * bytes, matrix.is_swapped};
  for (const auto& column : layout.columns.places) {
    if (!column) continue;
    layout.records->values.push_back(
        matrix.is_by_column ? Stored{matrix.type, matrix.offset + *column * matrix.rows * bytes, 0}
                            : Stored{matrix.type, matrix.offset, *column * bytes});
  }
  return layout;
}

std::string npy_header(std::string_view type, std::string_view shape) {
  std::string text =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", type, shape);
  // The data starts on a multiple of 64, after a newline.
  text.append(63 - (magic.size() + 4 + text.size()) % 64, ' ').push_back('\n');
  return fmt::format("{}{:c}{:c}{:c}{:c}{}", magic, 1, 0, static_cast<char>(text.size()),
                     static_cast<char>(text.size() >> 8), text);
}

}  // namespace morton
