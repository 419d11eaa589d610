// The simulated device runs pystencils' HIP kernels as if they were CUDA.
#pragma once

#include <cuda_fp16.h>
