/* A frame's results as a line of JSON.
 *
 * The text is appended directly. JSON-GLib would allocate a tree for each line, and print a score
 * with 17 digits.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/json.h"

#include "tensor/memory.h"

#include <math.h>
#include <time.h>

#define MEASURE "%.4g"
#define POSITION "%.1f"
#define COMPONENT "%.7g"

/* Along a side. A whole depth map would be megabytes of text. */
#define MOST_DEPTH_CELLS 64

/* Here and below, @before is the punctuation and the key in front of the value. */
static void
append_unsigned (GString *line, const gchar *before, guint64 number)
{
  gchar digits[20];
  gsize first = sizeof digits;

  do
    digits[--first] = '0' + number % 10;
  while (number /= 10);
  g_string_append (line, before);
  g_string_append_len (line, digits + first, sizeof digits - first);
}

static void
append_if_known (GString *line, const gchar *before, gboolean known, guint64 number)
{
  if (known)
    append_unsigned (line, before, number);
  else
    g_string_append (g_string_append (line, before), "null");
}

static void
append_float (GString *line, const gchar *before, const gchar *format, gfloat number)
{
  gchar text[64]; /* the largest float has 39 digits */

  g_string_append (line, before);
  g_string_append (line, isfinite (number) ? g_ascii_formatd (text, sizeof text, format, number)
                                           : "null");
}

/* Control characters, and the others at which some readers split lines. */
static gboolean
needs_code (gunichar character)
{
  return character < 0x20 || character == 0x85 || character == 0x2028 || character == 0x2029;
}

void
gdl_json_append_string (GString *line, const gchar *text)
{
  g_autofree gchar *mended = g_utf8_validate (text, -1, NULL) ? NULL : g_utf8_make_valid (text, -1);

  g_string_append_c (line, '"');
  for (const gchar *at = mended ? mended : text; *at; at = g_utf8_next_char (at)) {
    const gunichar character = g_utf8_get_char (at);

    if (character == '"' || character == '\\')
      g_string_append_c (line, '\\');
    if (needs_code (character))
      g_string_append_printf (line, "\\u%04x", character);
    else
      g_string_append_len (line, at, g_utf8_next_char (at) - at);
  }
  g_string_append_c (line, '"');
}

/* Leaves the JSON object open. */
static void
open_labelled (GString *line, gboolean is_first, const gchar *label, gint class_id, gfloat score)
{
  g_string_append (line, is_first ? "{\"label\":" : ",{\"label\":");
  gdl_json_append_string (line, label);
  if (class_id >= 0)
    append_unsigned (line, ",\"class_id\":", class_id);
  append_float (line, ",\"score\":", MEASURE, score);
}

static void
append_classes (GString *line, const GArray *classes, guint first, guint count)
{
  if (count == 0)
    return;
  g_string_append (line, ",\"classes\":[");
  for (guint i = 0; i < count; i++) {
    const GdlClass *found = &g_array_index (classes, GdlClass, first + i);

    open_labelled (line, i == 0, found->label, found->class_id, found->score);
    g_string_append_c (line, '}');
  }
  g_string_append_c (line, ']');
}

static void
append_rect (GString *line, GdlRect rect)
{
  const gint numbers[] = {rect.x, rect.y, rect.width, rect.height};

  for (gsize i = 0; i < G_N_ELEMENTS (numbers); i++) {
    g_string_append_c (line, i == 0 ? '[' : ',');
    append_unsigned (line, numbers[i] < 0 ? "-" : "", ABS ((gint64)numbers[i]));
  }
  g_string_append_c (line, ']');
}

static void
append_run (GString *line, const GdlMask *mask, guint id, gsize length)
{
  if (mask->labels)
    append_unsigned (line, "", id);
  append_unsigned (line, mask->labels ? "," : "", length);
}

/* A mask's runs alternate, from the outside on, so only a class map's need their ids. */
static void
append_runs (GString *line, const GdlMask *mask)
{
  guint id = mask->labels ? mask->pixels[0] : 0;
  gsize length = 0;

  g_string_append (line, ",\"runs\":[");
  for (gint y = 0; y < mask->height; y++) {
    const guint8 *row = mask->pixels + (gsize)y * mask->stride;

    for (gint x = 0; x < mask->width; x++, length++) {
      const guint here = mask->labels ? row[x] : row[x] != 0;

      if (here == id)
        continue;
      append_run (line, mask, id, length);
      g_string_append_c (line, ',');
      id = here;
      length = 0;
    }
  }
  append_run (line, mask, id, length);
  g_string_append_c (line, ']');
}

