/* Calls a kernel from C. It needs the kernel's header and object, and the runtime library:
 *
 *   opsmith build LeakyClip --ops leaky_clip.cpp --input 'x=f32[n,4]' --input 'limit=f32[4]' \
 *       --attr alpha=0.5 --kernel-name leaky_clip -o kernel_meta
 *   cc link_kernel.c kernel_meta/leaky_clip.o -Ikernel_meta $(pkg-config --cflags --libs opsmith-runtime)
 */
#include <stdio.h>

#include "leaky_clip.h"

int main(void) {
  const float x[8] = {-2, -1, 0, 1, 2, 3, 4, 5};
  const float limit[4] = {6, 6, 3, 3};
  float y[8];
  if (leaky_clip_run(x, limit, y, /*n_size=*/2) != 0) {
    fprintf(stderr, "%s\n", opsmith_last_error());
    return 1;
  }
  for (int i = 0; i < 8; ++i) printf("%g%c", y[i], i % 4 == 3 ? '\n' : ' ');
  return 0;
}
