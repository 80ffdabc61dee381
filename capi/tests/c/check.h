/* What the test programs share: a check that ends the job, and a `main` that runs the named case. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(#condition, __FILE__, __LINE__))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    exit(99);
}

static int me, pes, left, right;

static inline void locate(void) {
    me = shmem_my_pe(), pes = shmem_n_pes();
    left = (me + pes - 1) % pes, right = (me + 1) % pes;
}

static inline void start(void) {
    shmem_init();
    locate();
}

/* Prints a line at the end, so that a job in which nothing ran cannot pass. */
#define MAIN(CASES) \
    int main(int argc, char **argv) { \
        CHECK(argc == 2); \
        CASES(RUN_CASE) failed("the case exists", __FILE__, __LINE__); \
        puts("passed"); \
        return 0; \
    }
#define RUN_CASE(name) if (!strcmp(argv[1], #name)) name(); else
