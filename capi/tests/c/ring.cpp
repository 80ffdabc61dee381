// The headers as C++, by their deprecated path.
#include <mpp/pshmem.h>
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#include "check.h"

static void all() {
    static long word;
    start();
    shmem_long_p(&word, me + 1, right);
    shmem_wait_until(&word, SHMEM_CMP_EQ, left + 1);
    shmem_finalize();
}

#define CASES(X) X(all)
MAIN(CASES)
