/* Parsing a JPEG file (ITU-T T.81): its segments, and whether it is a whole baseline picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/jpeg.h"

#include "decode/picture.h"

#include <libavutil/intreadwrite.h>

#define LONGEST_CODE 16
#define QUICK_BITS 11
#define COEFFICIENTS 64

/* Steps that take a block's count of coefficients to where no others can. */
#define END_OF_BLOCK 96
#define INVALID 192

/* More than the longest block, which is read before the end is looked for. */
#define PADDING 512

typedef struct {
  guint8 n_bits; /* of the code and the value after it */
  guint8 step;   /* the coefficients that it stands for */
} Symbol;

typedef struct {
  gboolean is_defined;
  Symbol quick[1 << QUICK_BITS];  /* by the next bits; zeros for a longer code */
  guint32 ends[LONGEST_CODE + 1]; /* by length: the first code that is none of that length */
  gint offsets[LONGEST_CODE + 1]; /* by length: from a code to its place in @symbols */
  Symbol symbols[256];
} Table;

typedef struct {
  Table tables[2][2];       /* for DC and for AC */
  const guint8 *components; /* three bytes each: its name, its sampling and its quantiser */
  guint n_components, width, height, interval;
  guint quantisers; /* a bit for each that is defined */
  guint n_blocks;   /* in a minimum coded unit */
  const Table *dc[6], *ac[6];
} Jpeg;

gboolean
gdl_jpeg_next_segment (GdlJpegSegment *segment, const guint8 *end)
{
  for (const guint8 *at = segment->data + segment->size;
       end - at >= 2 && (at = memchr (at, 0xff, end - at - 1)); at++) {
    const guint marker = at[1];
    gssize length;

    if (marker < GDL_JPEG_SOF0 || marker == 0xff ||
        (marker >= GDL_JPEG_RST0 && marker < GDL_JPEG_SOI))
      continue;
    if (marker == GDL_JPEG_SOI || marker == GDL_JPEG_EOI) {
      *segment = (GdlJpegSegment){marker, at + 2, 0};
      return TRUE;
    }
    length = end - at >= 4 ? AV_RB16 (at + 2) : 0;
    if (length < 2 || length > end - at - 2)
      break;
    *segment = (GdlJpegSegment){marker, at + 4, length - 2};
    return TRUE;
  }
  return FALSE;
}

gsize
gdl_jpeg_measure (const guint8 *file, gsize size)
{
  GdlJpegSegment segment = {.data = file};

  while (gdl_jpeg_next_segment (&segment, file + size))
    if (segment.marker == GDL_JPEG_EOI)
      return segment.data - file;
  return 0;
}

static Symbol
make_symbol (guint value, guint length, gboolean is_ac)
{
  const guint size = value & 15, run = value >> 4;

  if (is_ac ? size > 10 || (size == 0 && run != 0 && run != 15) : value > 11)
    return (Symbol){1, INVALID};
  return (Symbol){length + size, is_ac && value == 0 ? END_OF_BLOCK : run + 1};
}

/* The bytes that the table takes, or 0. */
static gsize
read_table (Jpeg *jpeg, const guint8 *data, gsize size)
{
  const guint8 *values = data + 1 + LONGEST_CODE;
  guint code = 0, count = 0;
  Table *table;

  if (size <= LONGEST_CODE || (data[0] & ~0x11))
    return 0;
  table = &jpeg->tables[data[0] >> 4][data[0] & 1];
  *table = (Table){TRUE};
  for (guint length = 1; length <= LONGEST_CODE; length++, code <<= 1) {
    if (code + data[length] >= 1U << length ||
        count + data[length] > MIN (G_N_ELEMENTS (table->symbols), size - 1 - LONGEST_CODE))
      return 0;
    table->offsets[length] = (gint)count - (gint)code;
    for (guint left = data[length]; left > 0; left--, code++, count++) {
      table->symbols[count] = make_symbol (values[count], length, data[0] >> 4);
      if (table->symbols[count].step == INVALID)
        return 0;
      for (guint i = 0; length <= QUICK_BITS && i < 1U << (QUICK_BITS - length); i++)
        table->quick[code << (QUICK_BITS - length) | i] = table->symbols[count];
    }
    table->ends[length] = code;
  }
  return 1 + LONGEST_CODE + count;
}