static void
append_legend (GString *line, const gchar *const *labels)
{
  gboolean is_first = TRUE;

  g_string_append (line, ",\"labels\":{");
  for (guint id = 0; id < GDL_MASK_IDS; id++) {
    if (!labels[id])
      continue;
    g_string_append_printf (line, "%s\"%u\":", is_first ? "" : ",", id);
    gdl_json_append_string (line, labels[id]);
    is_first = FALSE;
  }
  g_string_append_c (line, '}');
}

static void
append_mask (GString *line, const GdlMask *mask)
{
  if (!mask->pixels)
    return;
  g_string_append (line, mask->labels ? ",\"class_map\":{\"box\":" : ",\"mask\":{\"box\":");
  append_rect (line, mask->rect);
  g_string_append_printf (line, ",\"width\":%d,\"height\":%d", mask->width, mask->height);
  if (mask->labels)
    append_legend (line, mask->labels);
  append_runs (line, mask);
  g_string_append_c (line, '}');
}

static void
append_keypoints (GString *line, const GArray *keypoints, guint first, guint count)
{
  if (count == 0)
    return;
  g_string_append (line, ",\"keypoints\":[");
  for (guint i = 0; i < count; i++) {
    const GdlKeypoint *point = &g_array_index (keypoints, GdlKeypoint, first + i);

    append_float (line, i == 0 ? "[" : ",[", POSITION, point->x);
    append_float (line, ",", POSITION, point->y);
    append_float (line, ",", MEASURE, point->score);
    g_string_append_c (line, ']');
  }
  g_string_append_c (line, ']');
}

/* The user has asked for this copy, so even zero-copy=require allows it. NULL after an error, which
 * the element that made the tensor posts. */
static GstMemory *
bring_to_host (GstMemory *memory)
{
  GdlCopyCounter *counter = gdl_memory_get_copy_counter (memory);
  g_autoptr (GError) error = NULL;
  GstMemory *copy;

  if (!gdl_device_is_cuda (gdl_memory_get_device (memory)))
    return gst_memory_ref (memory);
  copy = gdl_memory_copy_to (memory, gdl_device_get_host (), counter, NULL, &error);
  if (!copy)
    gdl_copy_counter_report (counter, error);
  return copy;
}

static void
append_embedding (GString *line, GstMemory *embedding)
{
  g_autoptr (GstMemory) on_host = embedding ? bring_to_host (embedding) : NULL;
  const DLTensor *tensor = on_host ? gst_dlpack_memory_get_tensor (on_host) : NULL;

  if (!tensor)
    return;
  for (gint64 i = 0; i < tensor->shape[1]; i++)
    append_float (line, i == 0 ? ",\"embedding\":[" : ",", COMPONENT,
                  ((const gfloat *)tensor->data)[i]);
  g_string_append_c (line, ']');
}

/* Of the values under one cell of a coarser grid of @width by @height. */
static gfloat
get_mean (const DLTensor *map, gint64 width, gint64 height, gint64 cell)
{
  const gint64 x = cell % width, left = x * map->shape[2] / width,
               right = (x + 1) * map->shape[2] / width;
  const gint64 y = cell / width, top = y * map->shape[1] / height,
               bottom = (y + 1) * map->shape[1] / height;
  gdouble sum = 0;

  for (gint64 row = top; row < bottom; row++)
    for (gint64 column = left; column < right; column++)
      sum += ((const gfloat *)map->data)[row * map->shape[2] + column];
  return (gfloat)(sum / (gdouble)((right - left) * (bottom - top)));
}

static void
append_depth (GString *line, GdlDepth depth)
{
  g_autoptr (GstMemory) on_host = depth.memory ? bring_to_host (depth.memory) : NULL;
  const DLTensor *map = on_host ? gst_dlpack_memory_get_tensor (on_host) : NULL;

  if (!map)
    return;

  const gint64 width = MIN (map->shape[2], MOST_DEPTH_CELLS);
  const gint64 height = MIN (map->shape[1], MOST_DEPTH_CELLS);

  g_string_append (line, ",\"depth_map\":{\"box\":");
  append_rect (line, depth.rect);
  append_unsigned (line, ",\"width\":", width);
  append_unsigned (line, ",\"height\":", height);
  for (gint64 i = 0; i < width * height; i++)
    append_float (line, i == 0 ? ",\"values\":[" : ",", MEASURE, get_mean (map, width, height, i));
  g_string_append (line, "]}");
}

