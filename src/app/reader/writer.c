/* Preprocessing one source's frames into their slots, and letting go of their surfaces.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/writer.h"

/* Two launches can be in flight while the next one's frames are decoded. */
#define FRAMES_PER_LAUNCH 4

typedef struct {
  GdlFrame *frame;
  GdlPreprocessItem item;
  GdlPreprocessConfig config;
  GdlFrameOrigin origin;
  guint64 position;
  GdlEvent *written;
} Picture;

struct GdlWriter {
  const GdlReaderContext *context;
  GdlSlots *slots;
  GdlPreprocessor *preprocessor;
  GdlStream stream;
  GQueue waiting, launched; /* of Picture, the oldest first */
  GdlSpan span;             /* between calls, only an unfinished clip has one */
  gboolean refused;         /* the batcher takes nothing more */
};

GdlWriter *
gdl_writer_new (const GdlReaderContext *context, GdlSlots *slots, GError **error)
{
  g_autofree GdlWriter *writer = g_new0 (GdlWriter, 1);

  if (!gdl_stream_new (context->device, &writer->stream, error))
    return NULL;
  writer->context = context;
  writer->slots = slots;
  writer->preprocessor = gdl_preprocessor_new (context->device);
  return g_steal_pointer (&writer);
}

static void
picture_free (gpointer data)
{
  Picture *picture = data;

  gdl_frame_free (picture->frame);
  gdl_event_unref (picture->written);
  g_free (picture);
}

static gboolean
have_same_size (const Picture *a, const Picture *b)
{
  return a->item.geometry.width == b->item.geometry.width &&
         a->item.geometry.height == b->item.geometry.height;
}

/* Fills the span's next slots with @pictures, in one launch. */
static gboolean
launch (GdlWriter *writer, Picture *const *pictures, guint count)
{
  GdlPreprocessItem items[FRAMES_PER_LAUNCH];
  GdlSpan *span = &writer->span;
  g_autoptr (GdlEvent) written = NULL;
  g_autoptr (GError) error = NULL;

  for (guint i = 0; i < count; i++, span->next++) {
    items[i] = pictures[i]->item;
    items[i].output = gdl_batch_get_slot (span->batch, span->next);
    span->batch->origins[span->next] = pictures[i]->origin;
    span->batch->origins[span->next].is_filled = TRUE;
  }
  if (!gdl_preprocessor_run (writer->preprocessor, writer->stream, items, count, &error) ||
      !gdl_event_record (writer->context->device, writer->stream, &written, &error)) {
    gdl_batcher_fail (writer->context->batcher, error);
    return FALSE;
  }
  for (guint i = 0; i < count; i++) {
    gdl_event_unref (pictures[i]->written);
    pictures[i]->written = gdl_event_ref (written);
  }
  gdl_memory_add_event (span->batch->memory, written);
  if (span->next == span->end)
    gdl_batcher_commit (writer->context->batcher, span);
  return TRUE;
}

/* Other sources have the rows around an unfinished clip, so it cannot be left out without moving
 * them. Its last frame is preprocessed again instead. */
static gboolean
pad_clip (GdlWriter *writer)
{
  Picture *last = g_queue_peek_tail (&writer->launched), *repeated[FRAMES_PER_LAUNCH];

  for (guint i = 0; i < FRAMES_PER_LAUNCH; i++)
    repeated[i] = last;
  while (writer->span.batch) {
    last->origin.is_padding = TRUE;
    if (!launch (writer, repeated, MIN (writer->span.end - writer->span.next, FRAMES_PER_LAUNCH)))
      return FALSE;
  }
  return TRUE;
}

