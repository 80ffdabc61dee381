/* Lets MPI and OpenSHMEM start and end in any order, through MPI's profiling interface.
   These signatures hold only integers, so they are the same in every MPI. */

extern const int RSMPI_THREAD_MULTIPLE;
int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided);
int PMPI_Initialized(int *flag);
int PMPI_Query_thread(int *provided);
int PMPI_Finalize(void);
void oxs_mpi_starts(void);
int oxs_mpi_must_stay(void);

/* A later shmem_init may need the highest thread level, and an earlier one may have started MPI. */
static int start(int *argc, char ***argv, int *provided) {
    int started = 0;
    PMPI_Initialized(&started);
    if (started) return PMPI_Query_thread(provided);
    oxs_mpi_starts();
    return PMPI_Init_thread(argc, argv, RSMPI_THREAD_MULTIPLE, provided);
}

__attribute__((weak)) int MPI_Init(int *argc, char ***argv) {
    int provided;
    return start(argc, argv, &provided);
}

__attribute__((weak)) int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    (void)required;
    return start(argc, argv, provided);
}

__attribute__((weak)) int MPI_Finalize(void) {
    return oxs_mpi_must_stay() ? 0 : PMPI_Finalize();
}
