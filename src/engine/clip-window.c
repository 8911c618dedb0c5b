/* One stream's latest pictures, for a model of clips.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/clip-window.h"

#include "config/preprocessing.h"
#include "device/trace.h"
#include "engine/clip-input.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* Unless max-batch is stated. A model's memory grows with the pictures, and not with the rows. */
#define PICTURES_IN_A_BATCH 128

static gboolean
settle_length (GdlClipWindow *window, const GdlTensorInfo *input, const GdlClipInput *clip,
               GError **error)
{
  if (clip->is_ambiguous)
    return gdl_refuse_input (input,
                             "where frames and channels cannot be told apart. Set clip-layout to "
                             "frames-first or channels-first.",
                             error);
  if (clip->length < 0)
    return window->length > 0 ||
           gdl_refuse_input (input, "so the number of its frames is not fixed. Set clip.", error);
  if (clip->length == 0 || clip->length > GDL_MAX_CLIP)
    return gdl_refuse_input (
        input, "and a clip has 1 to " G_STRINGIFY (GDL_MAX_CLIP) " frames. Export it again.",
        error);
  if (window->length > 0 && window->length != clip->length)
    return gdl_refuse_input (input, "which contradicts clip. Leave clip unset.", error);
  window->length = (guint)clip->length;
  return TRUE;
}

/* Leaves the length 0 where the model takes no clips. */
static gboolean
settle (GdlClipWindow *window, const GdlSetup *setup, GError **error)
{
  const GdlTensorInfo *input = gdl_binding_get_declared_input (setup->binding);
  GdlClipInput clip;

  window->length = gdl_settings_get_uint (setup->settings, "clip");
  window->step = gdl_settings_get_uint (setup->settings, "clip-step");
  window->has_channels_first =
      gdl_settings_get_enum (setup->settings, "clip-layout") == GDL_CLIP_LAYOUT_CHANNELS_FIRST;
  if (gdl_clip_input_read (&clip, input, setup->settings)) {
    window->has_channels_first = clip.has_channels_first;
    return settle_length (window, input, &clip, error);
  }
  return window->length == 0 || !input || input->ndim < 0 ||
         gdl_refuse_input (input,
                           "but clip needs [B,T,C,H,W] or [B,C,T,H,W]. Leave clip unset, or use a "
                           "model of clips.",
                           error);
}

static gboolean
check_combination (const GdlClipWindow *window, const GdlSetup *setup, GError **error)
{
  if (gdl_settings_is_stated (setup->settings, "regions") ||
      !g_str_equal (gdl_settings_get_string (setup->settings, "tiles"), "1x1"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "A model of clips cannot run on regions or tiles. Leave them out, or set roi "
                     "for a fixed part of the frame.");
  return !window->has_channels_first || setup->config.layout != GDL_LAYOUT_NHWC ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "clip-layout=channels-first contradicts layout=nhwc. Leave out one of them.");
}

static GPtrArray *
copy_pictures (const GPtrArray *pictures)
{
  GPtrArray *copy = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);

  for (guint i = 0; pictures && i < pictures->len; i++)
    g_ptr_array_add (copy, gst_memory_ref (pictures->pdata[i]));
  return copy;
}

GdlClipWindow *
gdl_clip_window_new (const GdlSetup *setup, GError **error)
{
  GdlClipWindow window = {.device = setup->device, .max_batch = MAX (setup->max_batch, 1)};

  if (!setup->model || !settle (&window, setup, error) || window.length == 0 ||
      !check_combination (&window, setup, error) ||
      !gdl_stream_new (setup->device, &window.stream, error))
    return NULL;
  if (!gdl_settings_is_stated (setup->settings, "max-batch") &&
      gdl_get_fixed_batch (gdl_binding_get_picture_input (setup->binding)) == 0)
    window.max_batch = CLAMP (PICTURES_IN_A_BATCH / window.length, 1, window.max_batch);
  window.pool = gdl_pool_new (setup->device, GDL_SPACE_DEVICE, 0);
  window.preprocessor = gdl_preprocessor_new (setup->device);
  window.pictures = copy_pictures (NULL);
  GST_INFO ("Clips of %u frames, %s first, that begin %u frames apart, in batches of up to %u",
            window.length, window.has_channels_first ? "channels" : "frames", window.step,
            window.max_batch);
  return g_memdup2 (&window, sizeof window);
}

