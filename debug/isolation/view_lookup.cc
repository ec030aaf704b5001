// The part of View that only looks.
#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "debug/isolation/view.h"

namespace trainback::isolation {
namespace {

constexpr int kMostLinks = 40;  // As in the kernel.

std::string joined(const std::string& folder, const std::string& name) {
  return folder == "/" ? folder + name : folder + '/' + name;
}

void prepend_names(std::string_view path, std::deque<std::string>& names) {
  auto position = names.begin();
  while (!path.empty()) {
    const size_t length = std::min(path.find('/'), path.size());
    if (length > 0) position = names.emplace(position, path.substr(0, length)) + 1;
    path.remove_prefix(std::min(length + 1, path.size()));
  }
}

}  // namespace

std::string link_target(const std::string& path) {
  std::array<char, PATH_MAX> text;
  const ssize_t length = ::readlink(path.c_str(), text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

bool View::is_scratch(std::string_view real) const {
  return is_within(real, disk_) || is_within(real, memory_);
}

bool View::is_shared(std::string_view key) const {
  return belongs_to_kernel(key) || is_within(key, shared_);
}

std::string View::real_path(const std::string& key) const {
  const auto copy = copies_.find(key);
  return copy == copies_.end() ? key : copy->second;
}

std::string View::key_of(const std::string& real) const {
  const auto original = originals_.find(real);
  return original == originals_.end() ? real : original->second;
}

View::Place View::place_of(const std::string& key) const {
  if (const auto place = places_.find(key); place != places_.end()) return place->second;
  const size_t slash = key.rfind('/');
  return {key.substr(0, std::max<size_t>(slash, 1)), key.substr(slash + 1)};
}

std::string View::seen_path(const std::string& key) const {
  if (key == "/" || !key.starts_with('/')) return key;
  const Place place = place_of(key);
  return joined(seen_path(place.folder), place.name);
}

void View::arrive(Entry& at, std::string key) const {
  at.key = std::move(key);
  at.name.clear();
  at.mode = 0;
  at.shared = is_shared(at.key);
  if (at.key.empty()) return;
  const std::string real = real_path(at.key);
  at.diverted |= is_scratch(real);
  if (struct stat about{}; ::lstat(real.c_str(), &about) == 0) {
    at.mode = about.st_mode;
  } else if (errno != ENOENT) {
    at.error = errno;
  }
}

void View::descend(Entry& at, const std::string& name) const {
  at.folder = at.key;
  std::string key = joined(at.folder, name);
  if (const auto changes = changes_.find(at.folder); changes != changes_.end()) {
    if (const auto changed = changes->second.keys.find(name);
        changed != changes->second.keys.end()) {
      key = changed->second;
      at.diverted = true;
    }
  }
  arrive(at, key_of(key));
  at.name = name;
}

// A link such as /proc/7/fd/3 leads to an open file, whatever its text says.
void View::follow_open_file(Entry& at, const std::string& link) const {
  struct stat file {};
  struct stat access {};
  if (::stat(link.c_str(), &file) != 0 || ::lstat(link.c_str(), &access) != 0) {
    at.error = errno;
    return;
  }
  // What is open for writing is in the scratch, or was handed down, as standard output is.
  // The link's own mode says how a descriptor was opened; those of cwd, root and exe have all bits.
  const bool is_written = (access.st_mode & (S_IWUSR | S_IRWXO)) == S_IWUSR;
  const std::string target = link_target(link);
  if (target.starts_with('/') && file.st_nlink > 0 && !is_written) {
    arrive(at, key_of(target));
  } else if (S_ISDIR(file.st_mode)) {
    at.error = ENOENT;
  } else {
    at = {.key = link, .mode = file.st_mode, .diverted = at.diverted, .shared = true};
  }
}

void View::follow_link(Entry& at, pid_t thread, std::deque<std::string>& names) const {
  if (at.key == "/proc/self") return arrive(at, fmt::format("/proc/{}", thread));
  if (at.key == "/proc/thread-self") return arrive(at, fmt::format("/proc/{0}/task/{0}", thread));
  if (is_within(at.key, "/proc") && at.folder != "/proc") {
    return follow_open_file(at, std::string(at.key));
  }
  const std::string target = link_target(real_path(at.key));
  prepend_names(target, names);
  arrive(at, target.starts_with('/') ? "/" : at.folder);
}

Entry View::find(pid_t thread, int descriptor, std::string_view path, bool follow) const {
  Entry at{.key = "/", .mode = S_IFDIR};
  if (!path.starts_with('/')) {
    follow_open_file(at, descriptor == AT_FDCWD
                             ? fmt::format("/proc/{}/cwd", thread)
                             : fmt::format("/proc/{}/fd/{}", thread, descriptor));
    if (at.error == ENOENT && descriptor != AT_FDCWD) at.error = EBADF;
  }
  std::deque<std::string> names;
  prepend_names(path, names);
  for (int links = 0; at.error == 0 && !names.empty();) {
    const std::string name = std::move(names.front());
    names.pop_front();
    if (!S_ISDIR(at.mode)) {
      at.error = at.exists() ? ENOTDIR : ENOENT;
    } else if (name == ".") {
      at.name.clear();
    } else if (name == "..") {
      at.diverted |= places_.contains(at.key);
      arrive(at, place_of(at.key).folder);
    } else if (descend(at, name); S_ISLNK(at.mode) && (follow || !names.empty())) {
      follow_link(at, thread, names);
      if (++links > kMostLinks) at.error = ELOOP;
    }
  }
  if (at.error == 0 && path.ends_with('/') && at.exists() && !S_ISDIR(at.mode)) at.error = ENOTDIR;
  return at;
}

bool View::lists_otherwise(const std::string& folder) const {
  return changes_.contains(folder) || copies_.contains(folder);
}

std::optional<timespec> View::modified(const std::string& folder) const {
  const auto changes = changes_.find(folder);
  return changes == changes_.end() ? std::nullopt : changes->second.modified;
}

// Names keep their real order, on which the order of a script's data may depend.
std::vector<ListedName> View::list(const std::string& folder) const {
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> real(::opendir(folder.c_str()), close);
  if (real == nullptr) throw CallError{errno};
  std::map<std::string, std::string> changed;
  if (const auto changes = changes_.find(folder); changes != changes_.end()) {
    changed = changes->second.keys;
  }
  std::vector<ListedName> names;
  const auto add = [&](const std::string& name, const std::string& key) {
    if (struct stat about{}; ::lstat(real_path(key).c_str(), &about) == 0) {
      names.push_back({name, about.st_ino, static_cast<unsigned char>(IFTODT(about.st_mode))});
    }
  };
  while (const dirent* found = ::readdir(real.get())) {
    if (const auto change = changed.extract(found->d_name)) {
      add(change.key(), change.mapped());
    } else {
      names.push_back({found->d_name, found->d_ino, found->d_type});
    }
  }
  for (const auto& [name, key] : changed) add(name, key);
  return names;
}

}  // namespace trainback::isolation
