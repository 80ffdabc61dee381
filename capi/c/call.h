/* What the stubs need before the entry points are declared. */
#define OXSHMEM_NO_INLINE
#include <pshmem.h>
#include <shmemx_entry.h>

#include <shmem_inline.h>

/* Weak, so that a profiling tool can replace it. */
#define ALIAS(function) extern __typeof__(p##function) function __attribute__((weak, alias("p" #function)))
