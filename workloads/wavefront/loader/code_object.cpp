#include "workloads/wavefront/loader/code_object.hpp"

#include <gelf.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

using View = std::span<const std::byte>;

constexpr u8 amdhsa_abi = 64;
constexpr u32 gfx803 = 0x2A;
constexpr u32 metadata_note = 32;
constexpr u32 absolute_relocation = 3;
constexpr u32 relative_relocation = 13;
constexpr u64 max_text_bytes = 8 << 20;

template <class Byte>
std::span<Byte> part_of(std::span<Byte> whole, u64 offset, u64 size, std::string_view what) {
  if (offset > whole.size() || size > whole.size() - offset) {
    refuse("the code object is damaged: {} is out of bounds", what);
  }
  return whole.subspan(offset, size);
}

std::string_view text_of(View bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// hipcc --genco writes a table of targets, each with its offset, size and name.
View unbundle(View file) {
  constexpr std::string_view magic = "__CLANG_OFFLOAD_BUNDLE__";
  if (text_of(file).starts_with("CCOB")) {
    refuse("the offload bundle is compressed; compile with --no-offload-compress");
  }
  if (!text_of(file).starts_with(magic)) return file;
  u64 position = magic.size();
  const auto take = [&](u64 size) {
    return part_of(file, std::exchange(position, position + size), size, "the bundle's table");
  };
  const auto number = [&] { return read_as<u64>(take(8).data()); };
  for (u64 left = number(); left > 0; --left) {
    const u64 offset = number();
    const u64 size = number();
    if (text_of(take(number())).find("gfx803") != std::string_view::npos) {
      return part_of(file, offset, size, "the bundle's gfx803 entry");
    }
  }
  refuse("the offload bundle has no code for gfx803; compile with --offload-arch=gfx803");
}

template <class T>
T* checked(T* result, std::string_view what) {
  if (result == nullptr) refuse("the code object is damaged: {}: {}", what, elf_errmsg(-1));
  return result;
}

class ElfFile {
 public:
  explicit ElfFile(View file) : bytes_(file.begin(), file.end()) {
    if (!text_of(file).starts_with(ELFMAG)) {
      refuse("the code object is neither an ELF file nor an offload bundle");
    }
    if (elf_version(EV_CURRENT) == EV_NONE) refuse("libelf is too old");
    elf_.reset(
        checked(elf_memory(reinterpret_cast<char*>(bytes_.data()), bytes_.size()), "its header"));
    check_header(copy_of(checked(elf64_getehdr(elf_.get()), "its header")));
  }

  void load_segments(CodeObject& object) const {
    std::size_t count = 0;
    if (elf_getphdrnum(elf_.get(), &count) != 0) checked<void>(nullptr, "e_phnum");
    const Elf64_Phdr* headers = checked(elf64_getphdr(elf_.get()), "its program headers");
    object.writable_begin = max_code_object_bytes;
    for (std::size_t i = 0; i < count; ++i) {
      const Elf64_Phdr segment = copy_of(headers + i);
      if (segment.p_type != PT_LOAD) continue;
      const u64 begin = segment.p_vaddr;
      if (begin > max_code_object_bytes || segment.p_memsz > max_code_object_bytes - begin) {
        refuse("the code object's segment {} ends past 1 GiB (p_vaddr, p_memsz)", i);
      }
      const u64 end = begin + segment.p_memsz;
      if (begin < object.image.size() || segment.p_filesz > segment.p_memsz) {
        refuse("the code object is damaged: segment {} overlaps another (p_vaddr, p_filesz)", i);
      }
      const View content = part_of(View(bytes_), segment.p_offset, segment.p_filesz,
                                   "a segment (p_offset, p_filesz)");
      object.image.resize(end);
      std::copy(content.begin(), content.end(), object.image.data() + begin);
      if ((segment.p_flags & PF_W) != 0) {
        object.writable_begin = std::min(object.writable_begin, begin);
      }
      if ((segment.p_flags & PF_X) != 0) {
        if (object.text_end == 0) object.text_begin = begin;
        object.text_end = end;
      }
    }
    if (object.text_end - object.text_begin > max_text_bytes) {
      refuse("the code object has more than 8 MiB of code");
    }
  }

  [[nodiscard]] View metadata() const {
    for (const Section& section : sections(SHT_NOTE)) {
      GElf_Nhdr note;
      std::size_t name = 0;
      std::size_t content = 0;
      for (std::size_t next = 0;
           (next = gelf_getnote(section.data, next, &note, &name, &content)) != 0;) {
        if (note.n_type == metadata_note) {
          return {static_cast<const std::byte*>(section.data->d_buf) + content, note.n_descsz};
        }
      }
    }
    refuse("the code object is damaged: it has no metadata note");
  }

  [[nodiscard]] u64 address_of(const std::string& name) const {
    for (const Section& section : sections(SHT_DYNSYM)) {
      GElf_Sym symbol;
      for (int i = 0; gelf_getsym(section.data, i, &symbol) != nullptr; ++i) {
        if (name == name_of(section, symbol)) return symbol.st_value;
      }
    }
    refuse("the code object is damaged: it has no symbol {}", name);
  }

  void relocate(std::span<std::byte> image, u64 base) const {
    for (const Section& section : sections(SHT_RELA)) {
      if ((section.header.sh_flags & SHF_ALLOC) == 0) continue;
      GElf_Rela entry;
      for (int i = 0; gelf_getrela(section.data, i, &entry) != nullptr; ++i) {
        const u32 type = GELF_R_TYPE(entry.r_info);
        u64 value = base + entry.r_addend;
        if (type == absolute_relocation) {
          value += defined_symbol(section.header.sh_link, GELF_R_SYM(entry.r_info));
        } else if (type != relative_relocation) {
          refuse("the code object has a relocation of type {}, which is not supported", type);
        }
        std::memcpy(part_of(image, entry.r_offset, 8, "a relocation (r_offset)").data(), &value, 8);
      }
    }
  }

 private:
  struct Section {
    GElf_Shdr header;
    Elf_Data* data;
  };

  /// libelf points into the file, where a damaged offset may be misaligned.
  template <class T>
  static T copy_of(const T* header) {
    return read_as<T>(reinterpret_cast<const std::byte*>(header));
  }

  static void check_header(const Elf64_Ehdr& header) {
    if (header.e_machine != EM_AMDGPU || header.e_ident[EI_OSABI] != amdhsa_abi) {
      refuse("the ELF file is not for amdgcn-amd-amdhsa (e_machine {}, OS ABI {})",
             header.e_machine, header.e_ident[EI_OSABI]);
    }
    if (const int version = header.e_ident[EI_ABIVERSION] + 2; version < 3 || version > 5) {
      refuse("the code object has version {}; compile with -mcode-object-version=4", version);
    }
    if (const u32 processor = field(header.e_flags, 0, 8); processor != gfx803) {
      refuse("the code object is for processor {:#x} (e_flags), not for gfx803", processor);
    }
    if (header.e_type != ET_DYN) {
      refuse("the code object is not linked (e_type {}); compile without -c", header.e_type);
    }
  }

  static Section open_section(Elf_Scn* handle) {
    Section section = {};
    checked(gelf_getshdr(handle, &section.header), "a section's header");
    section.data = checked(elf_getdata(handle, nullptr), "a section's content");
    return section;
  }

  [[nodiscard]] std::vector<Section> sections(u32 type) const {
    std::vector<Section> found;
    for (Elf_Scn* handle = nullptr; (handle = elf_nextscn(elf_.get(), handle)) != nullptr;) {
      GElf_Shdr header;
      if (checked(gelf_getshdr(handle, &header), "a section's header")->sh_type == type) {
        found.push_back(open_section(handle));
      }
    }
    return found;
  }

  [[nodiscard]] const char* name_of(const Section& table, const GElf_Sym& symbol) const {
    return checked(elf_strptr(elf_.get(), table.header.sh_link, symbol.st_name), "a symbol's name");
  }

  [[nodiscard]] u64 defined_symbol(u32 table_index, u32 index) const {
    const Section table = open_section(checked(elf_getscn(elf_.get(), table_index), "sh_link"));
    GElf_Sym symbol;
    checked(gelf_getsym(table.data, static_cast<int>(index), &symbol), "a relocation's symbol");
    if (symbol.st_shndx == SHN_UNDEF) {
      refuse(
          "the code object uses {} but does not define it; was it linked with the device "
          "libraries?",
          name_of(table, symbol));
    }
    return symbol.st_value;
  }

  /// A copy, as libelf wants it aligned and writable.
  Bytes bytes_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_ = {nullptr, elf_end};
};

}  // namespace

CodeObject load_code_object(View file, const std::string& kernel, u64 base) {
  const ElfFile elf(unbundle(file));
  CodeObject object;
  elf.load_segments(object);
  elf.relocate(object.image, base);
  object.metadata = find_kernel(elf.metadata(), kernel);
  object.descriptor_address = elf.address_of(object.metadata.symbol);
  object.descriptor =
      read_as<KernelDescriptor>(part_of(View(object.image), object.descriptor_address,
                                        sizeof(KernelDescriptor), "the kernel's descriptor")
                                    .data());
  object.entry = object.descriptor_address + object.descriptor.entry_offset;
  if (object.entry < object.text_begin || object.entry >= object.text_end) {
    refuse("the code object is damaged: kernel_code_entry_byte_offset points outside the code");
  }
  return object;
}

}  // namespace wavefront