/* Launches as many of the waiting pictures as have one size and fit in one span. */
static gboolean
launch_some (GdlWriter *writer, GError **error)
{
  const GdlReaderContext *context = writer->context;
  Picture *first = g_queue_peek_head (&writer->waiting), *pictures[FRAMES_PER_LAUNCH];
  const GdlTensorInfo image =
      gdl_preprocess_config_describe (&first->config, &first->item.geometry);
  GdlSpan *span = &writer->span;
  guint count = 0;

  for (GList *link = writer->waiting.head;
       link && have_same_size (first, link->data) &&
       (!writer->slots || ((Picture *)link->data)->position == first->position + count);
       link = link->next)
    count++;
  if (span->batch && !have_same_size (first, g_queue_peek_tail (&writer->launched)) &&
      !pad_clip (writer))
    return FALSE;
  if (writer->slots
          ? !gdl_slots_take (writer->slots, &image, first->position, count, span, error)
          : !span->batch && !gdl_batcher_reserve (context->batcher, &image, count, NULL, span))
    return FALSE;

  count = MIN (count, span->end - span->next);
  for (guint i = 0; i < count; i++) {
    pictures[i] = g_queue_pop_head (&writer->waiting);
    g_queue_push_tail (&writer->launched, pictures[i]);
  }
  return launch (writer, pictures, count);
}

gboolean
gdl_writer_flush (GdlWriter *writer, GError **error)
{
  while (!writer->refused && writer->waiting.length > 0)
    writer->refused = !launch_some (writer, error);
  return !writer->refused;
}

gboolean
gdl_writer_end_clip (GdlWriter *writer, GError **error)
{
  return gdl_writer_flush (writer, error) && pad_clip (writer);
}

/* Waits for the GPU only where the decoder would otherwise run out of surfaces, and copy. */
static gboolean
release_written (GdlWriter *writer, GError **error)
{
  const guint kept_for_padding = writer->span.batch != NULL;

  while (writer->launched.length > kept_for_padding) {
    const Picture *oldest = g_queue_peek_head (&writer->launched);

    if (!gdl_event_is_done (oldest->written)) {
      if (writer->launched.length + writer->waiting.length <= GDL_WRITER_HELD)
        break;
      if (!gdl_event_synchronize (oldest->written, error))
        return FALSE;
    }
    picture_free (g_queue_pop_head (&writer->launched));
  }
  return TRUE;
}

gboolean
gdl_writer_add (GdlWriter *writer, GstBuffer *buffer, const GdlVideo *video,
                const GdlPlacement *placement, gboolean urgent, GError **error)
{
  const GdlReaderContext *context = writer->context;
  g_autoptr (GdlFrame) frame = NULL;
  g_autofree Picture *picture = g_new0 (Picture, 1);

  if (writer->refused)
    return FALSE;
  frame = gdl_transfer_frame (context->transfer, buffer, &video->info, error);
  if (!frame || !gdl_transform_plan (&context->transform, video, frame, placement->seed,
                                     &picture->config, &picture->item, error))
    return FALSE;
  picture->frame = g_steal_pointer (&frame);
  picture->origin = placement->origin;
  picture->position = placement->position;
  g_queue_push_tail (&writer->waiting, g_steal_pointer (&picture));

  if (!urgent && gdl_device_is_cuda (context->device) && writer->waiting.length < FRAMES_PER_LAUNCH)
    return release_written (writer, error);
  return gdl_writer_flush (writer, error) && release_written (writer, error);
}

void
gdl_writer_finish_and_free (GdlWriter *writer)
{
  GdlDevice *device = writer->context->device;
  g_autoptr (GError) error = NULL;

  gdl_writer_end_clip (writer, NULL);
  if (!gdl_stream_synchronize (device, writer->stream, &error))
    gdl_batcher_fail (writer->context->batcher, error);
  g_queue_clear_full (&writer->waiting, picture_free);
  g_queue_clear_full (&writer->launched, picture_free);
  g_clear_pointer (&writer->span.batch, gst_dlpack_batch_unref);
  gdl_preprocessor_free (writer->preprocessor);
  gdl_stream_free (device, writer->stream);
  g_free (writer);
}
