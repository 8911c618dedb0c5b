/* Writing H.264 to an MP4 or QuickTime file that plays up to its latest frame at every moment.
 *
 *   while it is written:  ftyp  free  moov (no frames)  moof mdat  moof mdat ...
 *   when it is finished:  ftyp  mdat (over all of that) ........................  moov
 *
 * mp4mux has such a mode, first-moov-then-finalise. But it writes a frame only when two more have
 * come, which from a slow or silent camera is never, and it destroys the first moov before it has
 * written the last, which a full disk can prevent.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "mp4/writer.h"

#include <errno.h>
#include <gst/base/gstbytewriter.h>
#include <math.h>
#include <unistd.h>

#define TRACK 1
#define DEFAULT_TIMESCALE 90000
#define ASSUMED_FPS 25
#define FIXED_ONE 0x10000
#define LARGE_HEADER_SIZE 16

/* A full box begins with a word of its version and flags. Version 1 has times of 64 bits. */
#define VERSION_1 (1 << 24)
#define TRACK_ENABLED_IN_MOVIE 0x3
#define SELF_CONTAINED 0x1
#define BASE_IS_MOOF 0x20000
#define HAS_OFFSET_DURATION_SIZE_AND_FLAGS 0x701
#define SYNC_SAMPLE 0x2000000
#define DEPENDENT_SAMPLE 0x1010000
#define UNDETERMINED_LANGUAGE 0x55c4

typedef struct {
  guint64 offset;
  guint32 size;
  guint32 duration; /* a guess, until the next has come */
  gboolean is_key;
} Sample;

struct GdlMp4Writer {
  gint fd;
  gboolean is_quicktime;
  GstVideoInfo info;
  GstBuffer *avcc;
  guint32 timescale;
  GArray *samples;
  GstClockTime first_time;
  guint64 last_start; /* of the latest sample, in the timescale */
  guint64 size;       /* of the file */
  guint64 free_offset;
};

#define PUT(bytes, ...) \
  put_words (bytes, (guint32[]){__VA_ARGS__}, sizeof ((guint32[]){__VA_ARGS__}) / sizeof (guint32))
#define WIDE(number) (guint32) ((number) >> 32), (guint32)(number)
#define PAIR(first, second) ((guint32)(first) << 16 | (guint32)(second))
#define NAME(text) GST_READ_UINT32_BE (text)
#define IDENTITY_MATRIX FIXED_ONE, 0, 0, 0, FIXED_ONE, 0, 0, 0, 0x40000000

/* A box with no boxes and no table in it. */
#define PUT_BOX(bytes, name, ...) \
  PUT (bytes, 8 + sizeof ((guint32[]){__VA_ARGS__}), NAME (name), __VA_ARGS__)

static void
put_words (GstByteWriter *bytes, const guint32 *words, gsize count)
{
  for (gsize i = 0; i < count; i++)
    gst_byte_writer_put_uint32_be (bytes, words[i]);
}

static void
put_buffer (GstByteWriter *bytes, GstBuffer *buffer)
{
  gst_byte_writer_put_buffer (bytes, buffer, 0, -1);
}

static void
replace_word (GstByteWriter *bytes, guint place, guint32 word)
{
  gst_byte_writer_set_pos (bytes, place);
  PUT (bytes, word);
  gst_byte_writer_set_pos (bytes, gst_byte_writer_get_size (bytes));
}

/* Returns its place, for close_box(). */
static guint
open_box (GstByteWriter *bytes, const gchar *name)
{
  const guint start = gst_byte_writer_get_pos (bytes);

  PUT (bytes, 0, NAME (name));
  return start;
}

static void
close_box (GstByteWriter *bytes, guint start)
{
  replace_word (bytes, start, gst_byte_writer_get_pos (bytes) - start);
}