static void
append_time (GString *line, GstClockTime since_1970)
{
  const time_t seconds = (time_t)(since_1970 / GST_SECOND);
  struct tm utc;

  if (since_1970 > 0 && gmtime_r (&seconds, &utc))
    g_string_append_printf (line, ",\"time\":\"%04d-%02d-%02dT%02d:%02d:%02d.%03dZ\"",
                            1900 + utc.tm_year, 1 + utc.tm_mon, utc.tm_mday, utc.tm_hour,
                            utc.tm_min, utc.tm_sec, (gint)(since_1970 % GST_SECOND / GST_MSECOND));
}

static void
append_object (GString *line, const GdlJsonFrame *frame, const GdlAnnotations *annotations,
               guint index)
{
  const GdlObject *object = &g_array_index (annotations->objects, GdlObject, index);
  const gint parent = gdl_annotations_find_parent (annotations, object);

  open_labelled (line, index == 0, object->label, object->class_id, object->score);
  g_string_append (line, ",\"box\":");
  append_rect (line, object->box);
  if (object->rotation != 0)
    append_float (line, ",\"rotation\":", MEASURE, object->rotation);
  if (object->is_tracked) {
    append_unsigned (line, ",\"track\":", object->track);
    gdl_zone_results_append_zones (annotations->zones, object->track, line);
  }
  if (parent >= 0)
    append_unsigned (line, ",\"parent\":", parent);
  append_classes (line, annotations->object_classes, object->first_class, object->n_classes);
  append_keypoints (line, annotations->keypoints, object->first_keypoint, object->n_keypoints);
  append_mask (line, &object->mask);
  append_mask (line, &object->class_map);
  append_depth (line, object->depth);
  if (!(object->is_tracked && frame->omits_tracked_embeddings))
    append_embedding (line, object->embedding);
  g_string_append_c (line, '}');
}

GstClockTime
gdl_json_get_time (GstBuffer *buffer)
{
  static GstStaticCaps unix_time = GST_STATIC_CAPS ("timestamp/x-unix");
  g_autoptr (GstCaps) caps = gst_static_caps_get (&unix_time);
  const GstReferenceTimestampMeta *meta = gst_buffer_get_reference_timestamp_meta (buffer, caps);

  return meta && GST_CLOCK_TIME_IS_VALID (meta->timestamp) ? meta->timestamp : 0;
}

void
gdl_json_append_line (GString *line, const GdlJsonFrame *frame, const GdlAnnotations *annotations)
{
  g_string_append (line, "{\"stream\":");
  gdl_json_append_string (line, frame->stream);
  append_unsigned (line, ",\"frame\":", frame->index);
  append_if_known (line, ",\"pts_ns\":", GST_CLOCK_TIME_IS_VALID (frame->pts), frame->pts);
  append_time (line, frame->time);
  if (frame->dropped > 0)
    append_unsigned (line, ",\"dropped\":", frame->dropped);
  append_if_known (line, ",\"width\":", frame->width > 0, frame->width);
  append_if_known (line, ",\"height\":", frame->height > 0, frame->height);
  g_string_append (line, annotations->inferred ? ",\"inferred\":true" : ",\"inferred\":false");

  g_string_append (line, ",\"objects\":[");
  for (guint i = 0; i < annotations->objects->len; i++)
    append_object (line, frame, annotations, i);
  g_string_append_c (line, ']');
  append_classes (line, annotations->classes, 0, annotations->classes->len);
  append_mask (line, &annotations->class_map);
  append_depth (line, annotations->depth);
  append_embedding (line, annotations->embedding);
  gdl_zone_results_append_events (annotations->zones, line);
  g_string_append (line, "}\n");
}

void
gdl_json_append_events (GString *line, const gchar *stream, GstClockTime time,
                        const GdlZoneResults *zones)
{
  g_string_append (line, "{\"stream\":");
  gdl_json_append_string (line, stream);
  append_time (line, time);
  g_string_append (line, ",\"objects\":[]");
  gdl_zone_results_append_events (zones, line);
  g_string_append (line, "}\n");
}