/* Gray, or YCbCr in 4:4:4, 4:2:2 or 4:2:0. Other names of components mean other colours. */
static gboolean
read_frame (Jpeg *jpeg, const guint8 *data, gsize size)
{
  const guint8 *parts = data + 6;

  if (jpeg->components || (size != 9 && size != 15) || data[0] != 8 || size != 6 + 3U * data[5])
    return FALSE;
  jpeg->height = AV_RB16 (data + 1);
  jpeg->width = AV_RB16 (data + 3);
  jpeg->n_components = data[5];
  jpeg->components = parts;
  if (jpeg->n_components == 1)
    return parts[1] == 0x11;
  return parts[0] <= 1 && parts[3] == parts[0] + 1 && parts[6] == parts[0] + 2 &&
         (parts[1] == 0x11 || parts[1] == 0x21 || parts[1] == 0x22) && parts[4] == 0x11 &&
         parts[7] == 0x11;
}

static gboolean
read_scan (Jpeg *jpeg, const guint8 *data, gsize size)
{
  if (!jpeg->components || size != 4 + 2 * jpeg->n_components || data[0] != jpeg->n_components ||
      memcmp (data + size - 3, "\0\x3f\0", 3) != 0)
    return FALSE;
  for (gsize i = 0; i < jpeg->n_components; i++) {
    const guint8 *part = jpeg->components + 3 * i, tables = data[2 + 2 * i];
    const Table *dc = &jpeg->tables[0][tables >> 4 & 1], *ac = &jpeg->tables[1][tables & 1];

    if (data[1 + 2 * i] != part[0] || (tables & ~0x11) || !dc->is_defined || !ac->is_defined ||
        part[2] > 3 || !(jpeg->quantisers >> part[2] & 1))
      return FALSE;
    for (guint left = (part[1] >> 4) * (part[1] & 15); left > 0; left--) {
      jpeg->dc[jpeg->n_blocks] = dc;
      jpeg->ac[jpeg->n_blocks++] = ac;
    }
  }
  return TRUE;
}

static gboolean
begins_with (const GdlJpegSegment *segment, const gchar *text)
{
  return segment->size >= strlen (text) && memcmp (segment->data, text, strlen (text)) == 0;
}

static gboolean
read_segment (Jpeg *jpeg, const GdlJpegSegment *segment)
{
  const guint8 *data = segment->data;
  gsize at = 0;

  switch (segment->marker) {
    case GDL_JPEG_SOF0:
      return read_frame (jpeg, data, segment->size);
    case GDL_JPEG_SOS:
      return read_scan (jpeg, data, segment->size);
    case GDL_JPEG_DHT:
      for (gsize used = 1; used && at < segment->size; at += used)
        used = read_table (jpeg, data + at, segment->size - at);
      return at == segment->size;
    case GDL_JPEG_DQT:
      for (; at < segment->size && data[at] <= 3; at += 1 + COEFFICIENTS)
        jpeg->quantisers |= 1U << data[at];
      return at == segment->size;
    case GDL_JPEG_DRI:
      jpeg->interval = segment->size == 2 ? AV_RB16 (data) : 0;
      return segment->size == 2;
    case GDL_JPEG_APP14:
      return !begins_with (segment, "Adobe") || (segment->size >= 12 && data[11] == 1) ||
             jpeg->n_components == 1;
    /* FFmpeg takes these for limited range, for fields, or for a picture that is bottom up. */
    case GDL_JPEG_COM:
      return !begins_with (segment, "CS=ITU601") && !begins_with (segment, "AVID") &&
             !begins_with (segment, "Intel(R) JPEG Library") && !begins_with (segment, "Metasoft");
    default:
      return segment->marker >> 4 == GDL_JPEG_APP0 >> 4;
  }
}

/* Copies coded data up to the next marker, without the zero that follows each 0xff. Gives the
 * marker, or 0. */
static guint
unstuff (const guint8 **from, const guint8 *end, guint8 *to, gsize *size)
{
  *size = 0;
  for (const guint8 *mark; end - *from >= 2 && (mark = memchr (*from, 0xff, end - *from - 1));) {
    const gsize count = mark - *from + (mark[1] == 0);

    memcpy (to + *size, *from, count);
    *size += count;
    *from = mark + 2;
    if (mark[1] != 0)
      return mark[1];
  }
  return 0;
}

typedef struct {
  const guint8 *next;
  guint64 bits; /* the next at the top */
  guint n_bits;
} Bits;

static Symbol
find_long_symbol (const Table *table, guint64 bits)
{
  for (guint length = QUICK_BITS + 1; length <= LONGEST_CODE; length++)
    if (bits >> (64 - length) < table->ends[length])
      return table->symbols[(gint)(bits >> (64 - length)) + table->offsets[length]];
  return (Symbol){1, INVALID};
}

