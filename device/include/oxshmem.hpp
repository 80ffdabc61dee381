// oxshmem inside HIP and CUDA kernels. Header-only, C++17; it needs no device link step.
//
// Every call takes a `Context` first. Most take a scope last: `Thread{}` (the default), `Wave{}`,
// `Block{}`, or for put and get `Grid{}`. All threads of a scope call with the same arguments.
#ifndef OXSHMEM_HPP
#define OXSHMEM_HPP

#include "oxshmem/atomic.hpp"
#include "oxshmem/context.hpp"
#include "oxshmem/exit.hpp"
#include "oxshmem/gather.hpp"
#include "oxshmem/lock.hpp"
#include "oxshmem/order.hpp"
#include "oxshmem/reduce.hpp"
#include "oxshmem/rma.hpp"
#include "oxshmem/scope.hpp"
#include "oxshmem/signal.hpp"
#include "oxshmem/sync.hpp"
#include "oxshmem/team.hpp"
#include "oxshmem/wait.hpp"

#endif
