#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "workloads/wavefront/isa/bits.hpp"

namespace wavefront {

using Bytes = std::vector<std::byte>;
using Extent = std::array<u32, 3>;

inline constexpr u64 max_code_object_bytes = u64{1} << 30;

/// The 64 bytes at the symbol NAME.kd.
struct KernelDescriptor {
  u32 lds_bytes;
  u32 private_bytes;
  std::array<u32, 2> unused_sizes;
  i64 entry_offset;
  std::array<u32, 6> reserved;
  u32 resources_1;
  u32 resources_2;
  u32 properties;
  u32 reserved_end;
};
static_assert(sizeof(KernelDescriptor) == 64);

struct Parameter {
  /// The metadata's .value_kind, such as "global_buffer".
  std::string kind;
  /// Empty in HIP.
  std::string type_name;
  u32 offset;
  u32 size;
  u32 pointee_alignment;

  [[nodiscard]] bool is_hidden() const { return kind.starts_with("hidden_"); }
};

struct KernelMetadata {
  std::string name;
  std::string symbol;
  std::vector<Parameter> parameters;
  u32 parameter_bytes;
  u32 max_block_size;
  std::optional<Extent> required_block;

  bool has_dynamic_stack;
};

/// Finds a kernel, by its symbol or its C++ name, in the MessagePack of a code object's note.
KernelMetadata find_kernel(std::span<const std::byte> note, const std::string& name);

/// A loaded code object, and one of its kernels. Addresses are offsets into `image`.
struct CodeObject {
  Bytes image;
  u64 text_begin = 0;
  u64 text_end = 0;
  u64 writable_begin = 0;
  KernelMetadata metadata;
  KernelDescriptor descriptor = {};
  u64 descriptor_address = 0;
  u64 entry = 0;
};

/// Reads a gfx803 ELF file, bare or in an offload bundle, and relocates it to `base`.
CodeObject load_code_object(std::span<const std::byte> file, const std::string& kernel, u64 base);

}  // namespace wavefront
