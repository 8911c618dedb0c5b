/* Decoding a plan's frames straight into their rows of the batches.
 *
 * Seven decoders on one file run about 800 frames ahead of the consumer. That is too many surfaces
 * to hold, so each frame is preprocessed at once, and it is the tensors that wait for their turn.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/fill.h"

#include "app/reader/writer.h"
#include "audit/flow.h"
#include "decode/parallel.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackreader", "Reading sources into batches")

/* One decoder's. Each begins as a copy of one that has only the first two. */
typedef struct {
  GdlFill *fill;
  GdlSlots *slots; /* NULL where frames come in order */
  GdlWriter *writer;
  GdlFrameFormat format;
  GdlVideo video;
  guint64 n_added;
} Output;

void
gdl_fill_share_device (GdlFill *fill, GdlIndex *index, guint n_sources)
{
  const GdlTrack *track = gdl_index_get_container (index)->track;
  const guint n_engines = gdl_nvdec_count_engines (fill->decoding->device, track);

  /* Two more than there are engines cover the gaps between the decoders' runs. */
  fill->n_decoders =
      n_engines == 0 || fill->context->clip ? 1 : (n_engines + 1 + n_sources) / n_sources;
  fill->decoding->is_one_of_many = n_sources >= 2 * n_engines;
  fill->decoding->n_threads = gdl_decoding_share_cores (n_sources * fill->n_decoders);
  GST_DEBUG ("source %u gets up to %u decoders: %u sources share %u hardware decoders%s",
             fill->source, fill->n_decoders, n_sources, n_engines,
             fill->context->clip ? ", and clips need their frames in order" : "");
}

static gpointer
open_output (gpointer data, GError **error)
{
  Output output = *(const Output *)data;

  output.writer = gdl_writer_new (output.fill->context, output.slots, error);
  gdl_audit_note_start ();
  return output.writer ? g_memdup2 (&output, sizeof output) : NULL;
}

static void
close_output (gpointer data)
{
  g_autofree Output *output = data;

  gdl_writer_finish_and_free (output->writer);
}

/* The decoders need a reason to stop. gdl_fill_run() passes this one on to nobody. */
static gboolean
check (gboolean goes_on, GError **error)
{
  if (!goes_on && error && !*error)
    g_set_error_literal (error, G_IO_ERROR, G_IO_ERROR_CANCELLED, "Stopped.");
  return goes_on;
}

static gboolean
flush_output (gpointer output, GError **error)
{
  return check (gdl_writer_flush (((Output *)output)->writer, error), error);
}

static void
abort_outputs (gpointer shared)
{
  gdl_slots_abort (((Output *)shared)->slots);
}

static guint
count_surfaces (gpointer output, const GdlFrameFormat *format)
{
  return GDL_WRITER_HELD + 2;
}

static gboolean
take_format (Output *output, const GdlFrameFormat *format, GError **error)
{
  g_autoptr (GstCaps) caps = NULL;

  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding. */
  if (memcmp (&output->format, format, sizeof *format) == 0)
    return TRUE;
  output->format = *format;
  output->video.orientation = format->orientation;
  caps = gdl_frame_format_to_caps (format);
  return gdl_video_set_caps (&output->video, caps, output->fill->context->transform.colorimetry,
                             error);
}

static gboolean
add (Output *output, const GdlPlannedFrame *frame, GstBuffer *buffer, guint64 position,
     GError **error)
{
  GdlFill *fill = output->fill;
  const guint clip = MAX (fill->context->clip, 1);
  /* A clip is of the frames that are there, and a sample of those that were planned. */
  const guint64 place = output->slots || fill->context->n_samples ? position : output->n_added;
  const GdlPlacement placement = {
      .origin = {.source = fill->source, .number = frame->number, .pts = frame->time},
      .position = position,
      .seed = gdl_seed_mix (fill->seed, place / clip),
  };

  if (place % clip == 0 && clip > 1 && !gdl_writer_end_clip (output->writer, error))
    return FALSE;
  if (!buffer && output->slots) {
    gdl_slots_skip (output->slots, position);
    return TRUE;
  }
  if (!buffer)
    return TRUE;
  gdl_audit_note_frames (1);
  output->n_added++;
  fill->n_taken++;
  return gdl_writer_add (output->writer, buffer, &output->video, &placement, FALSE, error);
}

static gboolean
take_frame (gpointer data, const GdlPlannedFrame *frame, GstBuffer *taken,
            const GdlFrameFormat *format, GError **error)
{
  Output *output = data;
  g_autoptr (GstBuffer) buffer = taken;
  const GArray *rows = output->fill->rows ? output->fill->rows->pdata[frame->position] : NULL;
  gboolean goes_on = !g_atomic_int_get (&output->fill->is_cancelled) &&
                     (!format || take_format (output, format, error));

  for (guint i = 0; goes_on && i < (rows ? rows->len : 1); i++)
    goes_on =
        add (output, frame, buffer, rows ? g_array_index (rows, guint, i) : frame->position, error);
  return check (goes_on, error);
}

gboolean
gdl_fill_run (GdlFill *fill, GdlPlan *plan, GError **error)
{
  static const GdlParallelSink sink = {
      {count_surfaces, take_frame}, open_output, flush_output, close_output, abort_outputs};
  Output shared = {fill, fill->n_decoders > 1 || fill->rows ? gdl_slots_new (fill->context->batcher)
                                                            : NULL};
  g_autoptr (GError) failure = NULL;
  const gboolean is_done =
      gdl_decode_in_parallel (fill->decoding, plan, fill->n_decoders, &sink, &shared, &failure);

  g_clear_pointer (&shared.slots, gdl_slots_free);
  if (failure && !g_error_matches (failure, G_IO_ERROR, G_IO_ERROR_CANCELLED))
    g_propagate_error (error, g_steal_pointer (&failure));
  return is_done;
}
