/* Lets MPI and OpenSHMEM start and end in any order, by standing in front of MPI's start and end.

   A profiler that comes before this library calls the PMPI_ names, and one that comes after it
   defines the MPI_ names. So both sets are here, and each passes on to the next of its own kind.
   These signatures hold only integers, so they are the same in every MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#define WEAK __attribute__((weak))

void *oxs_mpi_symbol(const char *name);
int oxs_mpi_starts(int required);
void oxs_mpi_has_started(void);
void oxs_mpi_is_shared(void);
int oxs_mpi_must_stay(void);

/* A program that calls no other function of MPI may link none, and then gets its launcher's. */
static void *next(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    return function ? function : oxs_mpi_symbol(name);
}

/* A later shmem_init may need the highest thread level, and an earlier one may have started MPI. */
static int start(const char *name, int *argc, char ***argv, int required, int *provided) {
    int started = 0, ignored;
    if (!provided) provided = &ignored;
    int (*initialized)(int *) = next("PMPI_Initialized"), (*query)(int *) = next("PMPI_Query_thread");
    initialized(&started);
    if (started) return oxs_mpi_is_shared(), query(provided);
    int (*init)(int *, char ***, int, int *) = next(name);
    int status = init(argc, argv, oxs_mpi_starts(required), provided);
    if (!status) oxs_mpi_has_started();
    return status;
}

/* The call that the program has made while the job still needed MPI. */
static int (*postponed)(void);

static int finalize(const char *name) {
    int (*function)(void) = next(name);
    if (!oxs_mpi_must_stay()) return function();
    postponed = function;
    return 0;
}

void oxs_mpi_finalize_if_postponed(void) {
    int (*function)(void) = postponed;
    postponed = NULL;
    if (function) function();
}

#define ENTRIES(MPI) \
    WEAK int MPI##_Init(int *argc, char ***argv) { return start(#MPI "_Init_thread", argc, argv, 0, NULL); } \
    WEAK int MPI##_Init_thread(int *argc, char ***argv, int required, int *provided) { \
        return start(#MPI "_Init_thread", argc, argv, required, provided); \
    } \
    WEAK int MPI##_Finalize(void) { return finalize(#MPI "_Finalize"); }

ENTRIES(MPI)
ENTRIES(PMPI)
