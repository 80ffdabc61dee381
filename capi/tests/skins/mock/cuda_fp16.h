#include <oxshmem/operators.hpp>
struct __half : oxshmem::f16 { using f16::f16; };
