// The engine's pipeline, as a run file describes it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "engine/config/run_file.h"
#include "engine/data/pipeline.h"
#include "engine/kernels/float_mode.h"
#include "python/src/bindings.h"

namespace trainback::python {
namespace {

class RunFilePipeline {
 public:
  RunFilePipeline(const Path& path, bool validation, uint8_t edition)
      : run_file_(RunFile::load(path, {}, static_cast<Edition>(edition))),
        // One thread, since the framework needs the cores, and a process without our threads is
        // safe to fork.
        compute_({.threads = 1}),
        pipeline_(run_file_.settings().table("data"),
                  run_file_.settings().table(validation ? "validation" : "data"),
                  path.parent_path(), run_file_.settings().integer("seed", {}, 0),
                  validation ? Purpose::kValidation : Purpose::kTraining, compute_) {
    const StandardFloatMode mode;
    const Settings model = run_file_.settings().table("model");
    fields_ = pipeline_.probe(std::vector{model.text("input"), model.text("target")});
    pipeline_.start(fields_);
  }

  Pipeline& pipeline() { return pipeline_; }

  nb::list fields() const {
    nb::list fields;
    for (const FieldSpec& field : fields_) {
      fields.append(nb::make_tuple(name_of(field.dtype), field.shape));
    }
    return fields;
  }

  // The bytes of each column, the records, their hashes, and the failure if there is one.
  nb::tuple load() {
    const Batch* batch = nullptr;
    {
      const StandardFloatMode mode;
      batch = &pipeline_.load();
    }
    nb::list columns;
    for (const Batch::Column& column : batch->columns) {
      if (batch->failure) break;
      columns.append(nb::bytearray(column.data.get(), batch->rows() * column.spec.bytes()));
    }
    Records records;
    for (const RecordPlace& place : batch->places) {
      records.origins.push_back(pipeline_.dataset().origin_of(place));
    }
    return nb::make_tuple(columns, std::move(records),
                          JournalEntry{.data = batch->data_hash, .cursor = batch->cursor_hash},
                          std::optional(batch->failure));
  }

 private:
  RunFile run_file_;
  Compute compute_;
  Pipeline pipeline_;
  std::vector<FieldSpec> fields_;
};

}  // namespace

void bind_data(nb::module_& module) {
  using Self = RunFilePipeline;
  module.attr("latest_edition") = static_cast<int>(Edition::kLatest);
  nb::class_<Self>(module, "Pipeline")
      .def(nb::init<const Path&, bool, uint8_t>())
      .def("fields", &Self::fields)
      .def("load", &Self::load)
      .def("advance", [](Self& self) { return self.pipeline().advance(); })
      .def("rewind", [](Self& self) { self.pipeline().rewind(); })
      .def("save",
           [](Self& self) {
             State state;
             self.pipeline().save(state);
             return PythonState(std::move(state));
           })
      .def("restore",
           [](Self& self, const PythonState& saved) { self.pipeline().restore(saved.state); });
}

}  // namespace trainback::python
