/* A build without dav1d.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/av1.h"

GstElementFactory *
gdl_av1_find_factory (void)
{
  return NULL;
}
