/* The primary picture of a HEIC or AVIF file (ISO/IEC 23008-12), put together from its tiles.
 *
 * Upstream fault: libavformat lists a grid's tiles, but not how the grid is cropped, turned and
 * mirrored. Needed for FFmpeg 7.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/mov.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/picture.h"

#include "decode/format.h"

#include <libavutil/intreadwrite.h>
#include <math.h>

#define IS(code, name) ((code) == AV_RB32 (name))

/* Each is several times what the largest picture needs in the smallest tiles that phones use. */
#define MOST_ITEMS 16384
#define MOST_EXTENTS 256

/* Bytes of the file. Reading beyond their end gives zeros, and sets @is_short. */
typedef struct {
  const guint8 *data;
  gsize size;
  guint32 type; /* as from MKBETAG() */
  gboolean is_short;
} Box;

typedef struct {
  guint32 type;
  GArray *properties; /* of Box, in the order in which they apply */
  GArray *extents;    /* of Box: its data */
  GPtrArray *inputs;  /* the items that it is derived from */
} Item;

typedef struct {
  const Item *primary;
  const Item *const *tiles;
  guint columns, rows;
  guint32 width, height; /* of what the tiles show; 0 is all */
  gsize file_size;
} Grid;

/* The next number, of up to 8 bytes. */
static guint64
read_number (Box *box, guint n_bytes)
{
  guint64 value = 0;

  box->is_short |= n_bytes > box->size;
  for (; !box->is_short && n_bytes > 0; n_bytes--, box->size--)
    value = value << 8 | *box->data++;
  return value;
}

static gboolean
next_box (Box *parent, Box *box)
{
  const gsize before = parent->size;
  guint64 size = read_number (parent, 4);
  const guint32 type = read_number (parent, 4);

  size = size == 1 ? read_number (parent, 8) : size == 0 ? before : size;
  if (parent->is_short || size > before || size < before - parent->size)
    return FALSE;
  *box = (Box){parent->data, size - (before - parent->size), type};
  parent->data += box->size;
  parent->size -= box->size;
  return TRUE;
}

/* Empty where there is none. */
static Box
find_box (Box parent, const gchar *type)
{
  for (Box box; next_box (&parent, &box);)
    if (IS (box.type, type))
      return box;
  return (Box){0};
}

static guint
read_version (Box *box)
{
  return read_number (box, 4) >> 24;
}

/* NULL for a number that the file does not list. */
static Item *
read_item (GHashTable *items, Box *box, gboolean is_long)
{
  return g_hash_table_lookup (items, GUINT_TO_POINTER (read_number (box, is_long ? 4 : 2)));
}

static void
item_free (gpointer data)
{
  Item *item = data;

  g_array_unref (item->properties);
  g_array_unref (item->extents);
  g_ptr_array_unref (item->inputs);
  g_free (item);
}

static void
list_items (GHashTable *items, Box iinf)
{
  read_number (&iinf, read_version (&iinf) ? 4 : 2);
  for (Box infe; g_hash_table_size (items) < MOST_ITEMS && next_box (&iinf, &infe);) {
    const guint number = read_number (&infe, read_version (&infe) > 2 ? 4 : 2);
    Item *item = g_new (Item, 1);

    /* The type follows two bytes that tell how the item is protected. */
    *item = (Item){(guint32)read_number (&infe, 6), g_array_new (FALSE, FALSE, sizeof (Box)),
                   g_array_new (FALSE, FALSE, sizeof (Box)), g_ptr_array_new ()};
    g_hash_table_insert (items, GUINT_TO_POINTER (number), item);
  }
}

