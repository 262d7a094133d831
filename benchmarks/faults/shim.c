// Preloaded into a trainer, so that faults reach Python, numpy and rla as the kernel would report them.
// The campaign steers it through the shared file FAULT_CONTROL. Only files under FAULT_ROOT are affected.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ({ static __typeof__(&name) real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })
#define MAX_FILES 4096
#define MAX_PATH 4096

// In the order of control.py.
static volatile struct {
  int64_t failing, shortening, generation, clock_offset, failed, shortened, stale;
  int64_t read_error, read_countdown, read_times, read_calls, read_failed, read_kind;
} *control;
static const char *root;
// By descriptor: one more than the generation in which it was first used.
static int64_t opened_in[MAX_FILES];
static unsigned seed;

__attribute__((constructor)) static void attach(void) {
  root = getenv("FAULT_ROOT");
  seed = atoi(getenv("FAULT_SEED"));
  int file = open(getenv("FAULT_CONTROL"), O_RDWR);
  control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
}

static int is_inside(const char *path) { return control && !strncmp(path, root, strlen(root)); }

static int find_path(int file, char *path) {
  char link[40];
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  ssize_t size = readlink(link, path, MAX_PATH - 1);
  path[size > 0 ? size : 0] = 0;
  return size > 0;
}

static int is_affected(int file) {
  char path[MAX_PATH];
  return file >= 0 && file < MAX_FILES && find_path(file, path) && is_inside(path);
}

static int fails(void) {
  if (!control->failing || rand_r(&seed) % 4) return 0;
  control->failed++;
  errno = EIO;
  return 1;
}

// As on NFS, a handle stays stale until the file is opened anew.
static int is_stale(int file) {
  if (!opened_in[file]) opened_in[file] = control->generation + 1;
  if (opened_in[file] == control->generation + 1) return 0;
  control->stale++;
  errno = ESTALE;
  return 1;
}

ssize_t write(int file, const void *data, size_t size) {
  if (is_affected(file)) {
    if (is_stale(file) || fails()) return -1;
    if (control->shortening && size > 1 && rand_r(&seed) % 2) {
      size = 1 + rand_r(&seed) % (size - 1);
      control->shortened++;
    }
  }
  return REAL(write)(file, data, size);
}

int fsync(int file) { return is_affected(file) && (is_stale(file) || fails()) ? -1 : REAL(fsync)(file); }

int rename(const char *from, const char *to) { return is_inside(to) && fails() ? -1 : REAL(rename)(from, to); }

int close(int file) {
  if (file >= 0 && file < MAX_FILES) opened_in[file] = 0;
  return REAL(close)(file);
}

// While read_error is set, calls that look at files count read_countdown down. The one that reaches 0 fails, and so
// do later calls of its kind on its path: read_times in all. EVERYTHING fails every later call instead.
enum { OPEN = 1, READ, LIST, STAT };
enum { FOR_GOOD = -1, EVERYTHING = -2 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { char path[MAX_PATH]; int kind; int64_t times; } victim;

static int is_armed(void) { return control && control->read_error; }

static int look_fails(int kind, const char *path) {
  if (!is_armed() || !is_inside(path)) return 0;
  pthread_mutex_lock(&lock);
  control->read_calls++;
  if (control->read_countdown > 0) {
    victim.times = 0;
    if (--control->read_countdown == 0) {
      snprintf(victim.path, MAX_PATH, "%s", path);
      control->read_kind = victim.kind = kind;
      victim.times = control->read_times;
    }
  }
  int is_hit = victim.times == EVERYTHING || (victim.times && victim.kind == kind && !strcmp(victim.path, path));
  if (is_hit && victim.times > 0) victim.times--;
  control->read_failed += is_hit;
  pthread_mutex_unlock(&lock);
  if (is_hit) errno = control->read_error ? control->read_error : EIO;
  return is_hit;
}

static int file_fails(int kind, int file) {
  char path[MAX_PATH];
  int before = errno;
  int is_read = is_armed() && find_path(file, path) && (fcntl(file, F_GETFL) & O_ACCMODE) != O_WRONLY;
  errno = before;
  return is_read && look_fails(kind, path);
}

static int fails_at(int kind, int folder, const char *name) {
  char path[2 * MAX_PATH];
  if (!is_armed() || name[0] == '/' || folder == AT_FDCWD || !find_path(folder, path)) return look_fails(kind, name);
  snprintf(path + strlen(path), MAX_PATH, "/%s", name);
  return look_fails(kind, path);
}

#define MODE_AFTER(flags) ({ va_list rest; va_start(rest, flags); int mode = va_arg(rest, int); va_end(rest); mode; })

int openat64(int folder, const char *path, int flags, ...) {
  if ((flags & O_ACCMODE) != O_WRONLY && fails_at(OPEN, folder, path)) return -1;
  return REAL(openat64)(folder, path, flags, MODE_AFTER(flags));
}

int open64(const char *path, int flags, ...) { return openat64(AT_FDCWD, path, flags, MODE_AFTER(flags)); }

ssize_t read(int file, void *data, size_t size) { return file_fails(READ, file) ? -1 : REAL(read)(file, data, size); }

ssize_t sendfile64(int to, int from, off64_t *offset, size_t size) {
  return file_fails(READ, from) ? -1 : REAL(sendfile64)(to, from, offset, size);
}

DIR *opendir(const char *path) { return look_fails(LIST, path) ? NULL : REAL(opendir)(path); }

// A listing can also break off after it has begun. At its end, only errno tells that.
struct dirent64 *readdir64(DIR *folder) {
  struct dirent64 *entry = REAL(readdir64)(folder);
  if (!entry) file_fails(LIST, dirfd(folder));
  return entry;
}

int stat64(const char *path, struct stat64 *found) { return look_fails(STAT, path) ? -1 : REAL(stat64)(path, found); }

int lstat64(const char *path, struct stat64 *found) { return look_fails(STAT, path) ? -1 : REAL(lstat64)(path, found); }

int fstat64(int file, struct stat64 *found) { return file_fails(STAT, file) ? -1 : REAL(fstat64)(file, found); }

int fstatat64(int folder, const char *path, struct stat64 *found, int flags) {
  return fails_at(STAT, folder, path) ? -1 : REAL(fstatat64)(folder, path, found, flags);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = REAL(clock_gettime)(clock, time);
  if (control && clock == CLOCK_REALTIME) time->tv_sec += control->clock_offset;
  return result;
}
