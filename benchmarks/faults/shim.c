// Preloaded into a trainer, so that faults reach Python, numpy and rla as the kernel would report them.
// The campaign steers it through the shared file FAULT_CONTROL. Only files under FAULT_ROOT are affected.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MAX_FILES 4096

// In the order of control.py.
static volatile struct {
  int64_t failing, shortening, generation, clock_offset, failed, shortened, stale;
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

static int is_affected(int file) {
  char link[40], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return file >= 0 && file < MAX_FILES && readlink(link, path, sizeof path - 1) > 0 && is_inside(path);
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

int clock_gettime(clockid_t clock, struct timespec *time) {
  static __typeof__(&clock_gettime) real;
  if (!real) real = REAL(clock_gettime);
  int result = real(clock, time);
  if (control && clock == CLOCK_REALTIME) time->tv_sec += control->clock_offset;
  return result;
}
