// The hashes that a journal entry needs, at a cost that a step of a millisecond can bear.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "python/src/bindings.h"
#include "snapshot/hash.h"
#include "snapshot/journal_entry.h"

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
JournalEntry hash_batch(const nb::list& parts, const Records& records) {
  const size_t count = records.origins.size();
  std::vector<uint64_t> rows(std::max<size_t>(count, 1));
  for (const nb::handle part : parts) {
    const BorrowedBytes borrowed(part);
    const Bytes bytes = borrowed.bytes();
    if (count == 0 || borrowed.rows() != count) {
      const uint64_t whole = hash64(bytes);
      for (uint64_t& row : rows) row = chain(row, whole);
      continue;
    }
    const size_t width = bytes.size() / count;
    for (size_t i = 0; i < count; ++i) {
      rows[i] = chain(rows[i], hash64(bytes.subspan(i * width, width)));
    }
  }
  JournalEntry entry;
  for (size_t i = 0; i < rows.size(); ++i) entry.data.add(i, rows[i]);
  for (const RecordOrigin& record : records.origins)
    entry.cursor = chain(entry.cursor, record.index);
  return entry;
}

// One window of each part, and the next one at the next step.
uint64_t hash_sample(const nb::list& parts, size_t step) {
  const size_t window = std::max(kSmallestWindow, kSampleBytes / std::max<size_t>(parts.size(), 1));
  uint64_t hash = 0;
  for (const nb::handle part : parts) {
    const BorrowedBytes borrowed(part);
    const Bytes bytes = borrowed.bytes();
    if (bytes.empty()) continue;
    const size_t start = step % ((bytes.size() + window - 1) / window) * window;
    hash = chain(hash, hash64(bytes.subspan(start, std::min(window, bytes.size() - start))));
  }
  return hash;
}

}  // namespace

void bind_hashing(nb::module_& module) {
  module.def("hash_batch", hash_batch);
  module.def("hash_sample", hash_sample);
  module.def("hash_bytes", [](nb::handle data) { return hash64(BorrowedBytes(data).bytes()); });
  module.def("mix", [](const nb::args& numbers) {
    uint64_t hash = 0;
    for (const nb::handle number : numbers) {
      hash = chain(hash, PyLong_AsUnsignedLongLongMask(number.ptr()));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    }
    return hash;
  });
}

}  // namespace trainback::python
