// The peers of a Python loop that runs in several processes.
#pragma once

#include "python/src/bindings.h"
#include "replay/verify/peers.h"

namespace trainback::python {

class PythonPeers final : public Peers {
 public:
  explicit PythonPeers(nb::object peers) : peers_(std::move(peers)) {}

  void check(const Path& snapshot) override;
  std::vector<Buffer> write_slices(const SliceOrder& order) override;
  // Lets go of the interpreter's lock, which write_slices() needs.
  void wait_until(const std::function<bool()>& is_done) override;

  const nb::object& object() const { return peers_; }

 private:
  nb::object peers_;
};

DType dtype_for(const std::string& path, std::string_view name);  // Throws for an unknown name.

void bind_slices(nb::module_& module, nb::class_<PythonState>& state);

}  // namespace trainback::python
