// A shared library, and a second source file of a program, whose kernel is told nothing.
#include <oxshmem.hpp>
#include <oxshmem/linked.hpp>

#include "gpu_port.hpp"

static __global__ void greet(long *box) {
    const oxshmem::Context &ctx = oxshmem::default_context();
    oxshmem::p(ctx, box, 100 + ctx.my_pe(), (ctx.my_pe() + 1) % ctx.n_pes());
    oxshmem::quiet_all(ctx);
}

extern "C" void GREET(long *box) { run(greet, 1, box); }
