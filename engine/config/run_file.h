// A run file: TOML, with the command line's changes applied. Knows nothing of what its keys mean.
#pragma once

#include <map>
#include <span>
#include <string>

#include "base/files.h"
#include "engine/config/settings.h"

namespace trainback {

class RunFile {
 public:
  // Each change is KEY=VALUE, where KEY may hold list positions: "model.layers.2.rate=0".
  // `edition` holds unless the file names one.
  static RunFile load(const Path& path, std::span<const std::string> changes = {},
                      Edition edition = Edition::kLatest);
  static RunFile parse(std::string_view text, const std::string& name,
                       std::span<const std::string> changes = {},
                       Edition edition = Edition::kLatest);

  Settings settings() const { return Settings(root_); }

  // TOML that gives the same settings with no changes.
  const std::string& resolved() const { return resolved_; }

  // Every value as text, by its key as a change would name it.
  std::map<std::string, std::string> values() const;

 private:
  Setting root_;
  std::string resolved_;
};

}  // namespace trainback
