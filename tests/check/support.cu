/* Kernels for tests.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

extern "C" __global__ void
delay (long long cycles)
{
  const long long start = clock64 ();

  while (clock64 () - start < cycles)
    __nanosleep (1000);
}
