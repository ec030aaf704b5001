// The hashes that a journal entry needs, at a cost that a step of a millisecond can bear.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "python/src/bindings.h"
#include "python/src/tensor_view.h"
#include "snapshot/state/journal_entry.h"
#include "snapshot/state/stream_record.h"

namespace trainback::python {
namespace {

// A step hashes about this much of the weights. Snapshots cover all of them.
constexpr size_t kSampleBytes = size_t{32} << 10;
constexpr size_t kSmallestWindow = 256;

uint64_t chain(uint64_t hash, uint64_t value) {
  const std::array pair{hash, value};
  return hash64(std::as_bytes(std::span(pair)));
}

// A part with a row for each record is hashed by row, so that a replay can name a changed record.
class BatchHasher {
 public:
  BatchHasher(const Records& records, nb::handle buffers_of)
      : records_(records.origins),
        buffers_of_(buffers_of),
        hashes_(std::max<size_t>(records_.size(), 1)) {}

  void add(nb::handle value) {
    if (PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr())) {
      if (Py_EnterRecursiveCall(" in a batch") != 0) throw nb::python_error();
      const Leaving leaving;
      for (const nb::handle item : value) add(item);
    } else if (const auto view = view_of_tensor(value)) {
      add(view->bytes, view->rows);
    } else {
      for (const nb::handle part : buffers_of_(value)) add_part(part);
    }
  }

  JournalEntry entry() const {
    JournalEntry entry;
    for (size_t i = 0; i < hashes_.size(); ++i) entry.data.add(i, hashes_[i]);
    for (const RecordOrigin& record : records_) entry.cursor = chain(entry.cursor, record.index);
    return entry;
  }

 private:
  struct Leaving {
    ~Leaving() { Py_LeaveRecursiveCall(); }
  };

  void add_part(nb::handle part) {
    if (PyObject_CheckBuffer(part.ptr()) == 0) return add(part);
    const BorrowedBytes borrowed(part);
    add(borrowed.bytes(), borrowed.rows());
  }

  void add(Bytes bytes, size_t rows) {
    if (rows == 0 || rows != records_.size()) {
      const uint64_t whole = hash64(bytes);
      for (uint64_t& hash : hashes_) hash = chain(hash, whole);
      return;
    }
    const size_t width = bytes.size() / rows;
    for (size_t i = 0; i < rows; ++i) {
      hashes_[i] = chain(hashes_[i], hash64(bytes.subspan(i * width, width)));
    }
  }

  const std::vector<RecordOrigin>& records_;
  nb::handle buffers_of_;
  std::vector<uint64_t> hashes_;
};

// One window of each part, and the next one at the next step. If a part is no buffer, since it lies
// on a device, the result is a list: for each part its hash, or the part and its window's bounds.
nb::object hash_sample(const nb::list& samplers, size_t step) {
  std::vector<nb::object> parts;
  for (const nb::handle take : samplers) {
    for (const nb::handle part : take(step)) parts.push_back(nb::borrow(part));
  }
  const size_t window = std::max(kSmallestWindow, kSampleBytes / std::max<size_t>(parts.size(), 1));
  const auto window_in = [&](size_t size) {
    const size_t start = step % ((size + window - 1) / window) * window;
    return std::pair(start, std::min(start + window, size));
  };
  const auto is_buffer = [](nb::handle part) { return PyObject_CheckBuffer(part.ptr()) != 0; };
  const bool is_on_host = std::ranges::all_of(parts, is_buffer);
  nb::list listed;
  uint64_t hash = 0;
  for (const nb::object& part : parts) {
    if (!is_buffer(part)) {
      const auto [start, end] = window_in(std::max<size_t>(nb::len(part), 1));
      listed.append(nb::make_tuple(part, start, end));
      continue;
    }
    const BorrowedBytes borrowed(part);
    const Bytes bytes = borrowed.bytes();
    if (bytes.empty()) continue;
    const auto [start, end] = window_in(bytes.size());
    const uint64_t own = hash64(bytes.subspan(start, end - start));
    hash = chain(hash, own);
    if (!is_on_host) listed.append(own);
  }
  return is_on_host ? nb::cast(hash) : nb::object(listed);
}

// Hashes the same pieces of memory again and again.
class MemoryHash {
 public:
  explicit MemoryHash(const nb::list& pieces) {
    for (const nb::handle piece : pieces) pieces_.emplace_back(piece);
  }
  MemoryHash(const MemoryHash&) = delete;

  uint64_t operator()() const {
    uint64_t hash = 0;
    for (const BorrowedBytes& piece : pieces_) hash = chain(hash, hash64(piece.bytes()));
    return hash;
  }

 private:
  std::deque<BorrowedBytes> pieces_;
};

uint64_t low_bits(nb::handle number) {
  const uint64_t bits = PyLong_AsUnsignedLongLongMask(number.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return bits;
}

// Each item pairs a function with the result that means "no value".
uint64_t hash_fingerprints(const nb::list& watched) {
  uint64_t hash = 0;
  for (const nb::handle each : watched) {
    const auto [read, unmoved] = nb::cast<std::pair<nb::handle, nb::handle>>(each);
    MemoryHash* memory = nullptr;
    const uint64_t now = nb::try_cast(read, memory) ? (*memory)() : low_bits(read());
    hash = chain(hash, now == low_bits(unmoved) ? 0 : now);
  }
  return hash;
}

}  // namespace

void bind_hashing(nb::module_& module) {
  module.def(
      "hash_batch",
      [](nb::handle value, const Records& records, nb::handle buffers_of) {
        static const Records kNone;
        BatchHasher hasher(are_places_in_stream(records.origins) ? kNone : records, buffers_of);
        hasher.add(value);
        return hasher.entry();
      },
      nb::arg().none(), nb::arg(), nb::arg());
  module.def("hash_sample", hash_sample);
  module.def("hash_fingerprints", hash_fingerprints);
  module.def("hash_bytes", [](nb::handle data) { return hash64(BorrowedBytes(data).bytes()); });
  module.def("mix", [](const nb::args& numbers) {
    uint64_t hash = 0;
    for (const nb::handle number : numbers) hash = chain(hash, low_bits(number));
    return hash;
  });
  nb::class_<MemoryHash>(module, "MemoryHash")
      .def(nb::init<const nb::list&>())
      .def("__call__", &MemoryHash::operator());
}

}  // namespace trainback::python
