/* Looking at an MP4's header before libavformat does.
 *
 * Upstream fault: a track whose samples are all of one size states only their count. libavformat
 * makes an index entry for each, with no limit that can be set and no way to interrupt it. Seen in
 * FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/mov.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/demuxer.h"

/* A day of compressed sound has fewer, so a real file that is cut short passes. */
#define MOST_UNCHECKED (1 << 22)
#define MOST_BOXES 1000
#define BOX_HEADER 8

typedef struct {
  AVIOContext *io;
  guint n_boxes;

  /* Of the present track. */
  gboolean is_audio;
  guint32 first_duration, count;

  guint32 largest_count;
} Walk;

/* The number that is @offset bytes into a box's content, or 0 beyond its @end. */
static guint32
read_field (AVIOContext *io, gint offset, gint64 end)
{
  return avio_tell (io) + offset + 4 <= end && avio_skip (io, offset) >= 0 ? avio_rb32 (io) : 0;
}

static void walk_boxes (Walk *walk, gint64 end);

static void
read_box (Walk *walk, guint32 type, gint64 end)
{
  switch (type) {
    case MKBETAG ('t', 'r', 'a', 'k'):
      walk->is_audio = FALSE;
      walk->first_duration = walk->count = 0;
      walk_boxes (walk, end);
      /* Uncompressed sound counts each of its samples, and is indexed by chunks. */
      if (!walk->is_audio || walk->first_duration != 1)
        walk->largest_count = MAX (walk->largest_count, walk->count);
      break;
    case MKBETAG ('m', 'o', 'o', 'v'):
    case MKBETAG ('m', 'd', 'i', 'a'):
    case MKBETAG ('m', 'i', 'n', 'f'):
    case MKBETAG ('s', 't', 'b', 'l'):
      walk_boxes (walk, end);
      break;
    case MKBETAG ('h', 'd', 'l', 'r'):
      walk->is_audio |= read_field (walk->io, 8, end) == MKBETAG ('s', 'o', 'u', 'n');
      break;
    case MKBETAG ('s', 't', 't', 's'):
      walk->first_duration = read_field (walk->io, 12, end);
      break;
    case MKBETAG ('s', 't', 's', 'z'):
      if (read_field (walk->io, 4, end) > 0)
        walk->count = read_field (walk->io, 0, end);
      break;
    default:
      break;
  }
}

static void
walk_boxes (Walk *walk, gint64 end)
{
  AVIOContext *io = walk->io;

  for (gint64 start = avio_tell (io); end - start >= 2 * BOX_HEADER &&
                                      walk->n_boxes++ < MOST_BOXES &&
                                      avio_seek (io, start, SEEK_SET) >= 0;) {
    guint64 size = avio_rb32 (io);
    const guint32 type = avio_rb32 (io);

    if (size == 1)
      size = avio_rb64 (io);
    start = size < BOX_HEADER || size > (guint64)(end - start) ? end : start + (gint64)size;
    read_box (walk, type, start);
    /* Any fragments follow, and may be many. */
    if (type == MKBETAG ('m', 'o', 'o', 'v'))
      break;
  }
}

gboolean
gdl_mp4_check_counts (AVIOContext *io, gint64 reach, GError **error)
{
  Walk walk = {io};

  walk_boxes (&walk, reach);
  avio_seek (io, 0, SEEK_SET);
  return walk.largest_count <= MAX (MOST_UNCHECKED, avio_size (io)) ||
         gdl_fail (
             error, GST_DLPACK_ERROR_UNSUPPORTED,
             "its header claims %u frames, which it cannot hold. It is damaged: " GDL_COPY_AGAIN
             ".",
             walk.largest_count);
}
