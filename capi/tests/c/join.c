/* Joining by a unique id, and by an all-gather of the program's own. */
#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include <shmemx.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int rank;

static int over_socket(const void *mine, void *all, size_t bytes, void *socket) {
    memcpy((char *)all + rank * bytes, mine, bytes);
    CHECK(write(*(int *)socket, mine, bytes) == (ssize_t)bytes);
    CHECK(recv(*(int *)socket, (char *)all + !rank * bytes, bytes, MSG_WAITALL) == (ssize_t)bytes);
    return 0;
}

static int failing(const void *mine, void *all, size_t bytes, void *argument) {
    (void)mine, (void)all, (void)bytes, (void)argument;
    return 5;
}

static void check_job(int expected_me, int expected_pes) {
    static int from_left;
    locate();
    CHECK(me == expected_me && pes == expected_pes);
    shmem_int_p(&from_left, 10 * pes + me, right);
    shmem_barrier_all();
    CHECK(from_left == 10 * pes + left);
    shmem_finalize();
}

/* A parent and its child, which no launcher knows. */
static void one_job_after_another(void) {
    shmemx_uniqueid_t id = {{0}};
    int ends[2], status = 0;
    CHECK(shmemx_init_uniqueid(0, 1, &id) && shmemx_init_allgather(0, 1, failing, NULL));
    CHECK(!shmemx_get_uniqueid(&id) && shmemx_init_uniqueid(-1, 2, &id));
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    /* The id's maker is not PE 0. */
    rank = fork() != 0;
    CHECK(!shmemx_init_uniqueid(rank, 2, &id));
    check_job(rank, 2);
    CHECK(!shmemx_get_uniqueid(&id) && !shmemx_init_uniqueid(0, 1, &id));
    check_job(0, 1);
    CHECK(!shmemx_init_allgather(rank, 2, over_socket, &ends[rank]));
    check_job(rank, 2);
    CHECK(!rank || (wait(&status) > 0 && status == 0));
}

/* A launched job passes two ids round: for its PEs in reverse, and then for the first two. */
static void after_a_launched_job(void) {
    static shmemx_uniqueid_t made[2], ids[2];
    start();
    const int first_me = me, first_pes = pes;
    CHECK(me != pes - 1 || !shmemx_get_uniqueid(&made[0]));
    CHECK(me != 0 || !shmemx_get_uniqueid(&made[1]));
    shmem_barrier_all();
    shmem_getmem(&ids[0], &made[0], sizeof *ids, pes - 1);
    shmem_getmem(&ids[1], &made[1], sizeof *ids, 0);
    shmem_finalize();
    CHECK(!shmemx_init_uniqueid(first_pes - 1 - first_me, first_pes, &ids[0]));
    check_job(first_pes - 1 - first_me, first_pes);
    if (first_me < 2) {
        CHECK(!shmemx_init_uniqueid(first_me, 2, &ids[1]));
        check_job(first_me, 2);
    }
}

#define CASES(X) X(one_job_after_another) X(after_a_launched_job)
MAIN(CASES)
