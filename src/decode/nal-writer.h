/* Writing the NAL units of H.264 and HEVC.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/base/gstbitwriter.h>

void gdl_nal_put (GstBitWriter *unit, guint32 value, guint n_bits);
void gdl_nal_put_golomb (GstBitWriter *unit, guint32 value);

/* Fields whose values never change are spelt out, with a space after each. An Exp-Golomb 0 is 1. */
void gdl_nal_put_text (GstBitWriter *unit, const gchar *bits);

/* A one, and zeros up to the next byte. */
void gdl_nal_align (GstBitWriter *unit);

/* Appends @unit to @stream, with its start code and emulation prevention, and empties it. */
void gdl_nal_end_unit (GstBitWriter *unit, GByteArray *stream);
