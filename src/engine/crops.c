/* The parts of a frame that a model looks at.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/crops.h"

#include "common/text.h"
#include "meta/tensors.h"

#include <gst/analytics/analytics.h>
#include <math.h>

static gboolean
parse_tiles (GdlCropper *cropper, const gchar *text, GError **error)
{
  g_auto (GStrv) sides = g_regex_split_simple ("\\s*[xX×]\\s*", text, 0, 0);
  guint64 columns = 0, rows = 0;

  if (!sides || g_strv_length (sides) != 2 ||
      !g_ascii_string_to_unsigned (g_strchug (sides[0]), 10, 1, GDL_MAX_TILES, &columns, NULL) ||
      !g_ascii_string_to_unsigned (g_strchomp (sides[1]), 10, 1, GDL_MAX_TILES, &rows, NULL) ||
      columns * rows > GDL_MAX_TILES)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "tiles is '%s'. Give COLUMNSxROWS, such as 3x2, for at most %d tiles.", text,
                     GDL_MAX_TILES);
  cropper->columns = (guint)columns;
  cropper->rows = (guint)rows;
  cropper->takes_tiles = columns * rows > 1;
  return TRUE;
}

gboolean
gdl_regions_parse (const gchar *text, GStrv *labels, GError **error)
{
  g_strfreev (*labels);
  *labels = gdl_text_split (text);
  if (!**labels)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "regions is '%s'. Give labels with commas between them, or *.", text);
  if (g_strv_contains ((const gchar *const *)*labels, "*"))
    g_clear_pointer (labels, g_strfreev);
  return TRUE;
}

static gboolean
check_combination (const GdlCropper *cropper, const GdlSetup *setup, GError **error)
{
  const gboolean tiles = cropper->takes_tiles, regions = cropper->takes_regions;

  if (tiles && regions)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Both tiles and regions are set. Put tiles on the detector, and regions on a "
                     "second dlpackinfer.");
  if ((tiles || regions) &&
      (setup->model->n_inputs > 1 || gdl_settings_is_stated (setup->settings, "inputs")))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s needs a model whose only input is the picture. Leave out either it or "
                     "inputs.",
                     tiles ? "tiles" : "regions");
  if (tiles && (setup->decode.head == GDL_HEAD_NONE || gdl_head_gives_tensor (setup->decode.head) ||
                setup->attach == GDL_CHOICE_YES))
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "Raw outputs, embeddings and depth maps of tiles cannot be merged. Set postprocess to the "
        "model's kind, and leave out attach-tensors=always.");
  return TRUE;
}

GdlCropper *
gdl_cropper_new (const GdlSetup *setup, GError **error)
{
  g_autoptr (GdlCropper) cropper = g_new0 (GdlCropper, 1);
  const gchar *tiles, *regions;

  cropper->counter = gdl_copy_counter_ref (setup->counter);
  cropper->crops = g_array_new (FALSE, FALSE, sizeof (GdlCrop));
  if (!setup->model)
    return g_steal_pointer (&cropper);

  tiles = gdl_settings_get_string (setup->settings, "tiles");
  regions = gdl_settings_get_string (setup->settings, "regions");
  cropper->overlap = gdl_settings_get_double (setup->settings, "tile-overlap");
  cropper->takes_regions = regions != NULL;
  cropper->annotations = regions ? gdl_annotations_new () : NULL;
  if ((tiles && !parse_tiles (cropper, tiles, error)) ||
      (regions && !gdl_regions_parse (regions, &cropper->labels, error)) ||
      !check_combination (cropper, setup, error))
    return NULL;
  return g_steal_pointer (&cropper);
}

void
gdl_cropper_free (GdlCropper *cropper)
{
  g_clear_pointer (&cropper->annotations, gdl_annotations_free);
  g_strfreev (cropper->labels);
  g_array_unref (cropper->crops);
  gdl_copy_counter_unref (cropper->counter);
  g_free (cropper);
}

/* Tile @index of @count along a side of @length. All are of one size, so that they share a batch.
 */
