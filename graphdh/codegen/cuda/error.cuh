// Here `graphdh_run` ignores `threads`, and returns when the GPU is done. A "device" array may be
// given in device memory, or else in host memory, which is copied there and back on each call.

// What went wrong in the last run, whose arrays then hold no result; null if nothing did.
#ifdef __cplusplus
extern "C"
#endif
const char *graphdh_error(void);
