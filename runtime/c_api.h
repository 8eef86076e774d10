/* The runtime as C sees it. A kernel's own header declares its `<kernel_name>_run`. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last failed call failed. The text lasts until its next failure. */
const char* opsmith_last_error(void);

/* Sets how many threads run a kernel, the caller's included. Returns 0 on success. */
int opsmith_set_thread_count(int count);

#ifdef __cplusplus
}
#endif