/* It leaves at least 56 bits, which is enough for two symbols. */
static inline void
refill (Bits *in)
{
  in->bits |= AV_RB64 (in->next) >> in->n_bits;
  in->next += (63 - in->n_bits) >> 3;
  in->n_bits |= 56;
}

static inline guint
skip_symbol (Bits *in, const Table *table)
{
  Symbol symbol = table->quick[in->bits >> (64 - QUICK_BITS)];

  if (G_UNLIKELY (symbol.n_bits == 0))
    symbol = find_long_symbol (table, in->bits);
  in->bits <<= symbol.n_bits;
  in->n_bits -= symbol.n_bits;
  return symbol.step;
}

/* Whether @data is exactly that many minimum coded units. */
static gboolean
has_units (const Jpeg *jpeg, const guint8 *data, gsize size, guint n_units)
{
  Bits in = {data};
  gssize spare_bits = 0;

  for (; n_units > 0; n_units--) {
    for (guint block = 0; block < jpeg->n_blocks; block++) {
      const Table *ac = jpeg->ac[block];
      guint count;

      refill (&in);
      count = skip_symbol (&in, jpeg->dc[block]);
      while (count < COEFFICIENTS && (count += skip_symbol (&in, ac)) < COEFFICIENTS) {
        refill (&in);
        count += skip_symbol (&in, ac);
      }
      spare_bits = 8 * (data + size - in.next) + in.n_bits;
      if (spare_bits < 0 || count >= INVALID || (count > COEFFICIENTS && count < END_OF_BLOCK))
        return FALSE;
    }
  }
  return spare_bits < 8;
}

/* The end of the picture, or NULL. */
static const guint8 *
count_blocks (const Jpeg *jpeg, const guint8 *from, const guint8 *end)
{
  const guint across = 8 * (jpeg->components[1] >> 4), down = 8 * (jpeg->components[1] & 15);
  guint left = ((jpeg->width + across - 1) / across) * ((jpeg->height + down - 1) / down);
  g_autofree guint8 *data = g_malloc (end - from + PADDING);

  for (guint number = 0; left > 0; number++) {
    const guint n_units = jpeg->interval ? MIN (jpeg->interval, left) : left;
    gsize size;

    left -= n_units;
    if (unstuff (&from, end, data, &size) != (left ? GDL_JPEG_RST0 + number % 8 : GDL_JPEG_EOI))
      return NULL;
    memset (data + size, 0, PADDING);
    if (!has_units (jpeg, data, size, n_units))
      return NULL;
  }
  return from;
}

gsize
gdl_jpeg_check_baseline (const guint8 *file, gsize size, GdlFrameFormat *format)
{
  static const GdlColour colour = {AVCOL_SPC_BT470BG, AVCOL_TRC_UNSPECIFIED, AVCOL_PRI_UNSPECIFIED,
                                   TRUE};
  g_autofree Jpeg *jpeg = g_new0 (Jpeg, 1);
  GdlJpegSegment segment = {.data = file, .size = 2};
  GdlTrack track = {.frame_rate = {0, 1}};
  const guint8 *end;

  if (size < 4 || AV_RB16 (file) != (0xff00 | GDL_JPEG_SOI))
    return 0;
  while (segment.marker != GDL_JPEG_SOS) {
    end = segment.data + segment.size;
    if (!gdl_jpeg_next_segment (&segment, file + size) || segment.data != end + 4 ||
        !read_segment (jpeg, &segment))
      return 0;
  }
  if (jpeg->width == 0 || jpeg->height == 0 ||
      !gdl_check_frame_size ((gint)jpeg->width, (gint)jpeg->height, NULL) ||
      !(end = count_blocks (jpeg, segment.data + segment.size, file + size)))
    return 0;
  *format = (GdlFrameFormat){jpeg->n_blocks == 1   ? GST_VIDEO_FORMAT_GRAY8
                             : jpeg->n_blocks == 3 ? GST_VIDEO_FORMAT_Y444
                             : jpeg->n_blocks == 4 ? GST_VIDEO_FORMAT_Y42B
                                                   : GST_VIDEO_FORMAT_I420,
                             (gint)jpeg->width, (gint)jpeg->height};
  track.orientation = gdl_exif_find_orientation (AV_CODEC_ID_MJPEG, file, size);
  gdl_frame_format_complete (format, &track, colour, (AVRational){1, 1});
  return end - file;
}
