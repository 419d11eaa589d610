#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// An array that the loop uses. Element (i, j, ...) is i * strides[0] + ... bytes from the first.
typedef struct {
    const char *name;
    const char *side;   // "host", or "device" for what the script kept on a GPU.
    const char *dtype;  // As NumPy calls it.
    int64_t bytes;
    int64_t rank;
    int64_t shape[8];  // Ghost layers included.
    int64_t strides[8];
} graphdh_array;

// Array 0, 1, ..., and null after the last.
const graphdh_array *graphdh_describe(int64_t index);

// Runs the loop's body `iterations` times, on at most `threads` threads (0: OpenMP's number).
// `arrays` has the first element of each array. Where the body swaps arrays, so does this.
void graphdh_run(void **arrays, int64_t iterations, int64_t threads);

// Gives every kernel parameter of this name a value. Returns how many there were.
int64_t graphdh_set_scalar(const char *name, double value);

#ifdef __cplusplus
}
#endif
