/* Preloaded into the program, this makes the Nth call of one kind fail, or kills the process there.
 *
 * FAULT_KIND is read, write, sync, rename, any (of those) or lock; FAULT_AT counts from 1; FAULT_ACTION is an errno,
 * kill, term, int, cut or touch (the last two change the file that is being read). Only files below
 * the working folder count. FAULT_DELAY slows each counted call by some microseconds, and FAULT_TRACE
 * prints each read to standard error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utime.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_long calls;

static int is_ours(int descriptor, char *path) {
    char link[64], folder[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t len = readlink(link, path, PATH_MAX - 1);
    path[len < 0 ? 0 : len] = 0;
    return getcwd(folder, sizeof folder) && strncmp(path, folder, strlen(folder)) == 0;
}

static int strikes(const char *kind, const char *path) {
    const char *wanted = getenv("FAULT_KIND"), *action = getenv("FAULT_ACTION");
    if (!wanted || (strcmp(wanted, kind) && strcmp(wanted, "any"))) return 0;
    if (getenv("FAULT_DELAY")) usleep(atoi(getenv("FAULT_DELAY")));
    if (++calls != atol(getenv("FAULT_AT"))) return 0;
    dprintf(2, "fault struck\n");
    if (!strcmp(action, "kill")) kill(getpid(), SIGKILL);
    if (!strcmp(action, "term")) kill(getpid(), SIGTERM);
    if (!strcmp(action, "int")) kill(getpid(), SIGINT);
    if (!strcmp(action, "cut") && truncate(path, 200)) abort();
    if (!strcmp(action, "touch")) utime(path, &(struct utimbuf){1, 1});
    return (errno = atoi(action)) != 0;
}

static int fails(const char *kind, int descriptor, off64_t offset, size_t len) {
    char path[PATH_MAX];
    if (!is_ours(descriptor, path)) return 0;
    if (getenv("FAULT_TRACE") && !strcmp(kind, "read")) dprintf(2, "read %ld %zu %s\n", (long)offset, len, path);
    return strikes(kind, path);
}

ssize_t read(int descriptor, void *to, size_t len) {
    return fails("read", descriptor, lseek64(descriptor, 0, SEEK_CUR), len) ? -1 : NEXT(read)(descriptor, to, len);
}

ssize_t pread64(int descriptor, void *to, size_t len, off64_t offset) {
    return fails("read", descriptor, offset, len) ? -1 : NEXT(pread64)(descriptor, to, len, offset);
}

/* The fault comes after the mapping, so that a cut file is cut under it. A map of one byte only asks
 * whether a page is cached. */
void *mmap64(void *at, size_t len, int protection, int flags, int descriptor, off64_t offset) {
    void *map = NEXT(mmap64)(at, len, protection, flags, descriptor, offset);
    return descriptor >= 0 && len > 1 && fails("read", descriptor, offset, len) ? MAP_FAILED : map;
}

ssize_t write(int descriptor, const void *from, size_t len) {
    return fails("write", descriptor, 0, len) ? -1 : NEXT(write)(descriptor, from, len);
}

int fsync(int descriptor) {
    return fails("sync", descriptor, 0, 0) ? -1 : NEXT(fsync)(descriptor);
}

int rename(const char *from, const char *to) {
    return strikes("rename", from) ? -1 : NEXT(rename)(from, to);
}

int flock(int descriptor, int operation) {
    const char *wanted = getenv("FAULT_KIND");
    return wanted && !strcmp(wanted, "lock") && fails("lock", descriptor, 0, 0) ? -1 : NEXT(flock)(descriptor, operation);
}
