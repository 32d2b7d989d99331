#include <cxxabi.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>

#include "workloads/wavefront/loader/code_object.hpp"
#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

using nlohmann::json;

/// The MessagePack reader recurses, so a damaged note could overflow the stack.
struct DepthLimit : nlohmann::detail::json_sax_acceptor<json> {
  bool start_object(std::size_t /*size*/) { return ++depth < 32; }
  bool start_array(std::size_t /*size*/) { return ++depth < 32; }
  bool end_object() { return --depth >= 0; }
  bool end_array() { return --depth >= 0; }

  int depth = 0;
};

const json& member(const json& object, const char* key, json::value_t type) {
  const auto found = object.find(key);
  if (found == object.end() || found->type() != type) {
    refuse("the code object's metadata has no valid {}", key);
  }
  return *found;
}

std::string text_member(const json& object, const char* key) {
  return member(object, key, json::value_t::string);
}

u32 small_number(const json& value, const char* key) {
  if (!value.is_number_unsigned() || value > 1 << 20) {
    refuse("the code object's metadata has no valid {}", key);
  }
  return value;
}

u32 number_member(const json& object, const char* key) {
  return small_number(member(object, key, json::value_t::number_unsigned), key);
}

/// "void scale<float>(float*)" gives "scale<float>".
std::string source_name(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!demangled) return symbol;
  std::string name = demangled.get();
  for (const std::string_view noise : {"void ", "(anonymous namespace)::"}) {
    if (name.starts_with(noise)) name.erase(0, noise.size());
  }
  return name.substr(0, name.find('('));
}

Parameter read_parameter(const json& entry, u32 parameter_bytes) {
  Parameter parameter = {
      .kind = text_member(entry, ".value_kind"),
      .type_name = entry.contains(".type_name") ? text_member(entry, ".type_name") : "",
      .offset = number_member(entry, ".offset"),
      .size = number_member(entry, ".size"),
      .pointee_alignment =
          entry.contains(".pointee_align") ? number_member(entry, ".pointee_align") : 16};
  if (parameter.offset + parameter.size > parameter_bytes) {
    refuse("the code object's metadata has an .offset past .kernarg_segment_size");
  }
  if (parameter.pointee_alignment == 0) {
    refuse("the code object's metadata has no valid .pointee_align");
  }
  return parameter;
}

KernelMetadata read_kernel(const json& entry) {
  KernelMetadata kernel = {.name = text_member(entry, ".name"),
                           .symbol = text_member(entry, ".symbol"),
                           .parameters = {},
                           .parameter_bytes = number_member(entry, ".kernarg_segment_size"),
                           .max_block_size = number_member(entry, ".max_flat_workgroup_size"),
                           .required_block = {},

                           .has_dynamic_stack = entry.value(".uses_dynamic_stack", json()) == true};
  if (entry.contains(".args")) {
    for (const json& parameter : member(entry, ".args", json::value_t::array)) {
      kernel.parameters.push_back(read_parameter(parameter, kernel.parameter_bytes));
    }
  }
  if (constexpr const char* key = ".reqd_workgroup_size"; entry.contains(key)) {
    json sizes = member(entry, key, json::value_t::array);
    kernel.required_block = {small_number(sizes[0], key), small_number(sizes[1], key),
                             small_number(sizes[2], key)};
  }
  return kernel;
}

}  // namespace

KernelMetadata find_kernel(std::span<const std::byte> note, const std::string& name) {
  const auto* const begin = reinterpret_cast<const u8*>(note.data());
  DepthLimit limit;
  if (!json::sax_parse(begin, begin + note.size(), &limit, json::input_format_t::msgpack)) {
    refuse("the code object is damaged: its metadata is not valid MessagePack");
  }
  const json metadata = json::from_msgpack(begin, begin + note.size());
  std::vector<std::string> names;
  std::vector<std::string> overloads;
  const json* found = nullptr;
  for (const json& entry : member(metadata, "amdhsa.kernels", json::value_t::array)) {
    const std::string symbol = text_member(entry, ".name");
    if (symbol == name) return read_kernel(entry);
    if (names.emplace_back(source_name(symbol)) != name) continue;
    overloads.push_back(symbol);
    found = &entry;
  }
  if (found == nullptr) {
    refuse("the code object has no kernel {}; it has: {}", name, fmt::join(names, ", "));
  }
  if (overloads.size() > 1) {
    refuse("kernel {} is overloaded; name one of: {}", name, fmt::join(overloads, ", "));
  }
  return read_kernel(*found);
}

}  // namespace wavefront
