/* Whether a file ends before its container says that it does.
 *
 * Comparing the last frame with the stated duration would accuse every file whose sound outlasts
 * its pictures. The sizes of the outermost chunks are exact.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/truncation.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADER_SIZE 16
#define TS_PACKET_SIZE 188
#define TS_SYNC_BYTE 0x47
#define EBML_ID 0x1A45DFA3

/* Returns the distance from the chunk with @header to the next, or 0 where it is not a chunk. */
typedef guint64 (*MeasureFunc) (const guint8 *header);

static guint64
measure_box (const guint8 *header)
{
  const guint32 size = GST_READ_UINT32_BE (header);

  /* Phones append data of their own, which is no box. */
  for (guint i = 4; i < 8; i++)
    if (!g_ascii_islower (header[i]))
      return 0;
  return size == 1 ? GST_READ_UINT64_BE (header + 8) : size;
}

/* The largest size is what is written to a pipe, where the real one is not known. */
static guint64
measure_riff (const guint8 *header)
{
  const guint32 size = GST_READ_UINT32_LE (header + 4);

  return memcmp (header, "RIFF", 4) == 0 && size != G_MAXUINT32 ? size + (guint64)8 : 0;
}

/* The leading zeros of an EBML number give its length. */
static guint
measure_number (guint8 first)
{
  return first ? 9 - g_bit_storage (first) : 0;
}

/* A recording that was never finished has elements of unknown size, which are stepped into. */
static guint64
measure_element (const guint8 *header)
{
  const guint id_length = measure_number (header[0]);
  const guint size_length = id_length && id_length <= 4 ? measure_number (header[id_length]) : 0;
  const guint64 unknown = (G_GUINT64_CONSTANT (1) << (7 * size_length)) - 1;
  guint64 size = 0;

  if (!size_length)
    return 0;
  for (guint i = 0; i < size_length; i++)
    size = size << 8 | header[id_length + i];
  size &= unknown;
  return id_length + size_length + (size == unknown ? 0 : size);
}

static gboolean
read_header (gint file, guint64 offset, guint8 *header)
{
  memset (header, 0, HEADER_SIZE);
  return pread (file, header, HEADER_SIZE, (off_t)offset) > 0;
}

static gboolean
last_chunk_overruns (gint file, guint64 file_size, MeasureFunc measure)
{
  guint8 header[HEADER_SIZE];
  guint64 offset = 0;
  guint64 size;

  while (read_header (file, offset, header) && (size = measure (header)) > 0) {
    if (size > file_size - offset)
      return TRUE;
    offset += size;
  }
  return FALSE;
}

static gboolean
is_transport_stream (gint file)
{
  guint8 header[HEADER_SIZE];

  for (guint64 packet = 0; packet < 4; packet++)
    if (!read_header (file, packet * TS_PACKET_SIZE, header) || header[0] != TS_SYNC_BYTE)
      return FALSE;
  return TRUE;
}

gboolean
gdl_file_is_cut_short (const gchar *path)
{
  g_autofd gint file = open (path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  guint8 header[HEADER_SIZE];
  struct stat status;

  if (file < 0 || fstat (file, &status) != 0 || !S_ISREG (status.st_mode) ||
      !read_header (file, 0, header))
    return FALSE;
  if (memcmp (header + 4, "ftyp", 4) == 0 || memcmp (header + 4, "moov", 4) == 0)
    return last_chunk_overruns (file, status.st_size, measure_box);
  if (GST_READ_UINT32_BE (header) == EBML_ID)
    return last_chunk_overruns (file, status.st_size, measure_element);
  if (memcmp (header + 8, "AVI ", 4) == 0)
    return last_chunk_overruns (file, status.st_size, measure_riff);
  return is_transport_stream (file) && status.st_size % TS_PACKET_SIZE != 0;
}