static void
put_sample_description (const GdlMp4Writer *self, GstByteWriter *bytes)
{
  const guint stsd = open_box (bytes, "stsd");
  guint avc1, avcc;

  PUT (bytes, 0, 1);
  avc1 = open_box (bytes, "avc1");
  PUT (bytes, 0, 1, 0, 0, 0, 0, PAIR (self->info.width, self->info.height));
  PUT (bytes, 72 * FIXED_ONE, 72 * FIXED_ONE, 0); /* dots an inch */
  gst_byte_writer_put_uint16_be (bytes, 1);       /* frames in a sample */
  gst_byte_writer_fill (bytes, 0, 32);            /* the encoder's name */
  PUT (bytes, PAIR (24, 0xffff));                 /* colour, with no palette */
  avcc = open_box (bytes, "avcC");
  put_buffer (bytes, self->avcc);
  close_box (bytes, avcc);
  PUT_BOX (bytes, "pasp", self->info.par_n, self->info.par_d);
  close_box (bytes, avc1);
  close_box (bytes, stsd);
}

static void
put_durations (GstByteWriter *bytes, const Sample *samples, guint count)
{
  const guint stts = open_box (bytes, "stts");
  guint n_runs = 0;

  PUT (bytes, 0, 0);
  for (guint first = 0, end = 0; first < count; first = end, n_runs++) {
    while (end < count && samples[end].duration == samples[first].duration)
      end++;
    PUT (bytes, end - first, samples[first].duration);
  }
  replace_word (bytes, stts + 12, n_runs);
  close_box (bytes, stts);
}

static void
put_key_frames (GstByteWriter *bytes, const Sample *samples, guint count)
{
  const guint stss = open_box (bytes, "stss");
  guint n_keys = 0;

  PUT (bytes, 0, 0);
  for (guint i = 0; i < count; i++) {
    if (samples[i].is_key)
      PUT (bytes, i + 1);
    n_keys += samples[i].is_key;
  }
  replace_word (bytes, stss + 12, n_keys);
  close_box (bytes, stss);
}

static void
put_sample_table (const GdlMp4Writer *self, GstByteWriter *bytes)
{
  const Sample *samples = (const Sample *)self->samples->data;
  const guint count = self->samples->len, stbl = open_box (bytes, "stbl");
  guint table;

  put_sample_description (self, bytes);
  put_durations (bytes, samples, count);
  if (count > 0) {
    put_key_frames (bytes, samples, count);
    PUT_BOX (bytes, "stsc", 0, 1, 1, 1, 1); /* each sample is a chunk */
  } else {
    PUT_BOX (bytes, "stsc", 0, 0);
  }
  table = open_box (bytes, "stsz");
  PUT (bytes, 0, 0, count);
  for (guint i = 0; i < count; i++)
    PUT (bytes, samples[i].size);
  close_box (bytes, table);
  table = open_box (bytes, "co64");
  PUT (bytes, 0, count);
  for (guint i = 0; i < count; i++)
    PUT (bytes, WIDE (samples[i].offset));
  close_box (bytes, table);
  close_box (bytes, stbl);
}

static void
put_media (const GdlMp4Writer *self, GstByteWriter *bytes, guint64 duration)
{
  const guint mdia = open_box (bytes, "mdia");
  guint minf, dinf;

  PUT_BOX (bytes, "mdhd", VERSION_1, 0, 0, 0, 0, self->timescale, WIDE (duration),
           PAIR (UNDETERMINED_LANGUAGE, 0));
  PUT_BOX (bytes, "hdlr", 0, self->is_quicktime ? NAME ("mhlr") : 0, NAME ("vide"), 0, 0, 0, 0);
  minf = open_box (bytes, "minf");
  PUT_BOX (bytes, "vmhd", 1, 0, 0);
  dinf = open_box (bytes, "dinf");
  PUT_BOX (bytes, "dref", 0, 1, 12, NAME ("url "), SELF_CONTAINED);
  close_box (bytes, dinf);
  put_sample_table (self, bytes);
  close_box (bytes, minf);
  close_box (bytes, mdia);
}

