/* Jobs in which a PE dies, stalls, disagrees with the others, or uses what it has freed. */
#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include <signal.h>
#include <unistd.h>

static long lock, word = 4;

/* PE 1 takes the lock. Then PE 0 waits for that, PE 2 in a barrier, and PE 3 for a word. */
static void need_pe_1(void) {
    start();
    if (me == 1) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 0) shmem_set_lock(&lock);
    if (me == 2) shmem_barrier_all();
    if (me == 3) shmem_long_wait_until(&word, SHMEM_CMP_GT, 4);
    CHECK(me == 1);
}

static void crashes(void) { need_pe_1(), raise(SIGSEGV); }
static void gives_up(void) { need_pe_1(), exit(3); }
static void sleeps(void) { need_pe_1(), pause(); }

static void disagrees(void) {
    start();
    if (me == 0) shmem_malloc(24);
    else shmem_barrier_all();
}

static long *freed(void) {
    start();
    long *block = shmem_malloc(8);
    shmem_free(block);
    return block;
}

static void uses_after_free(void) { shmem_long_p(freed(), 1, 0); }
static void frees_twice(void) { shmem_free(freed()); }

static void puts_five(void) {
    start();
    for (int i = 0; i < 5; i++) shmem_long_p(&word, i, right);
    shmem_barrier_all();
    CHECK(word == 4 && shmem_ptr(&word, me) == &word);
}

#define CASES(X) \
    X(crashes) X(gives_up) X(sleeps) X(disagrees) X(uses_after_free) X(frees_twice) X(puts_five)
MAIN(CASES)
