// Lists of collectives at thread scope.
#include "lists.hpp"

extern "C" __global__ void __launch_bounds__(256) sum_f16_in_threads(LIST(f16)) {
  run<f16, Sum>(PASSED, Thread{});
}
