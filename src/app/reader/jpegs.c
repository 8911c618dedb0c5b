/* JPEG files that follow each other in a reader's list, decoded on the GPU as one batch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/jpegs.h"

#include "audit/flow.h"
#include "decode/jpeg.h"
#include "decode/nvjpeg.h"
#include "decode/picture.h"
#include "urisrc/location.h"

#include <libavutil/avstring.h>
#include <sys/stat.h>

/* Fewer are decoded in software before the library has started. */
#define LEAST_SOURCES 64

#define MOST_PICTURES 32

/* A batch ends with the picture that brings its files, or its planes, beyond this. */
#define MOST_BYTES (32 << 20)
#define MOST_FILE_BYTES (64 << 20)

#define PITCH_ALIGNMENT 128
#define LARGEST_UNIT 16

typedef struct {
  gchar *file; /* NULL for one that is left to be read alone */
  GdlFrameFormat format;
  gsize offsets[3]; /* of its planes in the block */
  GdlNvjpegJob job;
  GdlFrame frame;
  GdlPreprocessConfig config;
} Picture;

struct GdlJpegs {
  const GdlReaderContext *context;
  const GdlSourceList *sources;
  GdlPool *pool;
  GdlNvjpeg *nvjpeg;
  guint first, loaded, end; /* positions */
  Picture *pictures;        /* from the first on */

  GdlPreprocessor *preprocessor;
  gboolean has_stream;
  GdlStream stream;
  GstMemory *block;      /* the planes of the latest batch */
  GdlFrameFormat format; /* which @video describes */
  GdlVideo video;
};

static guint
get_source (const GdlSourceList *sources, guint position)
{
  return g_array_index (sources->order, guint, position);
}

static gboolean
is_named_jpeg (const GdlSourceList *sources, guint position)
{
  const guint source = get_source (sources, position);

  return av_match_ext (sources->locations[source], GDL_JPEG_SUFFIXES) &&
         !g_hash_table_contains (sources->streams, GUINT_TO_POINTER (source));
}

/* Whether each picture is to give one row, and nothing else. */
static gboolean
suits (const GdlReaderContext *context)
{
  return gdl_device_is_cuda (context->device) && !context->clip && !context->n_samples &&
         context->video_track <= 0 && context->selection.start == 0 && context->selection.end > 0;
}

GdlJpegs *
gdl_jpegs_new (const GdlReaderContext *context, const GdlSourceList *sources, GdlPool *pool,
               guint position, guint n_workers)
{
  const guint share = MIN (MOST_PICTURES, (sources->order->len + n_workers - 1) / n_workers);
  GdlJpegs self = {context, sources, pool, .first = position, .loaded = position, .end = position};

  if (sources->order->len < LEAST_SOURCES || !suits (context))
    return NULL;
  while (self.end < MIN (position + share, sources->order->len) &&
         is_named_jpeg (sources, self.end))
    self.end++;
  if (self.end == position)
    return NULL;
  if (!(self.nvjpeg = gdl_nvjpeg_get (context->device))) {
    gdl_copy_counter_warn_once (
        context->counter,
        "JPEG pictures are decoded on the CPU, since this GPU has no JPEG engines, or no nvJPEG "
        "works with its driver. If it has them, install the CUDA Toolkit, or the nvidia-nvjpeg "
        "wheel (nvidia-nvjpeg-cu12 for CUDA 12).");
    return NULL;
  }
  self.pictures = g_new0 (Picture, self.end - position);
  self.preprocessor = gdl_preprocessor_new (context->device);
  return g_memdup2 (&self, sizeof self);
}

void
gdl_jpegs_free (GdlJpegs *self)
{
  g_clear_pointer (&self->block, gst_memory_unref);
  if (self->has_stream)
    gdl_stream_free (self->context->device, self->stream);
  gdl_preprocessor_free (self->preprocessor);
  g_free (self->pictures);
  g_free (self);
}

guint
gdl_jpegs_get_end (const GdlJpegs *self)
{
  return self->end;
}

static Picture *
get_picture (const GdlJpegs *self, guint position)
{
  return &self->pictures[position - self->first];
}

/* A named pipe is not opened, since it can be read only once. Gives the file's size. */
static gsize
load (Picture *picture, const gchar *location)
{
  g_autofree gchar *path = gdl_location_get_path (location);
  struct stat status;
  gsize size;

  if (!path || stat (path, &status) != 0 || !S_ISREG (status.st_mode) ||
      status.st_size > MOST_FILE_BYTES || !g_file_get_contents (path, &picture->file, &size, NULL))
    return 0;
  picture->job.data = (const guint8 *)picture->file;
  picture->job.size = gdl_jpeg_check_baseline (picture->job.data, size, &picture->format);
  if (picture->job.size == 0)
    g_clear_pointer (&picture->file, g_free);
  return size;
}

/* There is room for whole coded units, and for chroma even in a gray picture, so that nothing
 * depends on what a back end writes beyond the picture. Gives the block's size after it. */
static gsize
lay_out (Picture *picture, gsize offset)
{
  const GdlFrameFormat *format = &picture->format;
  const GstVideoFormatInfo *layout = gst_video_format_get_info (format->format);

  picture->frame = (GdlFrame){.format = layout,
                              .width = format->width,
                              .height = format->height,
                              .visible = {0, 0, format->width, format->height}};
  for (guint plane = 0; plane < G_N_ELEMENTS (picture->offsets); plane++) {
    const gint width = GST_ROUND_UP_N (format->width, LARGEST_UNIT) >> layout->w_sub[plane];
    const gint height = GST_ROUND_UP_N (format->height, LARGEST_UNIT) >> layout->h_sub[plane];

    picture->frame.strides[plane] = GST_ROUND_UP_N (width, PITCH_ALIGNMENT);
    picture->offsets[plane] = offset;
    offset += (gsize)picture->frame.strides[plane] * height;
  }
  return offset;
}

