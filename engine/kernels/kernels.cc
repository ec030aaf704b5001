#include "engine/kernels/kernels.h"

#include <array>
#include <string>

#include "base/error.h"
#include "engine/kernels/backends.h"

namespace trainback {
namespace {

constexpr std::array<std::string_view, 4> kIsaNames{"scalar", "avx2", "avx512", "neon"};

const Kernels* find(Isa isa) {
  return isa == Isa::kScalar ? &reference_kernels() : simd_kernels(isa);
}

}  // namespace

std::string_view name_of(Isa isa) { return kIsaNames.at(static_cast<size_t>(isa)); }

Isa isa_named(std::string_view name) {
  for (size_t i = 0; i < kIsaNames.size(); ++i) {
    if (kIsaNames[i] == name) return static_cast<Isa>(i);
  }
  throw Error("unknown instruction set \"{}\"; the choices are scalar, avx2, avx512 and neon",
              name);
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (size_t i = 0; i < kIsaNames.size(); ++i) {
    if (find(static_cast<Isa>(i)) != nullptr) isas.push_back(static_cast<Isa>(i));
  }
  return isas;
}

const Kernels& kernels_for(std::optional<Isa> isa) {
  const std::vector<Isa> available = available_isas();
  const Isa wanted = isa.value_or(available.back());
  if (const Kernels* kernels = find(wanted)) return *kernels;
  std::string names;
  for (const Isa other : available)
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name_of(other));
  throw Error("this processor has no {}; it has: {}. All give the same bits", name_of(wanted),
              names);
}

}  // namespace trainback
