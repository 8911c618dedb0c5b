/* Preprocessing one source's frames into their slots, and letting go of their surfaces.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/context.h"
#include "app/reader/slots.h"

/* The most frames that a writer holds between calls. */
#define GDL_WRITER_HELD 10

/* For one thread at a time. */
typedef struct GdlWriter GdlWriter;

typedef struct {
  GdlFrameOrigin origin;
  guint64 position; /* for a writer with slots */
  guint64 seed;     /* for its crop and its flip */
} GdlPlacement;

/* Without @slots, which are borrowed, frames follow each other as they are added. */
GdlWriter *gdl_writer_new (const GdlReaderContext *context, GdlSlots *slots, GError **error);

/* Writes the frames that wait, fills a short clip, and waits until no frame is in use. */
void gdl_writer_finish_and_free (GdlWriter *writer);

/* Waits while there is no room. Unless it is @urgent, the frame may wait for others to share a
 * launch with. FALSE without an error where the batcher has failed or stopped. */
gboolean gdl_writer_add (GdlWriter *writer, GstBuffer *buffer, const GdlVideo *video,
                         const GdlPlacement *placement, gboolean urgent, GError **error);

/* Writes the frames that wait. The second also fills a short clip. FALSE as above. */
gboolean gdl_writer_flush (GdlWriter *writer, GError **error);
gboolean gdl_writer_end_clip (GdlWriter *writer, GError **error);
