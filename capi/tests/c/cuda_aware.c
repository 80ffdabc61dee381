/* With DRIVER, a CUDA that ends in an exit handler, and an MPI_Finalize that says whether it has. Without,
   a program that starts that CUDA itself. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>

#ifdef DRIVER
int PMPI_Finalize(void);

static int running;

static void end(void) { running = 0; }
int cuInit(void) { return running = 1, atexit(end); }
int cuDeviceGetCount(int *count) { return *count = 0, running ? 0 : 3; }

int MPI_Finalize(void) {
    puts(running ? "MPI ends, with CUDA" : "MPI ends, and CUDA has gone");
    return PMPI_Finalize();
}
#else
static void start_cuda(void) {
    int (*init)(void);
    *(void **)&init = dlsym(RTLD_DEFAULT, "cuInit");
    CHECK(init && !init());
}

static void before_the_job(void) { start_cuda(), start(), shmem_finalize(); }
static void during_the_job(void) { start(), start_cuda(), shmem_finalize(); }
static void never_finalized(void) { start(), start_cuda(); }
static void after_the_job(void) { start(), shmem_finalize(), start_cuda(); }

#define CASES(X) X(before_the_job) X(during_the_job) X(never_finalized) X(after_the_job)
MAIN(CASES)
#endif