/* Its size is a power of two, so that batches of all sizes share few blocks. It is cleared of
 * earlier pictures before the engines, which do not follow the stream, write to it. */
static guint8 *
make_block (GdlJpegs *self, gsize size)
{
  GdlDevice *device = self->context->device;
  guint8 *data;

  g_clear_pointer (&self->block, gst_memory_unref);
  if (!self->has_stream && !(self->has_stream = gdl_stream_new (device, &self->stream, NULL)))
    return NULL;
  self->block = gdl_pool_acquire_bytes (self->pool, (gsize)1 << g_bit_storage (size - 1), NULL);
  if (!self->block)
    return NULL;
  data = gst_dlpack_memory_get_tensor (self->block)->data;
  return gdl_stream_zero (device, self->stream, data, size, NULL) &&
                 gdl_stream_synchronize (device, self->stream, NULL)
             ? data
             : NULL;
}

static void
decode_batch (GdlJpegs *self, guint first)
{
  g_autoptr (GPtrArray) jobs = g_ptr_array_new ();
  gsize size = 0, file_bytes = 0;
  guint8 *block;

  for (self->loaded = first; self->loaded < self->end && MAX (size, file_bytes) < MOST_BYTES;
       self->loaded++) {
    Picture *picture = get_picture (self, self->loaded);

    file_bytes +=
        load (picture, self->sources->locations[get_source (self->sources, self->loaded)]);
    if (picture->file)
      size = lay_out (picture, size);
  }
  block = size > 0 ? make_block (self, size) : NULL;
  for (guint position = first; block && position < self->loaded; position++) {
    Picture *picture = get_picture (self, position);

    if (!picture->file)
      continue;
    picture->frame.device = self->context->device;
    for (guint plane = 0; plane < G_N_ELEMENTS (picture->offsets); plane++) {
      picture->job.image.planes[plane] = picture->frame.planes[plane] =
          block + picture->offsets[plane];
      picture->job.image.pitches[plane] = picture->frame.strides[plane];
    }
    g_ptr_array_add (jobs, &picture->job);
  }
  if (jobs->len > 0)
    gdl_nvjpeg_decode (self->nvjpeg, self->stream, (GdlNvjpegJob *const *)jobs->pdata, jobs->len);
  for (guint position = first; position < self->loaded; position++)
    g_clear_pointer (&get_picture (self, position)->file, g_free);
}

/* With the seed that it would have if it were read alone. */
static gboolean
plan (GdlJpegs *self, guint position, GdlPreprocessItem *item)
{
  const GdlReaderContext *context = self->context;
  const guint64 seed = gdl_seed_mix (context->seed, get_source (self->sources, position));
  Picture *picture = get_picture (self, position);

  if (!picture->job.is_decoded)
    return FALSE;
  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding. */
  if (memcmp (&self->format, &picture->format, sizeof self->format) != 0) {
    g_autoptr (GstCaps) caps = gdl_frame_format_to_caps (&picture->format);

    if (!gdl_video_set_caps (&self->video, caps, context->transform.colorimetry, NULL))
      return FALSE;
    self->format = picture->format;
    self->video.orientation = picture->format.orientation;
  }
  return gdl_transform_plan (&context->transform, &self->video, &picture->frame,
                             gdl_seed_mix (seed, 0), &picture->config, item, NULL);
}

/* As many of @items as the batch that is being filled has room for. */
static guint
launch (GdlJpegs *self, guint position, GdlPreprocessItem *items, guint count)
{
  const GdlReaderContext *context = self->context;
  const GdlTensorInfo image = gdl_preprocess_config_describe (items->config, &items->geometry);
  g_autoptr (GdlEvent) written = NULL;
  g_autoptr (GError) error = NULL;
  GdlSpan span;

  if (!gdl_batcher_reserve (context->batcher, &image, count, NULL, &span))
    return 0;
  count = span.length;
  gdl_audit_note_frames (count);
  for (guint i = 0; i < count; i++, span.next++) {
    items[i].output = gdl_batch_get_slot (span.batch, span.next);
    span.batch->origins[span.next] =
        (GdlFrameOrigin){.source = get_source (self->sources, position + i), .is_filled = TRUE};
  }
  if (!gdl_preprocessor_run (self->preprocessor, self->stream, items, count, &error) ||
      !gdl_event_record (context->device, self->stream, &written, &error)) {
    gdl_batcher_fail (context->batcher, error);
    gdl_stream_synchronize (context->device, self->stream, NULL);
    gst_dlpack_batch_unref (span.batch);
    return 0;
  }
  gdl_memory_add_event (self->block, written);
  gdl_memory_add_event (span.batch->memory, written);
  gdl_batcher_commit (context->batcher, &span);
  return count;
}

guint
gdl_jpegs_write (GdlJpegs *self, guint position)
{
  g_autofree GdlPreprocessItem *items = g_new (GdlPreprocessItem, self->end - position);
  guint count = 0;

  if (position >= self->loaded)
    decode_batch (self, position);
  while (position + count < self->loaded && plan (self, position + count, &items[count]) &&
         items[count].geometry.width == items->geometry.width &&
         items[count].geometry.height == items->geometry.height)
    count++;
  return count > 0 ? launch (self, position, items, count) : 0;
}
