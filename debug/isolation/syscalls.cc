#include "debug/isolation/syscalls.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <vector>

#include "debug/isolation/child.h"

namespace trainback::isolation {
namespace {

using enum Syscall::Action;

// Newer than some systems' headers, and the same on both processors.
constexpr long kIoUringSetup = 425;
constexpr long kOpenTree = 428;
constexpr long kMoveMount = 429;
constexpr long kOpenat2 = 437;
constexpr long kFaccessat2 = 439;
constexpr long kFchmodat2 = 452;
constexpr long kLastKnown = 462;  // A later system call might name a file.

constexpr bool kFollows = true;
constexpr PathArguments kFirst{kAbsent, 0};
constexpr PathArguments kSecond{kAbsent, 1};
constexpr PathArguments kAt{0, 1};
constexpr PathArguments kOpenFile{0, kAbsent};

constexpr Syscall kSyscalls[] = {
    {SYS_openat, kOpen, kAt, kFollows, 2},
    {SYS_newfstatat, kStat, kAt, kFollows, 3},
    {SYS_statx, kStatx, kAt, kFollows, 2},
    {SYS_readlinkat, kReadLink, kAt},
    {SYS_faccessat, kRead, kAt, kFollows},
    {kFaccessat2, kRead, kAt, kFollows, 3},
    {SYS_statfs, kRead, kFirst, kFollows},
    {SYS_chdir, kRead, kFirst, kFollows},
    {SYS_execve, kRead, kFirst, kFollows},
    {SYS_execveat, kRead, kAt, kFollows, 4},
    {SYS_getxattr, kRead, kFirst, kFollows},
    {SYS_lgetxattr, kRead, kFirst},
    {SYS_listxattr, kRead, kFirst, kFollows},
    {SYS_llistxattr, kRead, kFirst},
    {SYS_inotify_add_watch, kRead, kSecond, kFollows},
    {SYS_truncate, kTruncate, kFirst, kFollows},
    {SYS_fchmodat, kSetAttribute, kAt, kFollows},
    {kFchmodat2, kSetAttribute, kAt, kFollows, 3},
    {SYS_fchownat, kSetAttribute, kAt, kFollows, 4},
    {SYS_utimensat, kSetAttribute, kAt, kFollows, 3},
    {SYS_setxattr, kSetAttribute, kFirst, kFollows},
    {SYS_lsetxattr, kSetAttribute, kFirst},
    {SYS_removexattr, kSetAttribute, kFirst, kFollows},
    {SYS_lremovexattr, kSetAttribute, kFirst},
    {SYS_fchmod, kSetAttribute, kOpenFile},
    {SYS_fchown, kSetAttribute, kOpenFile},
    {SYS_fsetxattr, kSetAttribute, kOpenFile},
    {SYS_fremovexattr, kSetAttribute, kOpenFile},
    {SYS_mkdirat, kCreate, kAt},
    {SYS_mknodat, kCreate, kAt},
    {SYS_symlinkat, kCreate, {1, 2}},
    {SYS_linkat, kLink, kAt, !kFollows, 4, {2, 3}},
    {SYS_unlinkat, kUnlink, kAt, !kFollows, 2},
    {SYS_renameat, kRename, kAt, !kFollows, kAbsent, {2, 3}},
    {SYS_renameat2, kRename, kAt, !kFollows, 4, {2, 3}},
    {SYS_getdents64, kList},
    {SYS_getcwd, kGetCwd},
    {SYS_bind, kBind},
    {SYS_connect, kConnect},
#ifdef __x86_64__
    {SYS_open, kOpen, kFirst, kFollows, 1},
    {SYS_creat, kOpen, kFirst, kFollows},
    {SYS_stat, kStat, kFirst, kFollows},
    {SYS_lstat, kStat, kFirst},
    {SYS_readlink, kReadLink, kFirst},
    {SYS_access, kRead, kFirst, kFollows},
    {SYS_chmod, kSetAttribute, kFirst, kFollows},
    {SYS_chown, kSetAttribute, kFirst, kFollows},
    {SYS_lchown, kSetAttribute, kFirst},
    {SYS_utime, kSetAttribute, kFirst, kFollows},
    {SYS_utimes, kSetAttribute, kFirst, kFollows},
    {SYS_futimesat, kSetAttribute, kAt, kFollows},
    {SYS_mkdir, kCreate, kFirst},
    {SYS_mknod, kCreate, kFirst},
    {SYS_symlink, kCreate, kSecond},
    {SYS_link, kLink, kFirst, !kFollows, kAbsent, kSecond},
    {SYS_unlink, kUnlink, kFirst},
    {SYS_rmdir, kRemoveFolder, kFirst},
    {SYS_rename, kRename, kFirst, !kFollows, kAbsent, kSecond},
#endif
};

// A program is told that the kernel lacks these, and libraries then take the older calls.
constexpr long kMissing[] = {
    kOpenat2,
    kIoUringSetup,
    SYS_open_by_handle_at,
#ifdef __x86_64__
    SYS_getdents,
#endif
};

// After these calls, a path would mean different files to the program and its tracer, or the kernel
// would write to a file by itself.
constexpr long kForbidden[] = {SYS_mount,  SYS_umount2, kOpenTree, kMoveMount, SYS_pivot_root,
                               SYS_chroot, SYS_setns,   SYS_acct,  SYS_swapon};

#ifdef __x86_64__
constexpr uint32_t kProcessor = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kProcessor = AUDIT_ARCH_AARCH64;
#endif

std::vector<sock_filter> make_filter() {
  std::vector<sock_filter> code;
  const auto load = [&](uint32_t offset) {
    code.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
  };
  const auto give = [&](uint32_t verdict) { code.push_back(BPF_STMT(BPF_RET | BPF_K, verdict)); };
  const auto give_if = [&](uint16_t relation, long number, uint32_t verdict) {
    code.push_back(BPF_JUMP(BPF_JMP | relation | BPF_K, static_cast<uint32_t>(number), 0, 1));
    give(verdict);
  };
  load(offsetof(seccomp_data, arch));
  code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kProcessor, 1, 0));
  give(SECCOMP_RET_ERRNO | ENOSYS);
  load(offsetof(seccomp_data, nr));
  for (const Syscall& syscall : kSyscalls) give_if(BPF_JEQ, syscall.number, SECCOMP_RET_TRACE);
  for (const long number : kMissing) give_if(BPF_JEQ, number, SECCOMP_RET_ERRNO | ENOSYS);
  for (const long number : kForbidden) give_if(BPF_JEQ, number, SECCOMP_RET_ERRNO | EPERM);
  give_if(BPF_JGT, kLastKnown, SECCOMP_RET_ERRNO | ENOSYS);
  give(SECCOMP_RET_ALLOW);
  return code;
}

}  // namespace

const Syscall* find_syscall(long number) {
  const Syscall* found = std::ranges::find(kSyscalls, number, &Syscall::number);
  return found == std::end(kSyscalls) ? nullptr : found;
}

void install_filter() {
  std::vector<sock_filter> code = make_filter();
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  require(::prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), "give up new privileges");
  // Without this flag, kernels before 5.16 slow a filtered process down with mitigations.
  if (::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program)) {
    require(::prctl(PR_SET_SECCOMP, long{SECCOMP_MODE_FILTER}, &program), "set a seccomp filter");
  }
}

}  // namespace trainback::isolation
