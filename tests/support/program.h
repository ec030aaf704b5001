// Runs the real programs.
#pragma once

#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/check.h"

namespace trainback::testing {

using Words = std::vector<std::string>;

struct Finished {
  int exit_code = 0;  // Or minus the signal that killed it.
  std::string out;
  std::string log;
  nlohmann::json json;  // Of `out`, if it was run with --json.

  // By JSON pointer, such as "/failure/step". Empty or -1 if it is not there.
  std::string text(const std::string& pointer) const;
  int64_t number(const std::string& pointer) const;
  std::string digest() const;  // Requires that there is one.
};

class Program {
 public:
  // `log` is a file to use for standard error, such as a terminal.
  explicit Program(const Words& words, const Path& log = {});
  Program(const Program&) = delete;
  ~Program();

  pid_t id() const { return id_; }
  void send(int signal) const;
  Finished wait();

 private:
  Scratch scratch_;
  bool as_json_;
  pid_t id_ = 0;
};

// Whether a key of the JSON object under `holder` is a name that a run chooses, such as a metric's.
bool has_free_keys(const std::string& holder, const std::string& key);

// mpirun with the options that let it run anywhere, or nothing in a build without MPI.
Words mpi_launcher();

// `trainback WORDS`, and the same with --json.
Finished plain(Words words);
Finished run(Words words);

}  // namespace trainback::testing
