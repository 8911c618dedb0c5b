/* What dlpackoverlay does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/overlay.h"

#include "common/text.h"
#include "draw/render-target.h"
#include "draw/renderer.h"
#include "draw/zones.h"
#include "meta/tensors.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdraw", "Drawing on frames")

/* Labels that never repeat, such as number plates, would fill memory. */
#define MOST_ATLAS_BYTES (8 << 20)

struct GdlOverlay {
  GdlOverlayOptions options; /* without the blur's labels */
  GdlDevice *device;
  GdlStream stream;
  GdlCopyCounter *counter;
  GdlAnnotations *annotations;
  GdlBlur blur;
  GdlDisplayList *list;
  GdlTargetPool *copies;
  GdlRenderer *on_device, *on_host;
  GdlFont *font;
};

GdlOverlay *
gdl_overlay_new (GdlDevice *device, GdlCopyCounter *counter, GError **error)
{
  GdlOverlay *overlay;
  GdlStream stream;

  if (!gdl_stream_new (device, &stream, error))
    return NULL;
  overlay = g_new (GdlOverlay, 1);
  *overlay = (GdlOverlay){.device = device,
                          .stream = stream,
                          .counter = gdl_copy_counter_ref (counter),
                          .annotations = gdl_annotations_new (),
                          .blur = {counter, gdl_text_split (NULL), g_hash_table_new (NULL, NULL)},
                          .list = gdl_display_list_new (),
                          .on_device = gdl_renderer_new (device, stream),
                          .on_host = gdl_renderer_new (gdl_device_get_host (), NULL)};
  return overlay;
}

void
gdl_overlay_configure (GdlOverlay *overlay, const GdlOverlayOptions *options,
                       GdlBlurSources sources)
{
  const gchar *font = g_strcmp0 (options->font, "built-in") ? options->font : NULL;

  if (g_strcmp0 (font, overlay->options.font) != 0)
    g_clear_pointer (&overlay->font, gdl_font_free);
  g_free (overlay->options.font);
  overlay->options = *options;
  overlay->options.font = g_strdup (font);
  overlay->options.blur = NULL;
  g_strfreev (overlay->blur.labels);
  overlay->blur.labels = gdl_text_split (options->blur);
  overlay->blur.sources = sources;
}

void
gdl_overlay_free (GdlOverlay *overlay)
{
  g_clear_pointer (&overlay->font, gdl_font_free);
  gdl_renderer_free (overlay->on_host);
  gdl_renderer_free (overlay->on_device);
  g_clear_pointer (&overlay->copies, gdl_target_pool_free);
  gdl_display_list_free (overlay->list);
  g_strfreev (overlay->blur.labels);
  g_hash_table_unref (overlay->blur.seen);
  gdl_annotations_free (overlay->annotations);
  gdl_copy_counter_unref (overlay->counter);
  gdl_stream_free (overlay->device, overlay->stream);
  g_free (overlay->options.font);
  g_free (overlay);
}

static GdlFont *
get_font (GdlOverlay *overlay, GdlRect picture, GdlTurn turn)
{
  const gint shown_width = turn.transpose ? picture.height : picture.width;
  const gint size = overlay->options.font_size
                        ? (gint)overlay->options.font_size
                        : CLAMP (MIN (picture.width, picture.height) / 40, 13, 200);
  /* Room is left for a track's id and a score. */
  const gint widest = CLAMP (MAX (shown_width - 7 * size, shown_width / 2), 1, 20 * size);

  if (overlay->font && size == overlay->font->size && widest == overlay->font->widest &&
      overlay->font->atlas.bytes->len < MOST_ATLAS_BYTES)
    return overlay->font;
  g_clear_pointer (&overlay->font, gdl_font_free);
  overlay->font = gdl_font_new (overlay->options.font, size, widest);
  if (overlay->options.font && !overlay->font->layout)
    gdl_copy_counter_warn_once (
        overlay->counter,
        "No font is installed, so labels are drawn in a built-in one that has "
        "only ASCII. Install one, such as fonts-dejavu-core, or set font=built-in.");
  return overlay->font;
}

/* On HDR video, white is the signal level that ITU-R BT.2408 gives graphics, and not the peak. */
static GdlColourMatrix
make_matrix (const GdlVideo *video)
{
  const GstVideoTransferFunction transfer = video->info.colorimetry.transfer;
  const gfloat white = transfer == GST_VIDEO_TRANSFER_SMPTE2084      ? 0.58F
                       : transfer == GST_VIDEO_TRANSFER_ARIB_STD_B67 ? 0.75F
                                                                     : 1;
  GdlColourMatrix matrix = gdl_colour_matrix_of (video);

  for (gint i = 0; i < 9; i++)
    matrix.factors[i / 3][i % 3] *= white;
  return matrix;
}

/* All of the buffer's pixels, and those of them that its crop leaves. It does not map the buffer,
 * so that a frame with nothing to draw is left alone. */
