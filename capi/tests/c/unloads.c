/* Uses the library inside a module, and closes that before it exits. */
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>

static void *use(void *module) {
    void (*init)(void), (*finalize)(void);
    *(void **)&init = dlsym(module, "shmem_init"), *(void **)&finalize = dlsym(module, "shmem_finalize");
    init(), finalize();
    return NULL;
}

/* In a thread, since the loader keeps a module while a thread has its destructors to run. */
static void all(void) {
    void *module = dlopen(getenv("MODULE"), RTLD_NOW);
    pthread_t thread;
    CHECK(module && !pthread_create(&thread, NULL, use, module));
    CHECK(!pthread_join(thread, NULL) && !dlclose(module));
}

#define CASES(X) X(all)
MAIN(CASES)
