/* One attempt at reading a source: from its location to the frames of its first video stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/decodebin.h"

/* A bin with the pad `src`. It is played once and thrown away, and posts at most one error, which
 * names the source, the cause and the remedy. What follows from that is up to its parent. */
#define GDL_TYPE_READER (gdl_reader_get_type ())
G_DECLARE_FINAL_TYPE (GdlReader, gdl_reader, GDL, READER, GstBin)

/* Floating. Takes a reference to the ledger. */
GdlReader *gdl_reader_new (const gchar *location, const GdlSourceOptions *options, GError **error);

/* Adds the fields of gdl_decode_bin_describe(), once there is a decoder. Thread-safe. */
void gdl_reader_describe (GdlReader *self, GstStructure *stats);
