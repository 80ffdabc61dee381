/* A parent and its child join by a unique id, and by an all-gather over their socket. */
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

#define CASES(X) X(one_job_after_another)
MAIN(CASES)
