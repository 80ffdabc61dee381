/* The names of the calls that kernels make through rocSHMEM's and NVSHMEM's headers. */
#include <stdint.h>
#include <stdlib.h>

/* The names are in place, so that loading the library relocates nothing. */
struct row {
    uint32_t number;
    char name[52];
};

static const struct row rows[] = {
#include "names.inc"
};

static int compare(const void *number, const void *row) {
    return *(const uint32_t *)number - ((const struct row *)row)->number;
}

const char *oxs_kernel_call_name(uint32_t number) {
    const struct row *row = bsearch(&number, rows, sizeof rows / sizeof *rows, sizeof *rows, compare);
    return row ? row->name : NULL;
}
