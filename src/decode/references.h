/* Which pictures each picture of H.264 or HEVC refers to, from its slice headers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/nal.h"

/* How many packets back the sets below reach. */
#define GDL_REFERENCE_REACH 32

/* Bit 0 of a set is the packet before this one, bit 1 the one before that, and so on. The sets
 * leave out any picture that a packet which is not optional has referred to already. */
typedef struct {
  guint32 refers_to;
  guint32 kept;         /* those that this picture or any later one may refer to */
  gboolean is_optional; /* only the pictures that refer to it need it */
} GdlDependence;

/* For one track, and one thread at a time. Free it with g_free(). */
typedef struct GdlReferences GdlReferences;

GdlReferences *gdl_references_new (void);

/* Call it for each packet, in order. @slices is NULL for one that is unreadable, and @order is its
 * picture order count. Where an optional packet cannot just be left out, what a decoder must get in
 * its place is appended to @placeholders. */
GdlDependence gdl_references_add (GdlReferences *references, const GdlNalSlices *slices,
                                  gint64 order, GByteArray *placeholders);
