// The iterator that `trainback record` puts around each loop that may train. It is native, so that
// a loop that never trains pays a few nanoseconds a turn, and no traceback shows it.
#include <array>

#include "python/src/bindings.h"

namespace trainback::python {
namespace {

struct Turns {
  nb::object iterator;
  int64_t site = 0;
  int64_t count = 0;   // The turns that have begun.
  nb::object advance;  // If set, it is called with this object to get each item.
};

Turns* turns_in(PyObject* self) {
  return nb::inst_ready(self) ? nb::inst_ptr<Turns>(self) : nullptr;
}

PyObject* next_turn(PyObject* self) {
  Turns* turns = turns_in(self);
  if (turns == nullptr || !turns->iterator.is_valid()) return nullptr;
  // The call may replace either of the two.
  if (const nb::object advance = turns->advance; advance.is_valid() && !advance.is_none()) {
    return PyObject_CallOneArg(advance.ptr(), self);
  }
  const nb::object iterator = turns->iterator;
  PyObject* item = Py_TYPE(iterator.ptr())->tp_iternext(iterator.ptr());
  turns->count += item != nullptr ? 1 : 0;
  return item;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (const Turns* turns = turns_in(self)) {
    Py_VISIT(turns->iterator.ptr());
    Py_VISIT(turns->advance.ptr());
  }
  return 0;
}

int clear(PyObject* self) {
  if (Turns* turns = turns_in(self)) {
    turns->iterator.reset();
    turns->advance.reset();
  }
  return 0;
}

// Python hides an exception that is on its way up from each finalizer that is written in Python.
class Farewell {
 public:
  explicit Farewell(nb::object callback) : callback_(std::move(callback)) {}
  Farewell(const Farewell&) = delete;
  ~Farewell() {
    PyObject* has_failed = PyErr_ExceptionMatches(PyExc_Exception) != 0 ? Py_True : Py_False;
    const nb::error_scope kept;
    if (!nb::steal(PyObject_CallOneArg(callback_.ptr(), has_failed)).is_valid()) {
      PyErr_WriteUnraisable(callback_.ptr());
    }
  }

 private:
  nb::object callback_;
};

}  // namespace

void bind_turns(nb::module_& module) {
  static const std::array<PyType_Slot, 5> kSlots{{
      {Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
      {Py_tp_iternext, reinterpret_cast<void*>(next_turn)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {0, nullptr},
  }};
  nb::class_<Farewell>(module, "Farewell").def(nb::init<nb::object>());
  nb::class_<Turns>(module, "Turns", nb::type_slots(kSlots.data()))
      .def(
          "__init__",
          [](Turns* self, int64_t site, nb::handle iterable) {
            new (self) Turns{nb::iter(iterable), site, 0, nb::none()};
          },
          nb::arg(), nb::arg().none())
      .def_prop_rw(
          "iterator", [](const Turns& self) { return self.iterator; },
          [](Turns& self, nb::iterator iterator) { self.iterator = std::move(iterator); })
      .def_ro("site", &Turns::site)
      .def_rw("count", &Turns::count)
      .def_rw("advance", &Turns::advance, nb::arg().none());
}

}  // namespace trainback::python
