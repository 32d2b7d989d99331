#include "workloads/wavefront/loader/launch.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

using Kind = Argument::Kind;

constexpr u32 max_block_size = 1024;
constexpr u64 max_groups = u64{1} << 32;
constexpr u32 max_private_bytes = 128 << 10;
/// Added for recursion and indirect calls.
constexpr u32 dynamic_stack_bytes = 16 << 10;

void put_number(Bytes& bytes, u64 offset, u64 value, u64 size) {
  std::memcpy(bytes.data() + offset, &value, std::min<u64>(size, sizeof value));
}

void check_shape(const Launch& launch, const KernelMetadata& kernel) {
  u64 block_size = 1;
  u64 groups = 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] == 0 || launch.block[axis] == 0) {
      refuse("the grid and the block need sizes of 1 or more");
    }
    block_size *= launch.block[axis];
    groups *= divide_up(launch.grid[axis], launch.block[axis]);
    if (block_size > max_block_size) {
      refuse("the block has more than {} work-items", max_block_size);
    }
    if (groups >= max_groups) refuse("the grid has 2^32 work-groups or more");
  }
  if (block_size > kernel.max_block_size) {
    refuse(
        "the block has {} work-items, but the kernel was compiled for at most {} "
        "(.max_flat_workgroup_size)",
        block_size, kernel.max_block_size);
  }
  if (kernel.required_block && *kernel.required_block != launch.block) {
    refuse("the kernel requires a block of {} (.reqd_workgroup_size)",
           fmt::join(*kernel.required_block, ","));
  }
}

void check_fit(const Dispatch& dispatch, const Config& config) {
  if (field(dispatch.descriptor.resources_1, 12, 4) != 0) {
    refuse(
        "the kernel's descriptor sets float_round_mode, but only rounding to nearest is simulated");
  }
  const Capacity capacity = capacity_for(dispatch, config);
  if (const u32 waves = waves_in(dispatch.group_size({}));
      capacity.waves < waves || capacity.groups == 0) {
    refuse(
        "a work-group does not fit a compute unit, for lack of {}: it has {} wavefronts, each with "
        "{} vector and {} scalar registers, and {} bytes of LDS",
        capacity.limit, waves, dispatch.vector_registers(), dispatch.scalar_registers(),
        dispatch.lds_bytes);
  }
}

/// OpenCL names a value's type. A typedef or a struct says nothing.
bool contradicts_type(const Parameter& parameter, Kind kind) {
  const std::string element =
      parameter.type_name.substr(0, parameter.type_name.find_first_of("123468"));
  const auto is_among = [&](std::initializer_list<const char*> names) {
    return std::ranges::count(names, element) != 0;
  };
  if (kind == Kind::integer) return is_among({"half", "float", "double"});
  return kind == Kind::floating &&
         is_among({"char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"});
}

class Driver {
 public:
  Driver(Launch launch, const Config& config)
      : launch_(std::move(launch)),
        config_(config),
        object_(load_code_object(launch_.code_object, launch_.kernel, region_address(code_region))),
        regions_(first_buffer),
        contents_(first_buffer),
        // The compiler may widen the load of the last parameter.
        parameters_(round_up(object_.metadata.parameter_bytes, line_bytes)) {}

  LoadedLaunch load() {
    check_shape(launch_, object_.metadata);
    add_lds(object_.descriptor.lds_bytes, 1);
    bind_arguments();
    const Dispatch dispatch = {.descriptor = object_.descriptor,
                               .entry = object_.entry,
                               .text_begin = object_.text_begin,
                               .text_end = object_.text_end,
                               .grid = launch_.grid,
                               .block = launch_.block,
                               .lds_bytes = lds_bytes_,
                               .private_bytes = private_bytes()};
    check_fit(dispatch, config_);
    bind_hidden_parameters();
    set_region(code_region, "the code object", std::move(object_.image), object_.writable_begin);
    set_region(packet_region, "the dispatch packet", packet(dispatch));
    set_region(queue_region, "the queue", queue());
    set_region(parameter_region, "the kernel's arguments", std::move(parameters_));
    set_region(service_region, "the host's services (printf, malloc and assert do not run)", {});
    return {dispatch, fill_memory()};
  }

 private:
  void set_region(u32 index, const std::string& name, Bytes content, u64 writable_begin = never) {
    Region& region = regions_[index];
    region = {
        .size = content.size(), .initialised = content.size(), .writable_begin = writable_begin};
    name.copy(region.name.data(), region.name.size() - 1);
    contents_[index] = std::move(content);
  }

  u32 add_lds(u64 size, u32 alignment) {
    const u64 offset = round_up(lds_bytes_, alignment);
    if (size > config_.lds_bytes || offset + size > config_.lds_bytes) {
      refuse("a work-group needs more than a compute unit's {} bytes of LDS", config_.lds_bytes);
    }
    lds_bytes_ = offset + size;
    return offset;
  }

  [[nodiscard]] u32 private_bytes() const {
    if (object_.descriptor.private_bytes > max_private_bytes) {
      refuse("the kernel's private_segment_fixed_size is more than {} bytes", max_private_bytes);
    }
    return round_up(object_.descriptor.private_bytes, 4) +
           (object_.metadata.has_dynamic_stack ? dynamic_stack_bytes : 0);
  }