static void
place_tile (gint length, guint count, guint index, gdouble overlap, gint *start, gint *size)
{
  *size = MIN ((gint)ceil (length / (count - (count - 1) * overlap)), length);
  *start += count > 1 ? (gint)lround ((gdouble)(length - *size) * index / (count - 1)) : 0;
}

static void
list_tiles (GdlCropper *cropper, GdlRect picture, GstVideoOrientationMethod orientation)
{
  const gboolean transpose = gdl_turn_of (orientation).transpose;
  const guint columns = transpose ? cropper->rows : cropper->columns,
              rows = transpose ? cropper->columns : cropper->rows;

  for (guint i = 0; i < columns * rows; i++) {
    GdlCrop tile = {picture};

    place_tile (picture.width, columns, i % columns, cropper->overlap, &tile.area.x,
                &tile.area.width);
    place_tile (picture.height, rows, i / columns, cropper->overlap, &tile.area.y,
                &tile.area.height);
    g_array_append_val (cropper->crops, tile);
  }
}

static gint
to_pixel (gdouble value)
{
  return (gint)CLAMP (round (value), G_MININT, G_MAXINT);
}

/* The upright rectangle around a rotated box. */
static GdlRect
enclose (const GdlObject *object)
{
  const GdlRect box = object->box;
  gdouble along, across, width, height;

  if (object->rotation == 0 || !isfinite (object->rotation) || box.width <= 0 || box.height <= 0)
    return box;
  along = fabs (cos ((gdouble)object->rotation));
  across = fabs (sin ((gdouble)object->rotation));
  width = box.width * along + box.height * across;
  height = box.width * across + box.height * along;
  return (GdlRect){to_pixel (box.x + (box.width - width) / 2),
                   to_pixel (box.y + (box.height - height) / 2), to_pixel (width),
                   to_pixel (height)};
}

static void
list_regions (GdlCropper *cropper, GstBuffer *buffer, GdlRect picture, guint *skipped)
{
  const GArray *objects = cropper->annotations->objects;

  if (!gst_buffer_get_analytics_relation_meta (buffer) && !gdl_buffer_is_skipped (buffer))
    gdl_copy_counter_warn_once (
        cropper->counter,
        "regions is set, but a frame came that no detector has seen, so the model "
        "did not run on it. Put a dlpackinfer that finds boxes upstream.");
  gdl_annotations_read (cropper->annotations, buffer);
  for (guint i = 0; i < objects->len; i++) {
    const GdlObject *object = &g_array_index (objects, GdlObject, i);
    GdlCrop region = {.object = object->id,
                      .label = object->label,
                      .has_track = object->is_tracked,
                      .track = object->track};

    if (cropper->labels && !g_strv_contains ((const gchar *const *)cropper->labels, object->label))
      continue;
    if (cropper->crops->len == GDL_MAX_REGIONS)
      gdl_copy_counter_warn_once (
          cropper->counter,
          "A frame has more than " G_STRINGIFY (
              GDL_MAX_REGIONS) " regions, and "
                               "the rest are skipped. Raise the detector's threshold.");
    if (cropper->crops->len < GDL_MAX_REGIONS &&
        gdl_rect_intersect (enclose (object), picture, &region.area))
      g_array_append_val (cropper->crops, region);
    else
      ++*skipped;
  }
}

const GArray *
gdl_cropper_list (GdlCropper *cropper, GstBuffer *buffer, GdlRect picture,
                  GstVideoOrientationMethod orientation, guint *skipped)
{
  const GdlCrop whole = {picture};

  g_array_set_size (cropper->crops, 0);
  if (cropper->takes_regions) {
    list_regions (cropper, buffer, picture, skipped);
    return cropper->crops;
  }
  /* Beside tiles too, for the objects that are larger than their overlap. */
  g_array_append_val (cropper->crops, whole);
  if (cropper->takes_tiles)
    list_tiles (cropper, picture, orientation);
  return cropper->crops;
}
