/* Which GPUs can run the kernels of an AOTInductor package. Plain C, so that it is tested without
 * PyTorch or a GPU.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <stdbool.h>

/* Compute capabilities are written as 86 for 8.6. A cubin runs on later GPUs of its generation, and
 * PTX on any later one. From 9.0 on, Triton compiles both for one architecture alone (sm_90a). */
static inline bool
gdl_kernels_run_on (int compiled_for, bool has_ptx, int gpu)
{
  if (compiled_for >= 90 || gpu < compiled_for)
    return gpu == compiled_for;
  return has_ptx || gpu / 10 == compiled_for / 10;
}
