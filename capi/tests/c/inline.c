/* Built with optimization, as C and as C++, so that small operations make no call. Tools must still see
   theirs: one function is replaced here, and the linker wraps another. */
#include "check.h"
#include <pshmem.h>
#include <sys/wait.h>
#include <unistd.h>

static long words[3];
enum { LONGEST = (1 << 20) + 3 };
static unsigned char bytes[LONGEST + 2];
static int replaced, wrapped;

/* It comes before the tool, so the header's body is the one that it knows. */
static void store(long value) { shmem_long_p(&words[0], value, right); }

#ifdef __cplusplus
extern "C" {
#endif
void shmem_long_p(long *dest, long value, int pe) {
    replaced++;
    pshmem_long_p(dest, value, pe);
}

void __wrap_shmem_long_atomic_inc(long *dest, int pe) {
    __atomic_fetch_add(&wrapped, 1, __ATOMIC_RELAXED);
    pshmem_long_atomic_inc(dest, pe);
}
#ifdef __cplusplus
}
#endif

static void there_and_back(unsigned char *box, size_t len) {
    static unsigned char out[LONGEST], in[LONGEST + 2];
    unsigned char fill = (unsigned char)(len % 251 + 1);
    memset(box, 0, len + 2), memset(in, 0, len + 2), memset(out, fill, len);
    shmem_barrier_all();
    shmem_putmem(box + 1, out, len, right);
    shmem_quiet();
    shmem_getmem(in + 1, box + 1, len, right);
    shmem_barrier_all();
    for (size_t i = 0; i < len + 2; i++) CHECK(in[i] == (i - 1 < len ? fill : 0) && box[i] == in[i]);
}

/* Every short length, and those at which the shortcut leaves the copy to the library. */
static void lengths(unsigned char *box) {
    for (size_t len = 0; len <= 20; len++) there_and_back(box, len);
    there_and_back(box, 65535), there_and_back(box, 65536), there_and_back(box, LONGEST);
}

static void a_child_reaches_nobody(void) {
    int status;
    pid_t child = fork();
    if (child == 0) shmem_long_atomic_set(&words[0], -1, right), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 1);
}

static void all(void) {
    start();
    lengths(bytes);
    lengths((unsigned char *)shmem_malloc(sizeof bytes));
    for (int i = 1; i <= 100; i++) store(i), shmem_fence(), shmem_long_atomic_inc(&words[1], right);
    a_child_reaches_nobody();
    shmem_barrier_all();
    CHECK(replaced == 100 && wrapped == 100 && words[0] == 100 && words[1] == 100);

    /* Neither loop ends if the compiler keeps a word in a register across a shortcut. */
    if (me == 0) shmem_long_atomic_set(&words[2], 1, right);
    for (long seen = 0; !seen;) shmem_long_get(&seen, &words[2], 1, 1);
    if (me == 1) shmem_long_atomic_add(&words[2], 2, 0);
    while (me == 0 && !words[2]) shmem_quiet();
    shmem_finalize();
}

#define CASES(X) X(all)
MAIN(CASES)
