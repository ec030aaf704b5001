// The file system as a traced program sees it: the real one, and a table of what it has changed.
// Only the scratch folders are ever written. Knows paths, and nothing of registers or system calls.
//
// Each file or folder has a key: the real path at which it was found or created. Nothing is really
// renamed, so a key never changes, and moving a folder costs the same whatever it holds.
#pragma once

#include <sys/stat.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "debug/isolation/scratch.h"

namespace trainback::isolation {

// The program's call fails with this errno.
struct CallError {
  int code;
};

// Where a path leads.
struct Entry {
  std::string folder;  // The key of the folder that lists it.
  std::string name;    // Empty if it was reached by "/", ".", ".." or a link in /proc.
  std::string key;
  mode_t mode = 0;        // 0 if nothing is there.
  int error = 0;          // If the walk did not get to the last name.
  bool diverted = false;  // The kernel's own walk might end elsewhere.
  bool shared = false;    // It is outside the view, and changes to it are real.

  bool exists() const { return mode != 0; }
};

struct ListedName {
  std::string name;
  ino_t inode;
  unsigned char type;  // As in dirent.
};

// Empty if `path` is no symbolic link.
std::string link_target(const std::string& path);

class View {
 public:
  // The `shared` folder is canonical.
  View(const Scratch& scratch, const Path& shared);

  bool is_unchanged() const { return slots_ == 0 && changes_.empty(); }

  // As openat would for that thread. An empty path names the descriptor itself.
  Entry find(pid_t thread, int descriptor, std::string_view path, bool follow) const;
  std::string real_path(const std::string& key) const;
  std::string key_of(const std::string& real) const;
  std::string seen_path(const std::string& key) const;  // The path that the program sees.

  // Whether the folder's listing differs from that of its real path.
  bool lists_otherwise(const std::string& folder) const;
  std::vector<ListedName> list(const std::string& folder) const;
  // When the program last added or removed a name in a folder of the user's.
  std::optional<timespec> modified(const std::string& folder) const;

  // These throw CallError, and take no entry that is shared. The first three return a real path
  // in the scratch, for the program's call to act on.
  std::string copy_to_change(const Entry& entry, bool with_contents = true);
  std::string place_to_create(const Entry& entry);
  std::string folder_for_unnamed(const Entry& folder) const;
  void remove(const Entry& entry, bool as_folder);
  void rename(const Entry& from, const Entry& to, unsigned flags);

 private:
  struct Changes {
    std::map<std::string, std::string> keys;  // By name. Empty for one that was removed.
    std::optional<timespec> modified;
  };
  struct Place {
    std::string folder;
    std::string name;
  };

  bool is_scratch(std::string_view real) const;
  bool is_shared(std::string_view key) const;
  Place place_of(const std::string& key) const;
  const std::string& store_for(const std::string& key) const;
  std::string new_slot(const std::string& near);

  void arrive(Entry& at, std::string key) const;
  void descend(Entry& at, const std::string& name) const;
  void follow_link(Entry& at, pid_t thread, std::deque<std::string>& names) const;
  void follow_open_file(Entry& at, const std::string& link) const;

  void check_folder_is_writable(const Entry& entry) const;
  void check_is_removable(const Entry& entry, bool as_folder) const;
  void check_is_outside(const std::string& folder, const std::string& moved) const;
  void set(const Entry& entry, const std::string& key);
  void discard(const std::string& key);

  std::string disk_;
  std::string memory_;
  std::string shared_;
  uint64_t slots_ = 0;
  std::unordered_map<std::string, Changes> changes_;        // By the folder's key.
  std::unordered_map<std::string, Place> places_;           // Of what was created or moved.
  std::unordered_map<std::string, std::string> copies_;     // Real paths, by key.
  std::unordered_map<std::string, std::string> originals_;  // The reverse.
};

}  // namespace trainback::isolation
