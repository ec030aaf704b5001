// The files in which a rank records its own step and failure.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/src/bindings.h"
#include "replay/privacy/secrets.h"
#include "replay/program/program_session.h"
#include "snapshot/run/rank_failures.h"

namespace trainback::python {
namespace {

std::optional<std::tuple<Failure, JournalEntry, std::optional<PythonState>>> find_failure(
    const Path& job_folder) {
  const std::optional<RankFailure> found = find_failure_of_job(job_folder);
  if (!found) return std::nullopt;
  std::optional<PythonState> batch;
  if (path_exists(found->batch)) batch.emplace(read_snapshot(found->batch).state);
  return std::tuple(found->recorded.failure, found->recorded.entry, std::move(batch));
}

}  // namespace

void bind_ranks(nb::module_& module) {
  module.def("make_job_folder", make_job_folder);
  module.def("remove_job_folder", remove_job_folder);
  module.def("find_failure_of_job", find_failure);
  const auto write = [](const RankFiles& self, const std::vector<std::string>& command,
                        const Failure& failure, const JournalEntry& entry,
                        const PythonState* batch) {
    self.write({failure, entry, std::nullopt, Secrets(command).quoted_by(failure)},
               batch != nullptr ? std::optional(batch->state) : std::nullopt);
  };
  const auto withdraw = [](const RankFiles& self) {
    remove_file(self.failure);
    remove_file(self.batch);
  };
  nb::class_<RankFiles>(module, "RankFiles")
      .def(nb::init<const Path&, int64_t>())
      .def("write", write, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("withdraw", withdraw);
  nb::class_<StepMarker>(module, "StepMarker")
      .def("__init__", [](StepMarker* self, const RankFiles& files,
                          int64_t step) { new (self) StepMarker(files.marker, step); })
      .def("begin", [](StepMarker& self, int64_t step, const JournalEntry& entry,
                       const Records& records) { self.begin(step, entry, records.origins); });
  module.def("with_indices", [](const PythonState& batch, const Records& records) {
    return PythonState(with_indices(batch.state, records.origins));
  });
}

}  // namespace trainback::python
