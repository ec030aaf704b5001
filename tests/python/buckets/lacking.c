// Preloaded, it makes a file system lack the calls that $LACKS names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int lacks(const char* call, int error) {
  if (strstr(getenv("LACKS"), call) == NULL) return 0;
  errno = error;
  return 1;
}

int flock(int file, int how) { return lacks("flock", 524) ? -1 : REAL(flock)(file, how); }

int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return command == F_OFD_SETLK && lacks("fcntl", 524) ? -1 : REAL(fcntl)(file, command, argument);
}

int rename(const char* from, const char* to) {
  return lacks("rename", ENOSYS) ? -1 : REAL(rename)(from, to);
}

void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) {
  if ((flags & MAP_SHARED) && file >= 0 && lacks("mmap", ENODEV)) return MAP_FAILED;
  return REAL(mmap)(at, size, access, flags, file, offset);
}
