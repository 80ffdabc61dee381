// Lists of collectives at block scope.
#include "lists.hpp"

extern "C" __global__ void __launch_bounds__(256) sum_f32_in_blocks(LIST(float)) {
  run<float, Sum>(PASSED, Block{});
}
