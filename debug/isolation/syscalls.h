// Which system calls name or change a file, and the filter that stops a traced program at them.
#pragma once

#include <cstdint>

namespace trainback::isolation {

inline constexpr int kAbsent = -1;

// The positions of a path's arguments. Without a path, the descriptor is the file.
struct PathArguments {
  int descriptor = kAbsent;
  int path = kAbsent;
};

struct Syscall {
  enum class Action : uint8_t {
    kRead,
    kStat,   // The buffer follows the path.
    kStatx,  // The buffer is the last argument.
    kReadLink,
    kOpen,
    kTruncate,
    kSetAttribute,
    kCreate,
    kLink,
    kUnlink,
    kRemoveFolder,
    kRename,
    kList,
    kGetCwd,
    kBind,
    kConnect,
  };

  long number;
  Action action;
  PathArguments file;
  bool follows = false;  // A symbolic link at the path's end, unless the flags say otherwise.
  int flags = kAbsent;
  PathArguments destination;
};

const Syscall* find_syscall(long number);  // Null for one that the filter lets pass.

// For this process and all that it starts. Without a tracer, the calls in the table then fail.
// So do those that could reach a file in another way. Throws Unavailable.
void install_filter();

}  // namespace trainback::isolation
