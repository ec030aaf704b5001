#include "tests/support/check.h"

#include <fstream>

namespace trainback::testing {

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string contents_of(const Path& file) { return read_text(file, uint64_t{1} << 30); }

void overwrite(const Path& file, std::string_view contents) {
  std::filesystem::remove(file);  // ext4 writes a file out at once if it was truncated.
  std::ofstream(file, std::ios::binary) << contents;
}

void flip_byte(const Path& file, size_t offset) {
  std::string contents = contents_of(file);
  contents.at(offset) ^= 0x10;
  overwrite(file, contents);
}

Hash128 hash_of_folder(const Path& folder) {
  Buffer all;
  for (const std::string& name : list_folder(folder)) {
    append(all, bytes_of(name));
    append(all, is_folder(folder / name) ? hash_of_folder(folder / name)
                                         : hash128(bytes_of(contents_of(folder / name))));
  }
  return hash128(all);
}

}  // namespace trainback::testing
