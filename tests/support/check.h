// What every test file needs.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <ostream>
#include <string>

#include "base/error.h"
#include "base/hash.h"
#include "base/temporary_folder.h"

namespace trainback {

inline std::ostream& operator<<(std::ostream& out, const Hash128& hash) {
  return out << hash.hex();
}

namespace testing {

struct Scratch : TemporaryFolder {
  Scratch() : TemporaryFolder("trainback-test") {}
  Path operator/(const Path& name) const { return path() / name; }
};

// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

std::string contents_of(const Path& file);
void overwrite(const Path& file, std::string_view contents);  // Without waiting for the disk.
void flip_byte(const Path& file, size_t offset);

// Of the names and bytes of all the files under it.
Hash128 hash_of_folder(const Path& folder);

}  // namespace testing
}  // namespace trainback

#define CHECK_HAS(text, part)                                                           \
  do {                                                                                  \
    const std::string whole_text(text);                                                 \
    const std::string wanted_part(part);                                                \
    CHECK_MESSAGE(whole_text.find(wanted_part) != std::string::npos, "\"", wanted_part, \
                  "\" is not in: ", whole_text);                                        \
  } while (false)
