// The bias gradient alone, beside a library that gives the weights'.
#include "variants/wgrad/sums.cuh"
