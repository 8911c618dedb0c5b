/* The kernel of appsink-kernel.c.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "checksum.h"

static __global__ void
checksum (const unsigned char *bytes, size_t count, unsigned long long *sum)
{
  unsigned long long part = 0;

  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    part += bytes[i] * (i + 1);
  atomicAdd (sum, part);
}

cudaError_t
launch_checksum (const unsigned char *bytes, size_t count, unsigned long long *sum,
                 cudaStream_t stream)
{
  checksum<<<32, 256, 0, stream>>> (bytes, count, sum);
  return cudaGetLastError ();
}
