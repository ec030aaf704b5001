// Reading a run, and the plain structures that a run holds.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/src/slices.h"
#include "replay/privacy/script_state.h"
#include "replay/record/restart.h"
#include "replay/verify/launches.h"
#include "snapshot/run/bookmark.h"

namespace trainback::python {
namespace {

using NumberedState = std::optional<std::pair<int64_t, PythonState>>;

NumberedState numbered(std::optional<Snapshot> snapshot) {
  if (!snapshot) return std::nullopt;
  return std::pair(snapshot->step, PythonState(std::move(snapshot->state)));
}

FailureKind kind_named(std::string_view name) {
  for (auto code = 0U; code <= static_cast<unsigned>(FailureKind::kSignal); ++code) {
    if (name_of(static_cast<FailureKind>(code)) == name) return static_cast<FailureKind>(code);
  }
  throw Error("there is no kind of failure named {}", name);
}

void bind_records(nb::module_& module) {
  nb::class_<RecordOrigin>(module, "RecordOrigin")
      .def_prop_ro(
          "file",
          [](const RecordOrigin& self) { return nb::bytes(self.file.data(), self.file.size()); })
      .def_ro("index", &RecordOrigin::index)
      .def_ro("offset", &RecordOrigin::offset)
      .def("__str__", [](const RecordOrigin& self) { return readable(describe(self)); });
  nb::class_<Records>(module, "Records")
      .def("__init__",
           [](Records* self, const std::vector<int64_t>& indices) {
             new (self) Records{std::vector<RecordOrigin>(indices.size())};
             for (size_t i = 0; i < indices.size(); ++i) self->origins[i].index = indices[i];
           })
      .def("append",
           [](Records& self, const nb::bytes& file, int64_t index, int64_t offset) {
             self.origins.push_back({std::string(file.c_str(), file.size()), index, offset});
           })
      .def("__len__", [](const Records& self) { return self.origins.size(); })
      .def("origins", [](const Records& self) { return self.origins; });
}

void bind_failure(nb::module_& module) {
  nb::class_<Failure> type(module, "Failure");
  for (const auto& [name, member] : {std::pair{"where", &Failure::where},
                                     {"message", &Failure::message},
                                     {"expected", &Failure::expected},
                                     {"actual", &Failure::actual}}) {
    type.def_prop_rw(
        name, [text = member](const Failure& self) { return readable(self.*text); },
        [text = member](Failure& self, std::string_view value) { self.*text = value; });
  }
  type.def(nb::init<>())
      .def_prop_rw(
          "kind", [](const Failure& self) { return name_of(self.kind); },
          [](Failure& self, std::string_view name) { self.kind = kind_named(name); })
      .def_rw("step", &Failure::step)
      .def_prop_rw(
          "records", [](const Failure& self) { return self.records; },
          [](Failure& self, std::vector<RecordOrigin> records) {
            self.records = std::move(records);
          },
          nb::rv_policy::copy);
}

// Ignores damage, which is reported when the run is opened for recording.
Recording quietly_opened(const RunFolder& run) {
  return Recording::despite_damage(run, [](const std::string&) {});
}

std::vector<Failure> past_failures(const RunFolder& run) {
  std::vector<Failure> failures;
  for (const PastFailure& past : run.past_failures()) failures.push_back(past.recorded.failure);
  return failures;
}

NumberedState load_nearest(const RunFolder& run, int64_t step, const nb::callable& notify,
                           const nb::object& peers) {
  PythonPeers given(peers);
  return numbered(run.load_nearest(
      step, [&](const std::string& note) { notify(note); },
      loader_for(peers.is_none() ? nullptr : &given)));
}

// Without peers, slices are read whole.
NumberedState open_nearest(const RunFolder& run, int64_t step, const nb::callable& notify,
                           const nb::object& peers) {
  PythonPeers given(peers);
  const auto open = [&](const Path& file) {
    const bool keeps_slices = !peers.is_none() && has_remote_values(remote_entries(file));
    return keeps_slices ? loader_for(&given)(file) : open_large_snapshot(file);
  };
  return numbered(run.load_nearest(
      step, [&](const std::string& note) { notify(note); }, open));
}

std::optional<PythonState> bookmark(const RunFolder& run, int64_t step, const PythonState& snapshot,
                                    const nb::callable& notify) {
  auto whole = read_bookmark(run, step, snapshot.state, [&](const auto& note) { notify(note); });
  return whole ? std::optional<PythonState>(std::move(*whole)) : std::nullopt;
}

// The batch that was kept when that step last failed.
NumberedState failing_batch(const RunFolder& run, int64_t step) {
  if (auto kept = run.failing_batch(); kept && kept->step == step) return numbered(std::move(kept));
  const std::vector<PastFailure> all = run.past_failures();
  for (auto past = all.rbegin(); past != all.rend(); ++past) {
    if (past->recorded.failure.step != step) continue;
    return numbered(RunFolder::at_past_failure(run.path() / past->path).value().failing_batch());
  }
  return std::nullopt;
}

std::map<int64_t, JournalEntry> journal_steps(const RunFolder& run, int64_t first, int64_t end) {
  JournalPart part = run.journal().read(first, end);
  if (const auto marker = run.marker()) merge_marker(*marker, first, end, part);
  return std::move(part.steps);
}

std::optional<std::pair<Failure, JournalEntry>> failure_with_entry(
    const std::optional<RecordedFailure>& recorded) {
  if (!recorded) return std::nullopt;
  return std::pair(recorded->failure, recorded->entry);
}

// With those of RunFolder's methods that a reader needs.
void bind_bundle(nb::module_& module) {
  nb::class_<Recording>(module, "Bundle")
      .def("__init__",
           [](Recording* self, const Path& path) { new (self) Recording(read_bundle(path), path); })
      .def("environment",
           [](const Recording& it) { return to_facts(it.info().environment, it.info().fork); })
      .def("snapshots", &Recording::saved_steps)
      .def("load_nearest",
           [](const Recording& it, int64_t step, const nb::callable& /*notify*/) {
             return numbered(it.load_nearest(step, {}));
           })
      .def("past_failures", [](const Recording&) { return std::vector<Failure>(); })
      .def("failure", [](const Recording& it) { return failure_with_entry(it.failure()); });
}

}  // namespace

void bind_store(nb::module_& module) {
  module.attr("masked_text") = kMaskedText;
  bind_records(module);
  bind_failure(module);
  nb::class_<JournalEntry>(module, "JournalEntry")
      .def(nb::init<>())
      .def_prop_rw(
          "data",
          [](const JournalEntry& self) { return std::pair(self.data.sum, self.data.weighted); },
          [](JournalEntry& self, std::pair<uint64_t, uint64_t> sums) {
            self.data = {sums.first, sums.second};
          })
      .def_rw("cursor", &JournalEntry::cursor)
      .def_rw("rng", &JournalEntry::rng)
      .def_rw("update", &JournalEntry::update)
      .def_rw("loss", &JournalEntry::loss)
      .def_rw("metrics", &JournalEntry::metrics);

  bind_bundle(module);
  nb::class_<RunFolder>(module, "RunFolder")
      .def(nb::init<Path>())
      .def_static("holds_run", RunFolder::holds_run)
      .def("edition", [](const RunFolder& run) { return static_cast<int>(run.info().edition); })
      .def("client", [](const RunFolder& run) { return run.info().client; })
      .def("environment",
           [](const RunFolder& run) { return to_facts(run.info().environment, run.info().fork); })
      .def("latest_environment",
           [](const RunFolder& run) {
             return to_facts(launch_at(run.info(), kEndless).environment);
           })
      .def("journal", journal_steps)
      .def("snapshots",
           [](const RunFolder& run) {
             std::vector<int64_t> steps;
             for (const SnapshotListing& listed : run.snapshots()) steps.push_back(listed.step);
             return steps;
           })
      .def("load_nearest", load_nearest, nb::arg(), nb::arg(), nb::arg().none() = nb::none())
      .def("open_nearest", open_nearest, nb::arg(), nb::arg(), nb::arg().none() = nb::none())
      .def("bookmark", bookmark)
      .def("failing_batch", failing_batch)
      .def("past_failures", past_failures)
      .def("has_failure",
           [](const RunFolder& run) { return quietly_opened(run).failure().has_value(); })
      .def("is_unstarted_fork",
           [](const RunFolder& run) { return is_unstarted_fork(quietly_opened(run)); })
      .def("snapshot_with_steps_to_compare",
           [](const RunFolder& run) { return snapshot_with_steps_to_compare(quietly_opened(run)); })
      .def("failure", [](const RunFolder& run) { return failure_with_entry(run.failure()); });
}

}  // namespace trainback::python
