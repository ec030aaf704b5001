// A run in a bucket: its working copy, and what the mirror has to know of the files in it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/cache_folder.h"
#include "base/working_copy.h"
#include "python/src/bindings.h"
#include "snapshot/file/snapshot_file.h"
#include "snapshot/journal/journal_copy.h"

namespace trainback::python {

void bind_buckets(nb::module_& module) {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  const nb::module_ sys = nb::module_::import_("sys");
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  const auto encoded = [&](nb::handle path) {
    return nb::isinstance<nb::str>(path) ? nb::cast<nb::bytes>(encode(path)).c_str()
                                         : std::string();
  };
  std::vector<std::string> folders;
  for (const nb::handle folder : sys.attr("path")) folders.push_back(encoded(folder));
  set_bucket_python(encoded(sys.attr("executable")), folders);

  nb::class_<WorkingCopy>(module, "WorkingCopy")
      .def_static("open", WorkingCopy::open, unlocked)
      .def_prop_ro("folder", &WorkingCopy::folder);
  module.def("is_bucket_url", is_bucket_url);
  module.def("is_file", [](const Path& path) { return size_of_file(path).has_value(); });
  module.def("on_disk", on_disk);
  module.def("cache_folder", cache_folder);

  module.def("snapshot_needs", [](const Path& file) {
    return std::pair(parts_of_snapshot(file), read_snapshot_summary(file).bases);
  });
  module.def("is_thinned", [](const Path& journal, int64_t state) {
    return Journal(journal).read(state, state + 1).thinned.contains(state);
  });
  module.def(
      "update_journal_copy",
      [](const Path& source, const Path& copy, const std::set<int64_t>& saved, bool rewrite) {
        return update_copy(Journal(source), Journal(copy), saved, rewrite);
      },
      unlocked);
}

}  // namespace trainback::python
