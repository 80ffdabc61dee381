#include <oxshmem/operators.hpp>
struct __nv_bfloat16 : oxshmem::bf16 { using bf16::bf16; };