static Sample *
get_last_sample (const GdlMp4Writer *self)
{
  return self->samples->len ? &g_array_index (self->samples, Sample, self->samples->len - 1) : NULL;
}

/* With no samples, it announces fragments. */
static void
put_movie (const GdlMp4Writer *self, GstByteWriter *bytes)
{
  const Sample *last = get_last_sample (self);
  const guint64 duration = last ? self->last_start + last->duration : 0;
  const guint64 width =
      gst_util_uint64_scale_int_round (self->info.width, self->info.par_n, self->info.par_d);
  const guint moov = open_box (bytes, "moov");
  guint box;

  PUT_BOX (bytes, "mvhd", VERSION_1, 0, 0, 0, 0, self->timescale, WIDE (duration), FIXED_ONE,
           PAIR (0x100, 0), 0, 0, IDENTITY_MATRIX, 0, 0, 0, 0, 0, 0, TRACK + 1);
  box = open_box (bytes, "trak");
  PUT_BOX (bytes, "tkhd", VERSION_1 | TRACK_ENABLED_IN_MOVIE, 0, 0, 0, 0, TRACK, 0, WIDE (duration),
           0, 0, 0, 0, IDENTITY_MATRIX, PAIR (MIN (width, G_MAXUINT16), 0),
           PAIR (self->info.height, 0));
  put_media (self, bytes, duration);
  close_box (bytes, box);
  if (!last) {
    box = open_box (bytes, "mvex");
    PUT_BOX (bytes, "trex", 0, TRACK, 1, 0, 0, 0);
    close_box (bytes, box);
  }
  close_box (bytes, moov);
}

static void
put_header (GdlMp4Writer *self, GstByteWriter *bytes)
{
  if (self->is_quicktime)
    PUT_BOX (bytes, "ftyp", NAME ("qt  "), 0, NAME ("qt  "));
  else
    PUT_BOX (bytes, "ftyp", NAME ("mp42"), 0, NAME ("mp42"), NAME ("iso6"), NAME ("avc1"));
  self->free_offset = gst_byte_writer_get_pos (bytes);
  PUT_BOX (bytes, "free", 0, 0);
  put_movie (self, bytes);
}

/* All of a fragment but the sample's bytes. */
static void
put_fragment (GstByteWriter *bytes, guint number, guint64 start, const Sample *sample)
{
  const guint moof = open_box (bytes, "moof");
  guint traf, trun;

  PUT_BOX (bytes, "mfhd", 0, number);
  traf = open_box (bytes, "traf");
  PUT_BOX (bytes, "tfhd", BASE_IS_MOOF, TRACK);
  PUT_BOX (bytes, "tfdt", VERSION_1, WIDE (start));
  trun = gst_byte_writer_get_pos (bytes);
  PUT_BOX (bytes, "trun", HAS_OFFSET_DURATION_SIZE_AND_FLAGS, 1, 0, sample->duration, sample->size,
           sample->is_key ? SYNC_SAMPLE : DEPENDENT_SAMPLE);
  close_box (bytes, traf);
  close_box (bytes, moof);
  PUT (bytes, 8 + sample->size, NAME ("mdat"));
  replace_word (bytes, trun + 16, gst_byte_writer_get_pos (bytes) - moof);
}

static gboolean
fail_to_write (gint cause, GError **error)
{
  g_set_error (error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_WRITE, "%s.", g_strerror (cause));
  return FALSE;
}

/* Writes all or nothing, and frees what @bytes holds. */
static gboolean
append (GdlMp4Writer *self, GstByteWriter *bytes, GError **error)
{
  const gsize size = gst_byte_writer_get_size (bytes);
  g_autofree guint8 *data = gst_byte_writer_reset_and_get_data (bytes);

  for (gsize done = 0; done < size;) {
    const gssize written = write (self->fd, data + done, size - done);
    const gint cause = errno;

    if (written < 0 && cause != EINTR) {
      if (ftruncate (self->fd, (off_t)self->size) != 0)
        GST_DEBUG ("The file ends inside a box: %s", g_strerror (errno));
      return fail_to_write (cause, error);
    }
    done += MAX (written, 0);
  }
  self->size += size;
  return TRUE;
}

