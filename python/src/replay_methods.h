#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "python/src/bindings.h"
#include "replay/program/program_session.h"

namespace trainback::python {

inline Phase phase_named(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames{"input", "forward", "backward", "gradients",
                                                   "optimizer"};
  return static_cast<Phase>(std::ranges::find(kNames, name) - kNames.begin());
}

// An array that is as long as the batch is taken to hold its rows.
inline std::vector<SeenTensor> seen_tensors(const PythonState& arrays, int64_t rows) {
  std::vector<SeenTensor> tensors;
  for (const auto& [name, entry] : arrays.state.entries()) {
    const bool has_rows = rows > 0 && !entry.shape.empty() && entry.shape.front() == rows;
    tensors.push_back({name, entry, has_rows ? std::optional<int64_t>(0) : std::nullopt});
  }
  return tensors;
}

// The methods through which a script shows its operators.
template <class Self>
void bind_operator_methods(nb::class_<Self> type) {
  type.def("operators_from",
           [](Self& self) { return self.session().probe_request().operators_from; })
      .def("runs_uncompiled",
           [](Self& self) {
             const Replayer* replayer = self.session().replayer();
             return replayer != nullptr && replayer->probe_request().uncompiled;
           })
      .def("note_compiled_code",
           [](Self& self) {
             if (Replayer* replayer = self.session().replayer()) replayer->note_compiled_code();
           })
      .def("lists_operators",
           [](Self& self) { return self.session().probe_request().list_operators; })
      .def("add_operator",
           [](Self& self, std::string name, uint64_t inputs, uint64_t outputs) {
             self.session().add_operator({self.session().step(), std::move(name), inputs, outputs});
           })
      .def("show_cause",
           [](Self& self, int64_t step, const std::string& phase, const std::string& name,
              const PythonState& inputs, const PythonState& outputs, int64_t rows) {
             if (Replayer* replayer = self.session().replayer()) {
               replayer->take_cause(step, {phase_named(phase), name, seen_tensors(inputs, rows),
                                           seen_tensors(outputs, rows)});
             }
           });
}

// The methods of a session that expose its StepOptions and its Skips.
template <class Self>
void bind_replay_methods(nb::class_<Self> type) {
  bind_operator_methods(type);
  type.def("needs_debug_feed",
           [](Self& self) {
             return self.session().replayer() != nullptr || !self.session().skips().empty();
           })
      .def("given_batch",
           [](Self& self) {
             const State* batch = self.session().step_options().batch;
             return batch != nullptr ? std::optional<PythonState>(*batch) : std::nullopt;
           })
      .def("rows", [](Self& self) { return self.session().step_options().rows; })
      .def("keeps_batch", [](Self& self) { return self.session().step_options().keep_batch; })
      .def("keep_batch",
           [](Self& self, const PythonState& batch, const Records& records) {
             self.session().keep_batch(batch.state, records.origins);
           })
      .def("batches_to_skip",
           [](Self& self) { return self.session().skips().batches_before(self.session().step()); })
      .def("next_skipping_step",
           [](Self& self) {
             const auto& batches = self.session().skips().batches;
             const auto next = batches.lower_bound(self.session().step());
             return next == batches.end() ? std::nullopt : std::optional(next->first);
           })
      .def("records_to_skip", [](Self& self) { return self.session().skips().records; })
      .def("replayed_steps",
           [](Self& self) {
             const Replayer* replayer = self.session().replayer();
             if (replayer == nullptr) return std::optional<std::pair<int64_t, int64_t>>();
             return std::optional(std::pair(replayer->from(), replayer->to()));
           })
      .def("expressions_to_print",
           [](Self& self) {
             const Replayer* replayer = self.session().replayer();
             return replayer != nullptr ? replayer->probe_request().print
                                        : std::vector<std::string>();
           })
      .def("may_narrow_batches",
           [](Self& self) {
             if (!self.session().skips().records.empty()) return true;
             const Replayer* replayer = self.session().replayer();
             if (replayer == nullptr) return false;
             const ProbeRequest& asked = replayer->probe_request();
             return asked.keep_batches || !asked.rows.empty();
           })
      .def("add_printed",
           [](Self& self, std::string expression, std::string text, bool raised) {
             if (Replayer* replayer = self.session().replayer()) {
               replayer->add_printed(
                   {replayer->step(), std::move(expression), std::move(text), raised});
             }
           })
      .def("diverge",
           [](Self& self, std::string message, bool by_draws) {
             using enum Divergence::Cause;
             if (Replayer* replayer = self.session().replayer()) {
               replayer->diverge(
                   Divergence{replayer->step(), by_draws ? kRng : kState, std::move(message)});
             }
           })
      .def("rows_not_skipped",
           [](Self& self, const Records& records) {
             std::vector<size_t> rows;
             for (size_t row = 0; row < records.origins.size(); ++row) {
               const RecordOrigin& record = records.origins[row];
               if (!self.session().skips().leaves_out(record.file, record.index))
                 rows.push_back(row);
             }
             return rows;
           })
      .def("wants",
           [](Self& self, const std::string& phase) {
             const Probe* probe = self.probe();
             return probe != nullptr && probe->wants(phase_named(phase));
           })
      .def("show", [](Self& self, const std::string& phase, const std::string& name,
                      const PythonState& inputs, const PythonState& outputs, int64_t rows) {
        if (Probe* probe = self.probe()) {
          probe->see(
              {phase_named(phase), name, seen_tensors(inputs, rows), seen_tensors(outputs, rows)});
        }
      });
}

}  // namespace trainback::python
