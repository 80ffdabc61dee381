/* The steps of reductions over the types that Rust lacks. */
#include <stddef.h>

typedef void combine(void *out, const void *left, const void *right, size_t count);

#define COMBINE(name, T, result) \
    static void name(void *out, const void *left, const void *right, size_t count) { \
        for (size_t i = 0; i < count; i++) { \
            T a = ((const T *)left)[i], b = ((const T *)right)[i]; \
            ((T *)out)[i] = result; \
        } \
    }
#define ARITHMETIC(name, T) COMBINE(name##_sum, T, a + b) COMBINE(name##_prod, T, a * b)

ARITHMETIC(longdouble, long double)
ARITHMETIC(complexf, float _Complex)
ARITHMETIC(complexd, double _Complex)
COMBINE(longdouble_min, long double, b < a ? b : a)
COMBINE(longdouble_max, long double, b > a ? b : a)

combine *const oxs_combine_longdouble[] = {longdouble_sum, longdouble_prod, longdouble_min, longdouble_max};
combine *const oxs_combine_complexf[] = {complexf_sum, complexf_prod};
combine *const oxs_combine_complexd[] = {complexd_sum, complexd_prod};