/* An extent beyond the end of the file is marked as short. */
static gboolean
locate_items (GHashTable *items, Box iloc, Box file, Box idat)
{
  const guint version = read_version (&iloc), sizes = read_number (&iloc, 2);
  const guint64 n_items = read_number (&iloc, version > 1 ? 4 : 2);

  for (guint i = 0; i < MIN (n_items, MOST_ITEMS) && !iloc.is_short; i++) {
    Item *item = read_item (items, &iloc, version > 1);
    const Box *from = version > 0 && (read_number (&iloc, 2) & 15) == 1 ? &idat : &file;
    const gboolean is_elsewhere = read_number (&iloc, 2) != 0;
    const guint64 base = read_number (&iloc, sizes >> 4 & 15);
    const guint n_extents = read_number (&iloc, 2);

    if (n_extents > MOST_EXTENTS)
      return FALSE;
    for (guint j = 0; j < n_extents; j++) {
      Box extent = {.is_short = TRUE};
      guint64 offset, length;

      read_number (&iloc, version > 0 ? sizes & 15 : 0);
      offset = base + read_number (&iloc, sizes >> 12);
      length = read_number (&iloc, sizes >> 8 & 15);
      if (!is_elsewhere && offset < from->size && length <= from->size - offset)
        extent = (Box){from->data + offset, length ? length : from->size - offset};
      if (item && item->extents->len < MOST_EXTENTS)
        g_array_append_val (item->extents, extent);
    }
  }
  return !iloc.is_short;
}

static void
link_items (GHashTable *items, Box iref)
{
  const gboolean is_long = read_version (&iref) > 0;

  for (Box link; next_box (&iref, &link);) {
    Item *item = read_item (items, &link, is_long);

    if (item && IS (link.type, "dimg"))
      for (guint left = read_number (&link, 2); left > 0 && !link.is_short; left--)
        g_ptr_array_add (item->inputs, read_item (items, &link, is_long));
  }
}

static void
assign_properties (GHashTable *items, Box ipma, const GArray *properties)
{
  const guint32 head = read_number (&ipma, 4);

  for (guint64 n_items = read_number (&ipma, 4); n_items > 0 && !ipma.is_short; n_items--) {
    Item *item = read_item (items, &ipma, head >> 24 > 0);

    for (guint left = read_number (&ipma, 1); left > 0; left--) {
      const guint place =
          head & 1 ? read_number (&ipma, 2) & 0x7fff : read_number (&ipma, 1) & 0x7f;

      if (item && item->properties->len < G_MAXUINT8 && place > 0 && place <= properties->len)
        g_array_append_val (item->properties, g_array_index (properties, Box, place - 1));
    }
  }
}

/* Fills @items, by their numbers, which then point into @data. Gives the primary one, or NULL for
 * damage. */
static const Item *
parse (GHashTable *items, const guint8 *data, gsize size)
{
  g_autoptr (GArray) properties = g_array_new (FALSE, FALSE, sizeof (Box));
  const Box file = {data, size};
  Box meta = find_box (file, "meta"), pitm, iprp, ipco, box;

  read_version (&meta);
  list_items (items, find_box (meta, "iinf"));
  link_items (items, find_box (meta, "iref"));
  iprp = find_box (meta, "iprp");
  for (ipco = find_box (iprp, "ipco"); properties->len < G_MAXINT16 && next_box (&ipco, &box);)
    g_array_append_val (properties, box);
  while (next_box (&iprp, &box))
    if (IS (box.type, "ipma"))
      assign_properties (items, box, properties);
  pitm = find_box (meta, "pitm");
  if (!locate_items (items, find_box (meta, "iloc"), file, find_box (meta, "idat")))
    return NULL;
  return read_item (items, &pitm, read_version (&pitm) > 0);
}

/* Empty where it has none. Of several, the first that begins with @start (nullable). */
static Box
find_property (const Item *item, const gchar *type, const gchar *start)
{
  for (guint i = 0; i < item->properties->len; i++) {
    Box box = g_array_index (item->properties, Box, i);

    if (IS (box.type, type) && (!start || IS (read_number (&box, 4), start)))
      return box;
  }
  return (Box){0};
}

/* NULL where the file does not have all of it. */
static AVPacket *
load_item (const Item *item, gsize file_size)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  for (guint i = 0; i < item->extents->len; i++) {
    const Box *extent = &g_array_index (item->extents, Box, i);

    if (extent->is_short || packet->size + extent->size > file_size ||
        av_grow_packet (packet, (gint)extent->size) < 0)
      return NULL;
    memcpy (packet->data + packet->size - extent->size, extent->data, extent->size);
  }
  return packet->size > 0 ? g_steal_pointer (&packet) : NULL;
}

