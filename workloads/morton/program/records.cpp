#include "workloads/morton/program/records.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "workloads/morton/program/columns.hpp"

namespace morton {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
double load(const char* bytes, bool is_big_endian) {
  std::array<char, sizeof(T)> copy;
  std::memcpy(copy.data(), bytes, sizeof(T));
  if (is_big_endian) std::ranges::reverse(copy);
  return static_cast<double>(std::bit_cast<T>(copy));
}

constexpr std::array<NumberType, 9> number_types{{
    {"f8", 8, load<double>},
    {"f4", 4, load<float>},
    {"i8", 8, load<std::int64_t>},
    {"i4", 4, load<std::int32_t>},
    {"i2", 2, load<std::int16_t>},
    {"i1", 1, load<std::int8_t>},
    {"u4", 4, load<std::uint32_t>},
    {"u2", 2, load<std::uint16_t>},
    {"u1", 1, load<std::uint8_t>},
}};

}  // namespace

const NumberType* find_number_type(std::string_view name) {
  const auto* type = std::ranges::find(number_types, name, &NumberType::name);
  return type == number_types.end() ? nullptr : type;
}

void read_records(const InputFile& file, const Records& records, Index first,
                  std::span<Point> points) {
  std::ranges::fill(points, Point{});
  std::string block;
  for (std::size_t value = 0; value < records.values.size(); ++value) {
    const auto& [type, first_record, offset] = records.values[value];
    if (value == 0 || first_record != records.values[value - 1].first_record) {
      block = file.read(first_record + first * records.stride, points.size() * records.stride);
    }
    for (std::size_t i = 0; i < points.size(); ++i) {
      value_in(points[i], value) =
          type.load(&block[i * records.stride + offset], records.is_big_endian);
    }
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (std::size_t value = 0; value < value_names.size(); ++value) {
      if (is_usable(value_in(points[i], value))) continue;
      file.fail(fmt::format("row {}, counted from 0: {} is {}, not {}", first + i,
                            value_names[value], value_in(points[i], value), usable_range));
    }
  }
}

}  // namespace morton
