// Lists of collectives at wave scope.
#include "lists.hpp"

// Two lanes in three take part.
extern "C" __global__ void __launch_bounds__(256) max_u8_in_waves(LIST(u8)) {
  bool member = Block{}.rank() % 3;
  Wave lanes = Wave{}.where(member);
  if (member) run<u8, Max>(PASSED, lanes);
}
