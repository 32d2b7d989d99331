#include "bindings/mpi/imports.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "bindings/mpi/entry.hpp"

namespace stretto::preload {
namespace {

struct Import {
  std::string_view name;
  bool is_fortran;
  bool is_weak;
  void** slot;
  bool is_read_only;

  /// A slot that cannot be written stays as it is, and its calls go where they went before.
  void refill(void* function) const {
    const auto page_bytes = static_cast<std::uintptr_t>(getpagesize());
    auto* page = std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(slot) & -page_bytes);
    if (*slot == function) return;
    if (is_read_only && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    *slot = function;
    if (is_read_only) mprotect(page, page_bytes, PROT_READ);
  }
};

void add_mpi_imports(const dl_phdr_info& library, std::vector<Import>& imports) {
  const bool is_fortran = is_fortran_binding(library.dlpi_name);
  const auto page_mask = -static_cast<std::uintptr_t>(getpagesize());
  std::array<std::uintptr_t, DT_JMPREL + 1> tags{};
  std::uintptr_t protected_begin = 0;
  std::uintptr_t protected_end = 0;
  for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    const std::uintptr_t address = library.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO) {
      protected_begin = address & page_mask;
      protected_end = (address + segment.p_memsz) & page_mask;
    }
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* tag = std::bit_cast<const Elf64_Dyn*>(address); tag->d_tag != DT_NULL; ++tag) {
      if (tag->d_tag < std::ssize(tags)) tags[tag->d_tag] = tag->d_un.d_val;
    }
  }
  // The loader makes these addresses absolute only if it may write to the tags.
  const auto address_in = [&](int tag) {
    return tags[tag] < library.dlpi_addr ? tags[tag] + library.dlpi_addr : tags[tag];
  };
  const auto* symbols = std::bit_cast<const Elf64_Sym*>(address_in(DT_SYMTAB));
  const auto* names = std::bit_cast<const char*>(address_in(DT_STRTAB));
  for (const auto& [table, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    for (const Elf64_Rela& relocation : std::span(std::bit_cast<Elf64_Rela*>(address_in(table)),
                                                  tags[size] / sizeof(Elf64_Rela))) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if (type != R_X86_64_GLOB_DAT && type != R_X86_64_JUMP_SLOT && type != R_AARCH64_GLOB_DAT &&
          type != R_AARCH64_JUMP_SLOT) {
        continue;
      }
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      const bool is_weak =
          ELF64_ST_BIND(symbol.st_info) == STB_WEAK && symbol.st_shndx == SHN_UNDEF;
      if (!is_weak && !is_fortran) continue;
      const std::string_view name = names + symbol.st_name;
      if (!name.starts_with("MPI") && !name.starts_with("PMPI")) continue;
      const std::uintptr_t slot = library.dlpi_addr + relocation.r_offset;
      imports.push_back({name, is_fortran, is_weak, std::bit_cast<void**>(slot),
                         protected_begin <= slot && slot < protected_end});
    }
  }
}

/// Those of the Fortran bindings, and the weak ones of any library.
std::vector<Import> mpi_imports() {
  std::vector<Import> imports;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        add_mpi_imports(*library, *static_cast<std::vector<Import>*>(list));
        return 0;
      },
      &imports);
  return imports;
}

Entry* entry_named(std::string_view name) {
  const auto found = std::ranges::find(entries(), name, &Entry::name);
  return found != entries().end() ? &*found : nullptr;
}

}  // namespace

bool is_fortran_binding(std::string_view file) {
  const std::string_view name = file.substr(file.rfind('/') + 1);
  constexpr std::array beginnings{"libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichfort"};
  return std::ranges::any_of(beginnings, [&](const char* one) { return name.starts_with(one); });
}

void redirect_fortran_bindings() {
  for (const Import& import : mpi_imports()) {
    if (!import.name.starts_with('P') || !import.is_fortran) continue;
    const Entry* entry = entry_named(import.name.substr(1));
    if (entry != nullptr) import.refill(own_function(entry->name));
  }
}

void hide_what_the_host_lacks() {
  for (const Import& import : mpi_imports()) {
    Entry* entry = import.is_weak ? entry_named(import.name) : nullptr;
    if (entry != nullptr && *import.slot == own_function(entry->name) &&
        entry->find_next() == nullptr) {
      import.refill(nullptr);
    }
  }
}

}  // namespace stretto::preload
