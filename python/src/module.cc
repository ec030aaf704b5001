#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "engine/data/record.h"
#include "python/src/bindings.h"
#include "replay/verify/launches.h"

namespace trainback::python {
namespace {

// A scheduler signals a job's whole process group. A worker has to outlast that, so that its parent
// can finish the step, and yet obey the parent. Python cannot see who sent a signal.
void obey_sigterm_only_from(pid_t parent) {
  static std::atomic<pid_t> obeyed;
  obeyed = parent;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    if (info->si_pid == obeyed) ::_exit(0);
  };
  ::sigaction(SIGTERM, &action, nullptr);
}

// Python ignores an exception in a function of atexit, and exits with 0.
void fail_at_exit() {
  ::Py_AtExit([] {
    std::fflush(nullptr);
    ::_exit(1);
  });
}

// nanobind's own translation raises UnicodeDecodeError if the message is not UTF-8.
void translate(const std::exception_ptr& thrown, void* error_type) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  PyErr_SetObject(static_cast<PyObject*>(error_type), readable(error.what()).ptr());
} catch (const BadRecord& error) {
  PyErr_SetObject(static_cast<PyObject*>(error_type), readable(error.what()).ptr());
} catch (const std::system_error& error) {
  PyErr_SetObject(PyExc_RuntimeError, readable(error.what()).ptr());
}

}  // namespace

nb::str readable(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace trainback::python

NB_MODULE(_core, module) {
  using namespace trainback;
  using namespace trainback::python;

  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error");
  nb::register_exception_translator(translate, error.ptr());
  error.attr("__module__") = "trainback";
  error.attr("__doc__") = "A call or an input that trainback cannot use.";

  module.attr("version") = version();
  module.def("obey_sigterm_only_from", obey_sigterm_only_from);
  module.def("fail_at_exit", fail_at_exit);
  bind_state(module);
  bind_store(module);
  bind_journal_columns(module);
  bind_buckets(module);
  bind_hashing(module);
  bind_reseeder(module);
  bind_session(module);
  bind_ranks(module);
  bind_ops(module);
  bind_math_library(module);
  bind_random(module);
  bind_data(module);
  bind_turns(module);
}
