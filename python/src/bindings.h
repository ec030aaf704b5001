// The parts of the extension module, and what they share. It is private to the package, whose
// _core.pyi gives the signatures.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <vector>

#include "snapshot/state/failure.h"
#include "snapshot/state/state.h"

namespace trainback::python {

namespace nb = nanobind;

// The memory of a C-contiguous Python object, which stays in place while this lives.
class BorrowedBytes {
 public:
  explicit BorrowedBytes(nb::handle object, int flags = 0) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_ND | flags) != 0) throw nb::python_error();
  }
  BorrowedBytes(const BorrowedBytes&) = delete;
  ~BorrowedBytes() { PyBuffer_Release(&view_); }

  Bytes bytes() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<size_t>(view_.len)};
  }
  std::byte* writable() const { return static_cast<std::byte*>(view_.buf); }  // If asked for.
  size_t rows() const { return view_.ndim > 0 ? view_.shape[0] : 0; }

 private:
  Py_buffer view_{};
};

// A state whose entries may be lent by Python objects.
struct PythonState {
  PythonState() = default;
  explicit PythonState(State owned) : state(std::move(owned)) { state.own_all(); }
  PythonState(const PythonState&) = delete;
  PythonState(PythonState&&) = default;

  State state;
  std::deque<BorrowedBytes> lent;
};

// A batch's records. They stay in C++, since Python looks at few of them.
struct Records {
  std::vector<RecordOrigin> origins;
};

// For a message, which may quote a file: bytes that are not UTF-8 are written as \xNN.
nb::str readable(std::string_view text);

// A NumPy array of bytes that keeps the entry's memory alive. The entry must own it.
nb::object bytes_array(const Entry& entry);

void bind_state(nb::module_& module);
void bind_store(nb::module_& module);
void bind_journal_columns(nb::module_& module);
void bind_buckets(nb::module_& module);
void bind_hashing(nb::module_& module);
void bind_reseeder(nb::module_& module);
void bind_session(nb::module_& module);
void bind_ranks(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_math_library(nb::module_& module);
void bind_random(nb::module_& module);
void bind_data(nb::module_& module);
void bind_turns(nb::module_& module);

}  // namespace trainback::python
