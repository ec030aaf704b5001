// Gives the interpreter portable elementary functions in place of the C library's, whose last bit
// follows the processor. A schedule works out its learning rate with `math` and `**`.
//
// A library calls another's function through a table of addresses that the loader fills in. This
// writes other addresses there, in the interpreter and its `math` module alone.
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "engine/ops/elementary.h"
#include "python/src/bindings.h"

namespace trainback::python {
namespace {

using Header = ElfW(Phdr);
using Address = ElfW(Addr);

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), headers_(info.dlpi_phdr, info.dlpi_phnum) {}

  // Whether a segment of that type holds the address.
  bool holds(ElfW(Word) type, Address address) const {
    return std::ranges::any_of(headers_, [&](const Header& header) {
      return header.p_type == type && address - base_ - header.p_vaddr < header.p_memsz;
    });
  }

  // Calls body(name, slot) for each symbol that it takes from another object.
  template <class Body>
  void for_each_import(const Body& body) const {
    const auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      for (const auto& entry :
           std::span(table<ElfW(Rela)>(start), tag(size) / sizeof(ElfW(Rela)))) {
        const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(entry.r_info)];
        if (symbol.st_shndx != SHN_UNDEF || symbol.st_name == 0) continue;
        body(table<char>(DT_STRTAB) + symbol.st_name, base_ + entry.r_offset);
      }
    }
  }

  bool write(Address slot, ops::Elementary::Function function) const {
    const auto page_size = static_cast<Address>(::sysconf(_SC_PAGESIZE));
    auto* page = reinterpret_cast<void*>(slot / page_size * page_size);
    // The loader has made the whole pages of this segment read-only.
    const bool is_sealed = holds(PT_GNU_RELRO, slot) && holds(PT_GNU_RELRO, slot | (page_size - 1));
    if (is_sealed && ::mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return false;
    *reinterpret_cast<ops::Elementary::Function*>(slot) = function;
    if (is_sealed) ::mprotect(page, page_size, PROT_READ);
    return true;
  }

 private:
  Address tag(int wanted) const {
    const auto dynamic = std::ranges::find(headers_, PT_DYNAMIC, &Header::p_type);
    if (dynamic == headers_.end()) return 0;
    for (auto* it = reinterpret_cast<const ElfW(Dyn)*>(base_ + dynamic->p_vaddr);
         it->d_tag != DT_NULL; ++it) {
      if (it->d_tag == wanted) return it->d_un.d_val;
    }
    return 0;
  }

  // glibc has added the base to these addresses, and musl has not.
  template <class T>
  const T* table(int wanted) const {
    const Address address = tag(wanted);
    return reinterpret_cast<const T*>(address < base_ ? base_ + address : address);
  }

  Address base_;
  std::span<const Header> headers_;
};

// In the object that holds this code. Both ABIs pass doubles in registers, so a function of two
// can stand for a function of one.
void replace_math_around(const void* code) {
  struct Search {
    Address code;
    bool has_pow = false;
  } search{reinterpret_cast<Address>(code)};
  const auto visit = [](dl_phdr_info* info, size_t, void* data) {
    Search& own = *static_cast<Search*>(data);
    const LoadedObject object(*info);
    if (!object.holds(PT_LOAD, own.code)) return 0;
    object.for_each_import([&](std::string_view name, Address slot) {
      const ops::Elementary* function = ops::find_elementary(name);
      if (function != nullptr && object.write(slot, function->for_float64))
        own.has_pow |= name == "pow";
    });
    return 1;
  };
  ::dl_iterate_phdr(visit, &search);
  if (!search.has_pow) {
    throw Error(
        "this Python's math functions cannot be made portable, since it is linked statically "
        "or its tables are sealed; use a Python from python.org, conda or the system's packages");
  }
}

}  // namespace

void bind_math_library(nb::module_& module) {
  module.def("replace_math_library", [] {
    replace_math_around(reinterpret_cast<const void*>(PyFloat_Type.tp_as_number->nb_power));
    const nb::object cosine = nb::module_::import_("math").attr("cos");
    if (!PyCFunction_Check(cosine.ptr())) throw Error("math.cos has been replaced by the script");
    replace_math_around(reinterpret_cast<const void*>(PyCFunction_GetFunction(cosine.ptr())));
  });
}

}  // namespace trainback::python
