/* A source that is read once, to its end: a file, here or on a server.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/source.h"

/* A bin with the pad `src`. It is played once and thrown away, and reports to its source. */
#define GDL_TYPE_READER (gdl_reader_get_type ())
G_DECLARE_FINAL_TYPE (GdlReader, gdl_reader, GDL, READER, GstBin)

/* Floating. */
GstElement *gdl_reader_new (GdlSource *source, GError **error);
