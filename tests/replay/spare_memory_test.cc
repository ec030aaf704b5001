// How much memory there is for a copy of a state.
#include "base/spare_memory.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

struct Machine : Scratch {
  Machine() {
    set("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
    set("proc/self/status", "Name:\tpython\nVmHWM:\t100 kB\nVmRSS:\t100 kB\n");
  }
  void set(const std::string& file, std::string_view text) const {
    std::filesystem::create_directories((path() / file).parent_path());
    write_file(path() / file, bytes_of(text));
  }
  uint64_t spare() const { return spare_memory(path()); }
};

TEST_CASE("spare memory is the machine's, less what the process may need again") {
  const Machine machine;
  CHECK(machine.spare() == 8000 * 1024);
  machine.set("proc/self/status", "VmHWM:\t3100 kB\nVmRSS:\t100 kB\n");
  CHECK(machine.spare() == 5000 * 1024);
  machine.set("proc/self/status", "VmHWM:\t9000 kB\nVmRSS:\t100 kB\n");
  CHECK(machine.spare() == 0);
}

TEST_CASE("any control group above the process limits it, and cached files do not count") {
  const Machine v2;
  v2.set("proc/self/cgroup", "0::/job/step\n");
  v2.set("sys/fs/cgroup/job/step/memory.max", "max\n");
  CHECK(v2.spare() == 8000 * 1024);
  v2.set("sys/fs/cgroup/job/memory.max", "5000\n");
  v2.set("sys/fs/cgroup/job/memory.current", "4000\n");
  v2.set("sys/fs/cgroup/job/memory.stat", "anon 3700\nactive_file 100\ninactive_file 200\n");
  CHECK(v2.spare() == 1300);
  v2.set("sys/fs/cgroup/job/memory.high", "3000\n");
  CHECK(v2.spare() == 0);

  const Machine container;  // It is told the host's path, and has its own group at the top.
  container.set("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
  container.set("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(container.spare() == 8000 * 1024);
  container.set("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  container.set("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  container.set("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  CHECK(container.spare() == 1500);
}

}  // namespace
}  // namespace trainback::testing