void
gdl_clip_window_free (GdlClipWindow *window)
{
  g_ptr_array_unref (window->pictures);
  gdl_preprocessor_free (window->preprocessor);
  gdl_pool_free (window->pool);
  gdl_stream_free (window->device, window->stream);
  g_free (window);
}

void
gdl_clip_window_empty (GdlClipWindow *window)
{
  g_ptr_array_set_size (window->pictures, 0);
  window->n_frames = 0;
}

void
gdl_clip_window_continue (GdlClipWindow *window, const GdlClipWindow *other)
{
  if (!other || other->length != window->length || other->step != window->step)
    return;
  g_ptr_array_unref (window->pictures);
  window->pictures = copy_pictures (other->pictures);
  window->n_frames = other->n_frames;
  window->was_ever_full = other->was_ever_full;
  window->geometry = other->geometry;
  window->last_time = other->last_time;
  window->last_gap = other->last_gap;
}

/* As when a camera reconnects. A few dropped frames do not count, or an overloaded stream would
 * never fill a window. */
static gboolean
follows_outage (GdlClipWindow *window, GstClockTime time)
{
  const gboolean has_gap = window->n_frames > 0 && GST_CLOCK_TIME_IS_VALID (time) &&
                           GST_CLOCK_TIME_IS_VALID (window->last_time) && time > window->last_time;
  const GstClockTime gap = has_gap ? time - window->last_time : 0, usual = window->last_gap;

  window->last_time = time;
  window->last_gap = gap;
  return usual > 0 && gap > GST_SECOND && gap / window->length > usual;
}

/* It waits, so that the frame can leave at once and be drawn on. */
static GstMemory *
preprocess (GdlClipWindow *window, const GdlRequest *request, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("preprocess");
  const GdlTensorInfo info = gdl_preprocess_config_describe (&request->config, &request->geometry);
  g_autoptr (GstMemory) picture =
      gdl_pool_acquire (window->pool, info.dtype, info.ndim - 1, info.shape + 1, error);
  g_autoptr (GdlEvent) finished = NULL;
  GdlPreprocessItem item = request->picture;
  gboolean queued;

  if (!picture)
    return NULL;
  item.output = gst_dlpack_memory_get_tensor (picture)->data;
  queued = gdl_preprocessor_run (window->preprocessor, window->stream, &item, 1, error);
  if (!gdl_event_record_waking (window->device, window->stream, &finished, queued ? error : NULL) ||
      !gdl_event_synchronize (finished, queued ? error : NULL) || !queued)
    return NULL;
  return g_steal_pointer (&picture);
}

gboolean
gdl_clip_window_add (GdlClipWindow *window, GdlRequest *request, GstClockTime time, GError **error)
{
  GstMemory *picture;

  if ((request->is_live && follows_outage (window, time)) ||
      memcmp (&window->geometry, &request->geometry, sizeof window->geometry) != 0) {
    GST_DEBUG ("A window begins anew, after an outage or with another part of the frame");
    gdl_clip_window_empty (window);
  }
  window->geometry = request->geometry;
  /* A step that is longer than a clip leaves frames that no window has. */
  if (window->n_frames++ % window->step >= window->length)
    return TRUE;
  picture = preprocess (window, request, error);
  if (!picture)
    return FALSE;
  g_clear_pointer (&request->frame, gdl_frame_free);
  request->picture.frame = NULL;
  g_ptr_array_add (window->pictures, picture);
  if (window->pictures->len < window->length)
    return TRUE;
  window->was_ever_full = TRUE;
  request->clip = copy_pictures (window->pictures);
  request->has_channels_first = window->has_channels_first;
  g_ptr_array_remove_range (window->pictures, 0, MIN (window->step, window->length));
  return TRUE;
}
