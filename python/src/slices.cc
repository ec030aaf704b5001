// A state that lies in several processes. _ranks/snapshots.py has the other side of each call.
#include "python/src/slices.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <thread>

#include "replay/record/state_copier.h"

namespace trainback::python {
namespace {

using HashPairs = std::vector<std::pair<uint64_t, uint64_t>>;

constexpr std::chrono::microseconds kShortestPause{50};
constexpr std::chrono::microseconds kLongestPause{2000};

// The thread that writes snapshots may be the last to let go of one.
class ValuesInPython final : public RemoteValues {
 public:
  ValuesInPython(nb::object holder, std::string path)
      : holder_(std::move(holder)), path_(std::move(path)) {}
  ValuesInPython(const ValuesInPython&) = delete;
  ~ValuesInPython() override {
    const nb::gil_scoped_acquire python;
    holder_.reset();
  }

  void read(const Box& box, std::span<std::byte> into) const override {
    const nb::gil_scoped_acquire python;
    const nb::object memory = nb::steal(PyMemoryView_FromMemory(
        reinterpret_cast<char*>(into.data()), std::ssize(into), PyBUF_WRITE));
    holder_.attr("read")(path_, box.offset, box.shape, memory);
  }

  std::vector<Hash128> hashes(bool summed) const override {
    const nb::gil_scoped_acquire python;
    std::vector<Hash128> found;
    for (const auto& [high, low] : nb::cast<HashPairs>(holder_.attr("hashes")(path_, summed))) {
      found.push_back({high, low});
    }
    return found;
  }

 private:
  nb::object holder_;
  std::string path_;
};

// What this process has to write of a snapshot.
class Slices {
 public:
  void add(const std::string& path, Shape whole, Shape offset, const PythonState& source,
           const std::string& source_path) {
    slices_.push_back({path, std::move(whole), std::move(offset), source.state.at(source_path)});
  }

  // Copies what was lent, which the next step may change.
  void detach() {
    State lent;
    for (size_t i = 0; i < slices_.size(); ++i) lent.add(std::to_string(i), slices_[i].values);
    const State copied = copier_.detach(lent);
    for (size_t i = 0; i < slices_.size(); ++i) slices_[i].values = copied.at(std::to_string(i));
  }

  std::vector<HashPairs> hashes(bool summed) const {
    std::vector<HashPairs> found;
    for (const std::vector<Hash128>& of_slice : slice_hashes(slices_, summed)) {
      HashPairs& pairs = found.emplace_back();
      for (const Hash128& hash : of_slice) pairs.emplace_back(hash.high, hash.low);
    }
    return found;
  }

  nb::bytes write(const SliceOrder& order, uint32_t rank) const {
    Buffer receipt;
    {
      const nb::gil_scoped_release others_run;
      receipt = write_slice_file(order, rank, slices_);
    }
    return nb::bytes(receipt.data(), receipt.size());
  }

  void clear() { slices_.clear(); }

 private:
  std::vector<OwnSlice> slices_;
  StateCopier copier_;
};

void add_remote(PythonState& self, const std::string& path, std::string_view dtype, Shape shape,
                bool incidental, bool sharded, nb::object holder, std::string key) {
  self.state.add(
      path, {.dtype = dtype_for(path, dtype),
             .shape = std::move(shape),
             .incidental = incidental,
             .sharded = sharded,
             .remote = std::make_shared<const ValuesInPython>(std::move(holder), std::move(key))});
}

std::optional<std::pair<Path, std::string>> origin_of(const PythonState& self,
                                                      const std::string& path) {
  const auto& remote = self.state.at(path).remote;
  const auto found = remote ? remote->origin() : std::nullopt;
  return found ? std::optional(std::pair(Path(found->file), found->path)) : std::nullopt;
}

nb::object block_of(const PythonState& self, const std::string& path, Shape offset, Shape shape) {
  Entry block;
  {
    const nb::gil_scoped_release others_run;
    block = read_block(self.state.at(path), {std::move(offset), std::move(shape)});
  }
  return bytes_array(block);
}

// Returns the damage, if there is any.
std::optional<std::string> damage_in_share(const Path& snapshot, unsigned share,
                                           unsigned shares) try {
  check_remote_entries(snapshot, share, shares);
  return std::nullopt;
} catch (const Damage& damage) {
  return damage.what();
}

void bind_order(nb::module_& module) {
  using Step = std::optional<int64_t>;
  nb::class_<SliceOrder>(module, "SliceOrder")
      .def(
          "__init__",
          [](SliceOrder* self, const Path& snapshot, int64_t step, bool summed, uint32_t first,
             Step previous, Step barred) {
            new (self)
                SliceOrder{snapshot,
                           step,
                           summed,
                           {.previous = previous, .barred = barred, .first_slice_file = first}};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("arguments",
           [](const SliceOrder& it) {
             return nb::make_tuple(it.snapshot, it.step, it.summed, it.layout.first_slice_file,
                                   it.layout.previous, it.layout.barred);
           })
      .def("file_of", &SliceOrder::file_of);
}

}  // namespace

void PythonPeers::check(const Path& snapshot) {
  const auto damage = nb::cast<std::optional<std::string>>(peers_.attr("find_damage")(snapshot));
  if (damage) throw Damage("{}", *damage);
}

std::vector<Buffer> PythonPeers::write_slices(const SliceOrder& order) {
  const nb::gil_scoped_acquire python;
  try {
    const nb::object given = peers_.attr("write_slices")(SliceOrder(order));
    if (given.is_none()) throw SlicesLost();
    std::vector<Buffer> receipts;
    for (const nb::handle receipt : given)
      append(receipts.emplace_back(), BorrowedBytes(receipt).bytes());
    return receipts;
  } catch (const nb::python_error& error) {  // It cannot be raised on another thread, or twice.
    throw Error("{}", nb::str(error.value()).c_str());
  }
}

void PythonPeers::wait_until(const std::function<bool()>& is_done) {
  for (auto pause = kShortestPause; !is_done(); pause = std::min(2 * pause, kLongestPause)) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::gil_scoped_release others_run;
    std::this_thread::sleep_for(pause);
  }
  peers_.attr("raise_if_lost")();
}

void bind_slices(nb::module_& module, nb::class_<PythonState>& state) {
  state.def("add_remote", add_remote).def("origin", origin_of).def("block", block_of);
  bind_order(module);
  nb::class_<Slices>(module, "Slices")
      .def(nb::init<>())
      .def("add", &Slices::add)
      .def("detach", &Slices::detach)
      .def("hashes", &Slices::hashes)
      .def("write", &Slices::write)
      .def("clear", &Slices::clear);
  module.def("remote_entries", [](const Path& file) { return PythonState(remote_entries(file)); });
  module.def("identity_of_snapshot",
             [](const Path& file) { return contents_of_snapshot(file).hex(); });
  module.def("damage_in_share", damage_in_share, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<AtomicFile>(module, "AtomicFile")
      .def(nb::init<Path>())
      .def("write",
           [](AtomicFile& self, nb::handle data) { self.write(BorrowedBytes(data).bytes()); })
      .def("commit", &AtomicFile::commit, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace trainback::python
