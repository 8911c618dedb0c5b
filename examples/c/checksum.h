/* The kernel of appsink-kernel.c.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <cuda_runtime_api.h>

/* Queues `*sum += bytes[i] * (i + 1)` for each of @count bytes. */
#ifdef __cplusplus
extern "C"
#endif
    cudaError_t launch_checksum (const unsigned char *bytes, size_t count, unsigned long long *sum,
                                 cudaStream_t stream);