GdlMp4Writer *
gdl_mp4_writer_new (gint fd, gboolean is_quicktime, const GstVideoInfo *info, GstBuffer *avcc)
{
  GdlMp4Writer *self = g_new (GdlMp4Writer, 1);
  /* A multiple of the rate, so that a steady one is exact. */
  const guint32 spare = info->fps_n > 0 ? DEFAULT_TIMESCALE % info->fps_n : 0;

  *self = (GdlMp4Writer){
      .fd = fd,
      .is_quicktime = is_quicktime,
      .info = *info,
      .avcc = gst_buffer_ref (avcc),
      .timescale = DEFAULT_TIMESCALE - (spare < DEFAULT_TIMESCALE ? spare : 0),
      .samples = g_array_new (FALSE, FALSE, sizeof (Sample)),
      .first_time = GST_CLOCK_TIME_NONE,
  };
  return self;
}

void
gdl_mp4_writer_free (GdlMp4Writer *self)
{
  gst_buffer_unref (self->avcc);
  g_array_unref (self->samples);
  g_free (self);
}

/* Players read it as signed, and pass over a sample with none. */
static guint32
to_duration (gint64 ticks)
{
  return CLAMP (ticks, 1, G_MAXINT32);
}

static gint64
to_ticks (const GdlMp4Writer *self, GstClockTimeDiff time)
{
  return llround ((gdouble)time / GST_SECOND * self->timescale);
}

gboolean
gdl_mp4_writer_add (GdlMp4Writer *self, GstBuffer *frame, GstClockTime time, GError **error)
{
  Sample *last = get_last_sample (self);
  Sample sample = {.size = gst_buffer_get_size (frame),
                   .duration = self->timescale / ASSUMED_FPS,
                   .is_key = !GST_BUFFER_FLAG_IS_SET (frame, GST_BUFFER_FLAG_DELTA_UNIT)};
  guint64 start = 0;
  GstByteWriter bytes;

  if (!GST_CLOCK_TIME_IS_VALID (self->first_time))
    self->first_time = time;
  if (last && GST_CLOCK_TIME_IS_VALID (time))
    last->duration = to_duration (to_ticks (self, GST_CLOCK_DIFF (self->first_time, time)) -
                                  (gint64)self->last_start);
  if (last) {
    start = self->last_start + last->duration;
    sample.duration = last->duration;
  }
  if (GST_BUFFER_DURATION_IS_VALID (frame) && GST_BUFFER_DURATION (frame) > 0)
    sample.duration = to_duration (to_ticks (self, (GstClockTimeDiff)GST_BUFFER_DURATION (frame)));

  gst_byte_writer_init (&bytes);
  if (!last)
    put_header (self, &bytes);
  put_fragment (&bytes, self->samples->len + 1, start, &sample);
  sample.offset = self->size + gst_byte_writer_get_size (&bytes);
  put_buffer (&bytes, frame);
  if (!append (self, &bytes, error))
    return FALSE;
  g_array_append_val (self->samples, sample);
  self->last_start = start;
  return TRUE;
}

gboolean
gdl_mp4_writer_finish (GdlMp4Writer *self, GError **error)
{
  guint8 header[LARGE_HEADER_SIZE] = {0, 0, 0, 1, 'm', 'd', 'a', 't'};
  GstByteWriter bytes;

  /* What has gone into a pipe stays in fragments. */
  if (self->samples->len == 0 || lseek (self->fd, 0, SEEK_CUR) != (off_t)self->size)
    return TRUE;
  GST_WRITE_UINT64_BE (header + 8, self->size - self->free_offset);
  gst_byte_writer_init (&bytes);
  put_movie (self, &bytes);
  return append (self, &bytes, error) &&
         (pwrite (self->fd, header, sizeof header, (off_t)self->free_offset) == sizeof header ||
          fail_to_write (errno, error));
}
