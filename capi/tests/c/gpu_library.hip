// A shared library, and a second source file of a program, whose kernel is told nothing.
#include <oxshmem.hpp>
#include <oxshmem/linked.hpp>

#include "gpu_port.hpp"

static __global__ void greet(long *box) {
    const oxshmem::Context &ctx = oxshmem::default_context();
    oxshmem::p(ctx.context(5), box, 100 + ctx.my_pe(), (ctx.my_pe() + 1) % ctx.n_pes());
    oxshmem::fence_all(ctx);
    oxshmem::quiet_all(ctx);
    if (oxshmem::detail::has_pending(ctx.state_, 5)) oxshmem::port::trap();
}

extern "C" void GREET(long *box) { run(greet, 1, box); }
