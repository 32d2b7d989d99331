#include "workloads/wavefront/cli/arguments.hpp"

#include <cerrno>
#include <charconv>
#include <fstream>
#include <map>
#include <system_error>

#include "workloads/wavefront/isa/half.hpp"
#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

constexpr u64 max_value_bytes = 1 << 20;

std::vector<std::string_view> split_at(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

template <class T>
T parse_number(std::string_view text) {
  T value = 0;
  const char* const end = text.data() + text.size();
  const char* const begin =
      text.data() + (text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
  std::from_chars_result result;
  if constexpr (std::is_integral_v<T>) {
    const bool is_hex = text.starts_with("0x") && !text.starts_with("0x-");
    result = std::from_chars(begin + (is_hex ? 2 : 0), end, value, is_hex ? 16 : 10);
    if (result.ec != std::errc() || result.ptr != end) {
      refuse("'{}' is not a whole number from {} to {}", text, std::numeric_limits<T>::min(),
             std::numeric_limits<T>::max());
    }
  } else {
    result = std::from_chars(begin, end, value);
    if (result.ec != std::errc() || result.ptr != end) {
      refuse("'{}' is not a number that the type can hold", text);
    }
  }
  return value;
}

u16 parse_half(std::string_view text) {
  const auto value = parse_number<f64>(text);
  const u16 bits = to_half(value);
  if (std::isinf(from_half(bits)) && !std::isinf(value)) {
    refuse("'{}' is not a number that the type can hold", text);
  }
  return bits;
}

template <class T,
          Argument::Kind kind = std::is_integral_v<T> ? Argument::Kind::integer
                                                      : Argument::Kind::floating,
          T (*parse)(std::string_view) = parse_number<T>>
Argument parse_values(std::string_view text) {
  Argument argument = {kind};
  for (const std::string_view part : split_at(',', text)) {
    for (const std::byte byte : std::bit_cast<std::array<std::byte, sizeof(T)>>(parse(part))) {
      argument.content.push_back(byte);
    }
  }
  return argument;
}

std::filesystem::path output_path(std::string_view text) {
  if (text.empty()) refuse("the output file has no name");
  return text;
}

}  // namespace

Bytes read_file(const std::filesystem::path& path, u64 limit) {
  const auto check = [&](u64 size) {
    if (size > limit) refuse("{} is too large: there is room for {} bytes", path.string(), limit);
  };
  std::ifstream file(path, std::ios::binary);
  Bytes bytes;
  if (file && std::filesystem::is_regular_file(path)) {
    check(std::filesystem::file_size(path));
    bytes.reserve(std::filesystem::file_size(path));
  }
  std::array<std::byte, 1 << 16> piece;
  while (file) {
    file.read(reinterpret_cast<char*>(piece.data()), piece.size());
    check(bytes.size() + file.gcount());
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + file.gcount());
  }
  if (!file.eof()) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  }
  return bytes;
}

ParsedArgument parse_argument(const std::string& text, u64 room) {
  using Kind = Argument::Kind;
  static const std::map<std::string_view, Argument (*)(std::string_view)> scalars = {
      {"i8", parse_values<i8>},
      {"u8", parse_values<u8>},
      {"i16", parse_values<i16>},
      {"u16", parse_values<u16>},
      {"i32", parse_values<i32>},
      {"u32", parse_values<u32>},
      {"i64", parse_values<i64>},
      {"u64", parse_values<u64>},
      {"f16", parse_values<u16, Kind::floating, parse_half>},
      {"f32", parse_values<f32>},
      {"f64", parse_values<f64>}};
  const std::vector<std::string_view> parts = split_at(':', text);
  const std::string_view kind = parts.size() > 1 ? parts[0] : "";
  const std::string_view rest =
      std::string_view(text).substr(std::min(kind.size() + 1, text.size()));
  if (scalars.contains(kind)) return {scalars.at(kind)(rest)};
  if (kind == "value") return {{Kind::bytes, read_file(rest, max_value_bytes)}, rest};
  if (kind == "local") return {{Kind::local, {}, parse_number<u32>(rest)}};
  if (kind == "in") return {{Kind::buffer, read_file(rest, room)}, rest};
  if (kind == "out" && parts.size() >= 3) {
    return {{Kind::buffer, {}, parse_number<u64>(parts.back())},
            {},
            output_path(rest.substr(0, rest.rfind(':')))};
  }
  if (kind == "inout" && parts.size() == 3) {
    return {{Kind::buffer, read_file(parts[1], room)}, parts[1], output_path(parts[2])};
  }
  refuse(
      "an argument is in:FILE, out:FILE:BYTES, inout:FILE:OUTFILE (with no colon in the names), "
      "local:BYTES, value:FILE, or TYPE:NUMBER with i8 to i64, u8 to u64, f16, f32 or f64");
}

ParsedExtent parse_extent(const std::string& text) {
  ParsedExtent extent;
  for (const std::string_view part : split_at(',', text)) {
    if (extent.dimensions == extent.sizes.size()) refuse("there are at most three sizes");
    extent.sizes[extent.dimensions++] = parse_number<u32>(part);
  }
  return extent;
}

}  // namespace wavefront