  void bind_arguments() {
    std::vector<Parameter> visible = object_.metadata.parameters;
    std::erase_if(visible, [](const Parameter& parameter) { return parameter.is_hidden(); });
    auto& arguments = launch_.arguments;
    // HIP's .language says OpenCL too, but it names no types.
    const bool is_hip = visible.empty() || visible[0].type_name.empty();
    if (is_hip && arguments.size() == visible.size() + 1 && arguments.back().kind == Kind::local) {
      dynamic_lds_bytes_ = arguments.back().size;
      add_lds(dynamic_lds_bytes_, 1);
      arguments.pop_back();
    }
    if (arguments.size() != visible.size()) {
      std::vector<std::string> wanted(visible.size());
      std::ranges::transform(visible, wanted.begin(), describe_parameter);
      refuse("kernel {} takes {} arguments, not {}: {}", launch_.kernel, visible.size(),
             arguments.size(), fmt::join(wanted, ", "));
    }
    for (std::size_t i = 0; i < visible.size(); ++i) {
      bind(fmt::format("argument {}", i + 1), visible[i], arguments[i]);
    }
  }

  static std::string describe_parameter(const Parameter& parameter) {
    std::string text = fmt::format("of kind {} (not supported)", parameter.kind);
    if (parameter.kind == "global_buffer") text = "a buffer";
    if (parameter.kind == "dynamic_shared_pointer") text = "local memory";
    if (parameter.kind == "by_value") text = fmt::format("a value of {} bytes", parameter.size);
    return parameter.type_name.empty() ? text : fmt::format("{} ({})", text, parameter.type_name);
  }

  void bind(const std::string& name, const Parameter& parameter, Argument& argument) {
    const bool is_value = argument.kind != Kind::buffer && argument.kind != Kind::local;
    if (parameter.kind == "global_buffer" && argument.kind == Kind::buffer) {
      put_number(parameters_, parameter.offset, add_buffer(name, argument), parameter.size);
    } else if (parameter.kind == "dynamic_shared_pointer" && argument.kind == Kind::local) {
      put_number(parameters_, parameter.offset, add_lds(argument.size, parameter.pointee_alignment),
                 parameter.size);
    } else if (parameter.kind == "by_value" && is_value &&
               argument.content.size() == parameter.size &&
               !contradicts_type(parameter, argument.kind)) {
      std::ranges::copy(argument.content, parameters_.begin() + parameter.offset);
    } else {
      refuse("{} of kernel {} must be {}", name, launch_.kernel, describe_parameter(parameter));
    }
  }

  u64 add_buffer(const std::string& name, Argument& argument) {
    const u32 index = regions_.size();
    const u64 size = std::max<u64>(argument.size, argument.content.size());
    if (index == max_regions) {
      refuse("the kernel has more than {} buffers", max_regions - first_buffer);
    }
    if (size > config_.memory_bytes() - buffer_bytes_) {
      refuse("with {}, the buffers exceed the GPU's {} MiB", name, config_.memory_mib);
    }
    buffer_bytes_ += size;
    regions_.emplace_back();
    contents_.emplace_back();
    set_region(index, name, std::move(argument.content), 0);
    regions_[index].size = size;
    return region_address(index);
  }

  /// Those that are not named here, such as the global offsets, are 0.
  void bind_hidden_parameters() {
    std::map<std::string, u64> values = {{"grid_dims", launch_.dimensions},
                                         {"dynamic_lds_size", dynamic_lds_bytes_},
                                         {"private_base", private_aperture},
                                         {"shared_base", lds_aperture},
                                         {"queue_ptr", region_address(queue_region)}};
    for (const char* service : {"printf_buffer", "hostcall_buffer", "heap_v1"}) {
      values[service] = region_address(service_region);
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::string letter(1, "xyz"[axis]);
      values["block_count_" + letter] = launch_.grid[axis] / launch_.block[axis];
      values["group_size_" + letter] = launch_.block[axis];
      values["remainder_" + letter] = launch_.grid[axis] % launch_.block[axis];
    }
    for (const Parameter& parameter : object_.metadata.parameters) {
      if (!parameter.is_hidden()) continue;
      put_number(parameters_, parameter.offset, values[parameter.kind.substr(sizeof "hidden")],
                 parameter.size);
    }
  }

  /// An hsa_kernel_dispatch_packet_t.
  [[nodiscard]] Bytes packet(const Dispatch& dispatch) const {
    constexpr u32 kernel_dispatch = 2;
    Bytes bytes(64);
    put_number(bytes, 0, kernel_dispatch, 2);
    put_number(bytes, 2, launch_.dimensions, 2);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      put_number(bytes, 4 + 2 * axis, dispatch.block[axis], 2);
      put_number(bytes, 12 + 4 * axis, dispatch.grid[axis], 4);
    }
    put_number(bytes, 24, dispatch.private_bytes, 4);
    put_number(bytes, 28, dispatch.lds_bytes, 4);
    put_number(bytes, 32, region_address(code_region) + object_.descriptor_address, 8);
    put_number(bytes, 40, region_address(parameter_region), 8);
    return bytes;
  }

  /// An amd_queue_t, from which kernels read the apertures.
  static Bytes queue() {
    Bytes bytes(256);
    put_number(bytes, 0x40, join(lds_aperture, private_aperture), 8);
    return bytes;
  }

  Memory fill_memory() {
    Memory memory(regions_);
    for (std::size_t i = 0; i < contents_.size(); ++i) {
      const Bytes content = std::move(contents_[i]);
      std::copy(content.begin(), content.end(), memory.bytes_of(i).data());
    }
    return memory;
  }

  Launch launch_;
  const Config& config_;
  CodeObject object_;
  std::vector<Region> regions_;
  std::vector<Bytes> contents_;
  Bytes parameters_;
  u32 lds_bytes_ = 0;
  u64 dynamic_lds_bytes_ = 0;
  u64 buffer_bytes_ = 0;
};

}  // namespace

LoadedLaunch load(Launch launch, const Config& config) {
  return Driver(std::move(launch), config).load();
}

}  // namespace wavefront
