/* Preloaded into xdl-train, it makes storage operations on the folder $FAIL_FOLDER fail.
 * $FAIL_COUNTER is a file of 8 bytes in which all processes count those operations. Number
 * $FAIL_AT fails with EIO or, if $FAIL_STAYS is set, it and all that need room fail with ENOSPC. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static long *counter;

__attribute__((constructor)) static void start(void) {
  int file = open(getenv("FAIL_COUNTER"), O_RDWR | O_CLOEXEC);
  counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static int fails(const char *path, int needs_room) {
  if (!strstr(path, getenv("FAIL_FOLDER"))) return 0;
  long number = __atomic_add_fetch(counter, 1, __ATOMIC_SEQ_CST), at = atol(getenv("FAIL_AT"));
  int stays = getenv("FAIL_STAYS") != NULL;
  if (stays ? number < at || !needs_room : number != at) return 0;
  errno = stays ? ENOSPC : EIO;
  return 1;
}

static int file_fails(int file) {
  char link[64], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && fails(path, 1);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void *bytes, size_t count) {
  return file_fails(file) ? -1 : REAL(write)(file, bytes, count);
}
int fsync(int file) { return file_fails(file) ? -1 : REAL(fsync)(file); }
int mkdir(const char *path, mode_t mode) { return fails(path, 1) ? -1 : REAL(mkdir)(path, mode); }
int rename(const char *from, const char *to) { return fails(to, 1) ? -1 : REAL(rename)(from, to); }
int unlink(const char *path) { return fails(path, 0) ? -1 : REAL(unlink)(path); }
int linkat(int a, const char *from, int b, const char *to, int flags) {
  return fails(to, 1) ? -1 : REAL(linkat)(a, from, b, to, flags);
}