/* A picture that is not a grid counts as its own only tile. */
static gboolean
find_grid (Grid *grid, GError **error)
{
  const Item *item = grid->primary;
  const gboolean is_grid = IS (item->type, "grid");
  g_autoptr (AVPacket) packet = is_grid ? load_item (item, grid->file_size) : NULL;
  Box box = packet ? (Box){packet->data, packet->size} : find_property (item, "ispe", NULL);
  const guint32 head = read_number (&box, 4);
  const guint n_bytes = !is_grid || (head >> 16 & 1) ? 4 : 2;

  grid->tiles = is_grid ? (const Item *const *)item->inputs->pdata : &grid->primary;
  grid->rows = is_grid ? (head >> 8 & 255) + 1 : 1;
  grid->columns = is_grid ? (head & 255) + 1 : 1;
  grid->width = read_number (&box, n_bytes);
  grid->height = read_number (&box, n_bytes);
  if (is_grid && (!packet || box.is_short || item->inputs->len != grid->rows * grid->columns ||
                  g_ptr_array_find (item->inputs, NULL, NULL)))
    return gdl_picture_fail (NULL, error);
  return gdl_check_frame_size ((gint)MIN (grid->width, G_MAXINT),
                               (gint)MIN (grid->height, G_MAXINT), error);
}

static AVFrame *
decode_tile (const Item *item, gsize file_size, GError **error)
{
  const gboolean is_av1 = IS (item->type, "av01");
  const Box setup = find_property (item, is_av1 ? "av1C" : "hvcC", NULL);
  g_autoptr (AVPacket) packet = load_item (item, file_size);
  AVCodecContext *context =
      is_av1 || IS (item->type, "hvc1")
          ? gdl_codec_context_new (is_av1 ? AV_CODEC_ID_AV1 : AV_CODEC_ID_HEVC)
          : NULL;
  AVFrame *frame = NULL;

  if (!context) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "there is no decoder for its picture, of the type '%s'. Convert it to JPEG or PNG.",
              av_fourcc2str (GUINT32_SWAP_LE_BE (item->type)));
    return NULL;
  }
  if (setup.size > 0 &&
      (context->extradata = av_mallocz (setup.size + AV_INPUT_BUFFER_PADDING_SIZE))) {
    memcpy (context->extradata, setup.data, setup.size);
    context->extradata_size = (gint)setup.size;
  }
  if (packet && avcodec_open2 (context, NULL, NULL) >= 0)
    frame = gdl_picture_decode_packet (context, packet, error);
  else
    gdl_picture_fail (NULL, error);
  avcodec_free_context (&context);
  return frame;
}

/* Each row and column must show something, which bounds the work by the stated size. */
static AVFrame *
make_canvas (const Grid *grid, const AVFrame *tile, GError **error)
{
  g_autoptr (AVFrame) canvas = av_frame_alloc ();

  canvas->format = tile->format;
  canvas->width = tile->width * (gint)grid->columns;
  canvas->height = tile->height * (gint)grid->rows;
  if ((gint)grid->width <= canvas->width - tile->width ||
      (gint)grid->height <= canvas->height - tile->height) {
    gdl_picture_fail (NULL, error);
    return NULL;
  }
  if (av_frame_copy_props (canvas, tile) < 0 || av_frame_get_buffer (canvas, 0) < 0) {
    gdl_fail_to_allocate (error);
    return NULL;
  }
  return g_steal_pointer (&canvas);
}

static gboolean
place_tile (AVFrame *canvas, const Grid *grid, guint number, const AVFrame *tile, GError **error)
{
  g_autoptr (AVFrame) part = av_frame_clone (canvas);

  part->crop_left = (gsize)tile->width * (number % grid->columns);
  part->crop_top = (gsize)tile->height * (number / grid->columns);
  return (tile->width * (gint)grid->columns == canvas->width &&
          tile->height * (gint)grid->rows == canvas->height &&
          av_frame_apply_cropping (part, AV_FRAME_CROP_UNALIGNED) >= 0 &&
          av_frame_copy (part, tile) >= 0) ||
         gdl_picture_fail (NULL, error);
}