static void
find_picture (GstBuffer *buffer, const GstVideoInfo *info, GdlRect *whole, GdlRect *picture)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (buffer);
  const GstVideoMeta *meta = gst_buffer_get_video_meta (buffer);

  *picture = *whole = crop && meta ? (GdlRect){0, 0, meta->width, meta->height}
                                   : (GdlRect){0, 0, info->width, info->height};
  if (crop)
    gdl_rect_intersect (
        (GdlRect){crop->x, crop->y, MIN (crop->width, G_MAXINT), MIN (crop->height, G_MAXINT)},
        *whole, picture);
}

static void
list_shapes (GdlOverlay *overlay, GstBuffer *buffer, const GdlVideo *video, GdlRect whole,
             GdlRect picture)
{
  const GdlOverlayOptions *options = &overlay->options;
  GdlVisualization vis = {
      .target = {.list = overlay->list, .turn = gdl_turn_of (video->orientation)},
      .matrix = make_matrix (video),
      .show = options->show,
      .line_width = options->line_width ? (gint)options->line_width
                                        : MAX (MIN (picture.width, picture.height) / 270, 2),
      .mask_opacity = (gfloat)options->mask_opacity,
      .hidden = (const gchar *const *)overlay->blur.labels,
  };

  gdl_annotations_read (overlay->annotations, buffer);

  const gboolean shows_zones = (options->show & GDL_SHOW_ZONES) && overlay->annotations->zones;

  if ((options->show & GDL_SHOW_TEXT) || shows_zones)
    vis.target.font = get_font (overlay, picture, vis.target.turn);
  /* Blurs reach under a crop, since what it cuts off stays in the buffer. */
  gdl_display_list_begin (overlay->list, whole);
  gdl_blur_draw (&overlay->blur, buffer, overlay->annotations, video->info.finfo, overlay->list);
  overlay->list->picture = picture;
  if (shows_zones)
    gdl_zones_draw (&vis, overlay->annotations->zones);
  gdl_visualization_draw (&vis, overlay->annotations);
}

/* On the host, memory that is shared by an unshared buffer is usually a picture that a software
 * decoder still predicts from. Nothing avoids that copy, so it is only counted. */
static GstBuffer *
copy_frame (GdlOverlay *overlay, GstBuffer *buffer, const GstVideoInfo *info, GdlDevice *holder,
            GError **error)
{
  const gboolean on_gpu = gdl_device_is_cuda (holder);
  const gchar *cause = "Frames are copied before they are drawn on, because something else still "
                       "sees them, such as another branch of a tee. Draw before the tee.";

  GST_LOG ("copying a frame, because its %s is shared",
           gst_buffer_is_writable (buffer) ? "memory" : "buffer");
  if (!gdl_copy_counter_admit (overlay->counter, on_gpu ? GDL_COPY_DEVICE : GDL_COPY_HOST,
                               info->size,
                               on_gpu || !gst_buffer_is_writable (buffer) ? cause : NULL, error))
    return NULL;
  return gdl_target_pool_copy (&overlay->copies, buffer, info, holder,
                               on_gpu ? overlay->stream : NULL, error);
}

static gboolean
check_holder (GdlOverlay *overlay, GdlDevice *holder, GError **error)
{
  return holder == overlay->device || !gdl_device_is_cuda (holder) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "Frames arrive on %s, but this element runs on %s. Set the same device on the "
                   "source and here.",
                   gdl_device_get_name (holder), gdl_device_get_name (overlay->device));
}

/* A hardware decoder's exported surface is drawn on like any other frame. It is the output of the
 * driver's untiling, and not one of the pictures that later frames are predicted from. */
GstBuffer *
gdl_overlay_draw (GdlOverlay *overlay, GstBuffer *buffer, const GdlVideo *video, GError **error)
{
  g_autoptr (GstBuffer) owned = buffer;
  GdlDevice *holder = gdl_buffer_get_device (buffer, error);
  GdlRect whole, picture;
  GdlFrame *frame;

  if (!holder || !check_holder (overlay, holder, error))
    return NULL;
  find_picture (buffer, &video->info, &whole, &picture);
  list_shapes (overlay, buffer, video, whole, picture);
  if (overlay->list->shapes->len == 0)
    return g_steal_pointer (&owned);
  if (!gdl_buffer_is_private (buffer)) {
    owned = copy_frame (overlay, buffer, &video->info, holder, error);
    gst_buffer_unref (buffer);
    if (!owned)
      return NULL;
  }
  frame = gdl_frame_open (owned, &video->info, holder, GST_MAP_READWRITE, overlay->counter, error);
  if (!frame ||
      !gdl_renderer_draw (holder == overlay->device ? overlay->on_device : overlay->on_host, frame,
                          overlay->list, overlay->font ? &overlay->font->atlas : NULL, error))
    return NULL;
  return g_steal_pointer (&owned);
}

void
gdl_overlay_finish (GdlOverlay *overlay)
{
  gdl_blur_finish (&overlay->blur);
}
