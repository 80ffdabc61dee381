/* Global variables: symmetric, free until touched, and safe from children. Also a profiling tool. */
#include "check.h"
#include <pshmem.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

long initialized = 41;
static char untouched[1 << 30];
static const long constants[] = {5, 6, 7};
static int constructed, barriers;

__attribute__((constructor)) static void construct(void) { constructed = 1; }

void shmem_barrier_all(void) {
    barriers++;
    pshmem_barrier_all();
}

static void child_leaves_us_alone(void) {
    int status, told[2];
    long before = initialized;
    CHECK(!pipe(told) && !fflush(stdout));
    pid_t child = fork();
    if (child == 0) {
        char byte;
        int intact = read(told[0], &byte, 1) == 1 && initialized == before;
        initialized = -1, untouched[9] = 1;
        exit(intact ? 5 : 6);
    }
    initialized++;
    CHECK(write(told[1], "", 1) == 1 && waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
    CHECK(initialized == before + 1 && untouched[9] == 0);
}

static void all(void) {
    child_leaves_us_alone();
    start();
    CHECK(constructed && shmem_g(&initialized, right) == 42 && shmem_g(&constants[2], right) == 7);
    shmem_barrier_all();
    child_leaves_us_alone();
    CHECK(WEXITSTATUS(system("exit 3")) == 3);
    FILE *output = popen("echo x", "r");
    CHECK(fgetc(output) == 'x' && fgetc(output) == '\n' && pclose(output) == 0);

    shmem_p(&untouched[sizeof untouched - 1], me + 1, right);
    shmem_barrier_all();
    CHECK(untouched[sizeof untouched - 1] == left + 1 && shmem_g(&initialized, right) == 43);
    long *direct = shmem_ptr(&initialized, right);
    CHECK(getenv("OXSHMEM_PES_PER_NODE") || (direct && *direct == 43));

    struct rusage usage;
    CHECK(!getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss < 200 << 10);
    CHECK(barriers == 2);
    shmem_finalize();
    CHECK(!atexit(child_leaves_us_alone));
}

/* The PE is a child that was forked before the start, and its parent only waits. */
static void in_a_child(void) {
    int status;
    pid_t child = fork();
    if (child > 0) {
        CHECK(waitpid(child, &status, 0) == child && initialized == 41);
        _exit(status != 0);
    }
    start();
    shmem_atomic_inc(&initialized, right);
    shmem_barrier_all();
    CHECK(initialized == 42);
    shmem_finalize();
}

#define CASES(X) X(all) X(in_a_child)
MAIN(CASES)