static AVFrame *
decode_grid (const Grid *grid, GError **error)
{
  g_autoptr (AVFrame) canvas = NULL;

  if (grid->rows * grid->columns == 1)
    return decode_tile (grid->tiles[0], grid->file_size, error);
  for (guint i = 0; i < grid->rows * grid->columns; i++) {
    g_autoptr (AVFrame) tile = decode_tile (grid->tiles[i], grid->file_size, error);

    if (!tile || (!canvas && !(canvas = make_canvas (grid, tile, error))) ||
        !place_tile (canvas, grid, i, tile, error))
      return NULL;
  }
  return g_steal_pointer (&canvas);
}

static gboolean
crop (AVFrame *frame, gdouble left, gdouble top, gdouble width, gdouble height)
{
  if (!(left >= 0 && top >= 0 && width >= 1 && height >= 1 && left + width <= frame->width &&
        top + height <= frame->height))
    return FALSE;
  frame->crop_left = (gsize)left;
  frame->crop_top = (gsize)top;
  frame->crop_right = frame->width - (gsize)(left + width);
  frame->crop_bottom = frame->height - (gsize)(top + height);
  return av_frame_apply_cropping (frame, AV_FRAME_CROP_UNALIGNED) >= 0;
}

/* The box has a size and an offset from the middle, in the picture as @m has turned it so far. */
static gboolean
crop_to_aperture (AVFrame *frame, Box clap, const gint32 *m)
{
  gdouble values[4], width, height;

  for (guint i = 0; i < G_N_ELEMENTS (values); i++) {
    values[i] = (gint32)read_number (&clap, 4);
    values[i] /= (gdouble)read_number (&clap, 4);
  }
  width = rint (values[m[0] == 0]);
  height = rint (values[m[0] != 0]);
  return crop (frame, floor ((frame->width - width) / 2 + m[0] * values[2] + m[1] * values[3]),
               floor ((frame->height - height) / 2 + m[3] * values[2] + m[4] * values[3]), width,
               height);
}

/* These are the only orientation: the file's EXIF may repeat it, and does not count. */
static gboolean
transform (AVFrame *frame, const Item *item, GstVideoOrientationMethod *orientation)
{
  gint32 m[9] = {[0] = 1, [4] = 1}; /* a display matrix */

  for (guint i = 0; i < item->properties->len; i++) {
    Box box = g_array_index (item->properties, Box, i);

    if (IS (box.type, "clap") && !crop_to_aperture (frame, box, m))
      return FALSE;
    for (guint quarters = IS (box.type, "irot") ? read_number (&box, 1) & 3 : 0; quarters > 0;
         quarters--)
      memcpy (m, (gint32[]){m[1], -m[0], 0, m[4], -m[3]}, 5 * sizeof *m);
    if (IS (box.type, "imir")) {
      const guint axis = !(read_number (&box, 1) & 1);

      m[axis] = -m[axis];
      m[axis + 3] = -m[axis + 3];
    }
  }
  *orientation = gdl_orientation_from_matrix ((const guint8 *)m);
  return TRUE;
}

/* The container's statement overrules the bitstream's. */
static void
take_colour (AVFrame *frame, const Item *item)
{
  Box nclx = find_property (item, "colr", "nclx");

  if (nclx.size < 7)
    return;
  frame->color_primaries = read_number (&nclx, 2);
  frame->color_trc = read_number (&nclx, 2);
  frame->colorspace = read_number (&nclx, 2);
  frame->color_range = read_number (&nclx, 1) >> 7 ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  frame->format = gdl_format_without_range (frame->format);
}

AVFrame *
gdl_heif_decode (const AVPacket *file, GstVideoOrientationMethod *orientation, GError **error)
{
  g_autoptr (GHashTable) items = g_hash_table_new_full (NULL, NULL, NULL, item_free);
  g_autoptr (AVFrame) frame = NULL;
  Grid grid = {parse (items, file->data, file->size), .file_size = file->size};

  if (!grid.primary) {
    gdl_picture_fail (NULL, error);
    return NULL;
  }
  if (!find_grid (&grid, error) || !(frame = decode_grid (&grid, error)))
    return NULL;
  take_colour (frame, grid.tiles[0]);
  take_colour (frame, grid.primary);
  if ((grid.width > 0 && !crop (frame, 0, 0, grid.width, grid.height)) ||
      !transform (frame, grid.primary, orientation)) {
    gdl_picture_fail (NULL, error);
    return NULL;
  }
  return g_steal_pointer (&frame);
}
