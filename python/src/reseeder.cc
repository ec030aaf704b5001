// Seeds generators by writing to their memory, and gives them their own state back afterwards.
// Their libraries' calls for that take a twentieth of a small model's step.
#include <cstring>

#include "base/error.h"
#include "python/src/bindings.h"

namespace trainback::python {
namespace {

// SplitMix64, which is what Vigna advises for filling a larger generator's state.
constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

uint64_t scrambled(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

class Reseeder {
 public:
  Reseeder() = default;
  Reseeder(const Reseeder&) = delete;

  void add_random(nb::handle memory, uint64_t seed) {
    Piece& piece = pieces_.emplace_back(memory);
    piece.seed = seed;
    if (piece.own.size() % sizeof seed != 0) throw Error("random memory comes in whole words");
  }

  void add_fixed(nb::handle memory, const nb::bytes& contents) {
    Piece& piece = pieces_.emplace_back(memory);
    append(piece.fixed, Bytes(static_cast<const std::byte*>(contents.data()), contents.size()));
    if (piece.fixed.size() != piece.own.size()) throw Error("the contents do not fill the memory");
  }

  void apply(uint64_t address) {
    for (Piece& piece : pieces_) {
      std::byte* const memory = piece.memory.writable();
      std::memcpy(piece.own.data(), memory, piece.own.size());
      if (!piece.fixed.empty()) {
        std::memcpy(memory, piece.fixed.data(), piece.fixed.size());
        continue;
      }
      uint64_t counter = scrambled(piece.seed + scrambled(address));
      for (size_t at = 0, end = piece.own.size(); at < end; at += sizeof counter) {
        const uint64_t word = scrambled(counter += kIncrement);
        std::memcpy(memory + at, &word, sizeof word);
      }
    }
  }

  void undo() {
    for (Piece& it : pieces_) std::memcpy(it.memory.writable(), it.own.data(), it.own.size());
  }

 private:
  struct Piece {
    explicit Piece(nb::handle object) : memory(object, PyBUF_WRITABLE) {
      append(own, memory.bytes());
    }

    BorrowedBytes memory;
    Buffer own;
    Buffer fixed;
    uint64_t seed = 0;
  };

  std::deque<Piece> pieces_;
};

}  // namespace

void bind_reseeder(nb::module_& module) {
  nb::class_<Reseeder>(module, "Reseeder")
      .def(nb::init<>())
      .def("add_random", &Reseeder::add_random)
      .def("add_fixed", &Reseeder::add_fixed)
      .def("apply", &Reseeder::apply)
      .def("undo", &Reseeder::undo);
}

}  // namespace trainback::python
