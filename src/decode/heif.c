/* The primary picture of a HEIC or AVIF file, put together from its tiles.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/heif.h"

#include "decode/format.h"
#include "decode/heif-items.h"
#include "decode/picture.h"

#include <math.h>

#define IS(code, name) ((code) == GST_READ_UINT32_BE (name))

typedef struct {
  const GdlHeifItem *const *tiles;
  guint columns, rows;
  guint32 width, height; /* of what the tiles show; 0 is all */
  gsize file_size;
} Grid;

/* Empty where it has none. Of several, the first that begins with @start (nullable). */
static GdlBox
find_property (const GdlHeifItem *item, const gchar *type, const gchar *start)
{
  for (guint i = 0; i < item->properties->len; i++) {
    GdlBox box = g_array_index (item->properties, GdlBox, i);

    if (IS (box.type, type) && (!start || IS (gdl_box_read (&box, 4), start)))
      return box;
  }
  return (GdlBox){0};
}

/* NULL where the file does not have all of it. */
static AVPacket *
load_item (const GdlHeifItem *item, gsize file_size)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  for (guint i = 0; i < item->extents->len; i++) {
    const GdlBox *extent = &g_array_index (item->extents, GdlBox, i);

    if (extent->is_short || packet->size + extent->size > file_size ||
        av_grow_packet (packet, (gint)extent->size) < 0)
      return NULL;
    memcpy (packet->data + packet->size - extent->size, extent->data, extent->size);
  }
  return packet->size > 0 ? g_steal_pointer (&packet) : NULL;
}

/* A picture that is not a grid counts as its own only tile. */
static gboolean
find_grid (const GdlHeif *heif, Grid *grid, GError **error)
{
  const GdlHeifItem *item = heif->primary;
  const gboolean is_grid = IS (item->type, "grid");
  g_autoptr (AVPacket) packet = is_grid ? load_item (item, grid->file_size) : NULL;
  GdlBox box = packet ? (GdlBox){packet->data, packet->size} : find_property (item, "ispe", NULL);
  const guint32 head = gdl_box_read (&box, 4);
  const guint n_bytes = !is_grid || (head >> 16 & 1) ? 4 : 2;

  grid->tiles = is_grid ? (const GdlHeifItem *const *)item->inputs->pdata : &heif->primary;
  grid->rows = is_grid ? (head >> 8 & 255) + 1 : 1;
  grid->columns = is_grid ? (head & 255) + 1 : 1;
  grid->width = gdl_box_read (&box, n_bytes);
  grid->height = gdl_box_read (&box, n_bytes);
  if (is_grid && (!packet || box.is_short || item->inputs->len != grid->rows * grid->columns ||
                  g_ptr_array_find (item->inputs, NULL, NULL)))
    return gdl_picture_fail (NULL, error);
  return gdl_check_frame_size ((gint)MIN (grid->width, G_MAXINT),
                               (gint)MIN (grid->height, G_MAXINT), error);
}

static AVFrame *
decode_tile (const GdlHeifItem *item, gsize file_size, GError **error)
{
  const gboolean is_av1 = IS (item->type, "av01");
  const AVCodec *codec =
      is_av1 ? avcodec_find_decoder_by_name ("libdav1d") : avcodec_find_decoder (AV_CODEC_ID_HEVC);
  const GdlBox setup = find_property (item, is_av1 ? "av1C" : "hvcC", NULL);
  g_autoptr (AVPacket) packet = load_item (item, file_size);
  AVCodecContext *context;
  AVFrame *frame = NULL;

  if (!codec || (!is_av1 && !IS (item->type, "hvc1"))) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "there is no decoder for its picture, of the type '%s'. Convert it to JPEG or PNG.",
              av_fourcc2str (GUINT32_SWAP_LE_BE (item->type)));
    return NULL;
  }
  context = avcodec_alloc_context3 (codec);
  context->flags |= AV_CODEC_FLAG_UNALIGNED;
  context->max_pixels = GDL_MAX_FRAME_PIXELS + 128 * GDL_MAX_FRAME_SIDE;
  if (setup.size > 0 &&
      (context->extradata = av_mallocz (setup.size + AV_INPUT_BUFFER_PADDING_SIZE))) {
    memcpy (context->extradata, setup.data, setup.size);
    context->extradata_size = (gint)setup.size;
  }
  if (packet && avcodec_open2 (context, codec, NULL) >= 0)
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
    gdl_picture_fail_for_memory (error);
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
crop_to_aperture (AVFrame *frame, GdlBox clap, const gint32 *m)
{
  gdouble values[4], width, height;

  for (guint i = 0; i < G_N_ELEMENTS (values); i++) {
    values[i] = (gint32)gdl_box_read (&clap, 4);
    values[i] /= (gdouble)gdl_box_read (&clap, 4);
  }
  width = rint (values[m[0] == 0]);
  height = rint (values[m[0] != 0]);
  return crop (frame, floor ((frame->width - width) / 2 + m[0] * values[2] + m[1] * values[3]),
               floor ((frame->height - height) / 2 + m[3] * values[2] + m[4] * values[3]), width,
               height);
}

/* These are the only orientation: the file's EXIF may repeat it, and does not count. */
static gboolean
transform (AVFrame *frame, const GdlHeifItem *item, GstVideoOrientationMethod *orientation)
{
  gint32 m[9] = {[0] = 1, [4] = 1}; /* a display matrix */

  for (guint i = 0; i < item->properties->len; i++) {
    GdlBox box = g_array_index (item->properties, GdlBox, i);

    if (IS (box.type, "clap") && !crop_to_aperture (frame, box, m))
      return FALSE;
    for (guint turns = IS (box.type, "irot") ? gdl_box_read (&box, 1) & 3 : 0; turns > 0; turns--)
      memcpy (m, (gint32[]){m[1], -m[0], 0, m[4], -m[3]}, 5 * sizeof *m);
    if (IS (box.type, "imir")) {
      const guint axis = !(gdl_box_read (&box, 1) & 1);

      m[axis] = -m[axis];
      m[axis + 3] = -m[axis + 3];
    }
  }
  *orientation = gdl_orientation_from_matrix ((const guint8 *)m);
  return TRUE;
}

/* The container's statement overrules the bitstream's. */
static void
take_colour (AVFrame *frame, const GdlHeifItem *item)
{
  GdlBox nclx = find_property (item, "colr", "nclx");

  if (nclx.size < 7)
    return;
  frame->color_primaries = gdl_box_read (&nclx, 2);
  frame->color_trc = gdl_box_read (&nclx, 2);
  frame->colorspace = gdl_box_read (&nclx, 2);
  frame->color_range = gdl_box_read (&nclx, 1) >> 7 ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  frame->format = gdl_format_without_range (frame->format);
}

AVFrame *
gdl_heif_decode (const AVPacket *file, GstVideoOrientationMethod *orientation, GError **error)
{
  g_auto (GdlHeif) heif = {0};
  g_autoptr (AVFrame) frame = NULL;
  Grid grid = {.file_size = file->size};

  if (!gdl_heif_parse (&heif, file->data, file->size)) {
    gdl_picture_fail (NULL, error);
    return NULL;
  }
  if (!find_grid (&heif, &grid, error) || !(frame = decode_grid (&grid, error)))
    return NULL;
  take_colour (frame, grid.tiles[0]);
  take_colour (frame, heif.primary);
  if ((grid.width > 0 && !crop (frame, 0, 0, grid.width, grid.height)) ||
      !transform (frame, heif.primary, orientation)) {
    gdl_picture_fail (NULL, error);
    return NULL;
  }
  return g_steal_pointer (&frame);
}
