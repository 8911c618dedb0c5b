/* A frame's results as a line of JSON.
 *
 * The text is appended directly. JSON-GLib would allocate a tree for each line, and print a score
 * with 17 digits.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "results/json.h"

#include <math.h>

static void
append_unsigned (GString *line, guint64 number)
{
  gchar digits[20];
  gsize first = sizeof digits;

  do
    digits[--first] = '0' + number % 10;
  while (number /= 10);
  g_string_append_len (line, digits + first, sizeof digits - first);
}

static void
append_signed (GString *line, gint number)
{
  if (number < 0)
    g_string_append_c (line, '-');
  append_unsigned (line, ABS ((gint64)number));
}

static void
append_if_known (GString *line, gboolean known, guint64 number)
{
  if (known)
    append_unsigned (line, number);
  else
    g_string_append (line, "null");
}

static void
append_float (GString *line, gfloat number)
{
  gchar text[G_ASCII_DTOSTR_BUF_SIZE];

  g_string_append (line, isfinite (number) ? g_ascii_formatd (text, sizeof text, "%.4g", number)
                                           : "null");
}

/* Control characters, and the others at which some readers split lines. */
static gboolean
needs_code (gunichar character)
{
  return character < 0x20 || character == 0x85 || character == 0x2028 || character == 0x2029;
}

static void
append_string (GString *line, const gchar *text)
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
open_labelled (GString *line, gboolean is_first, const gchar *label, gfloat score)
{
  g_string_append (line, is_first ? "{\"label\":" : ",{\"label\":");
  append_string (line, label);
  g_string_append (line, ",\"score\":");
  append_float (line, score);
}

static void
append_classes (GString *line, const GArray *classes, guint first, guint count)
{
  if (count == 0)
    return;
  g_string_append (line, ",\"classes\":[");
  for (guint i = 0; i < count; i++) {
    const GdlClass *found = &g_array_index (classes, GdlClass, first + i);

    open_labelled (line, i == 0, found->label, found->score);
    g_string_append_c (line, '}');
  }
  g_string_append_c (line, ']');
}

static void
append_object (GString *line, const GdlAnnotations *annotations, guint index)
{
  const GdlObject *object = &g_array_index (annotations->objects, GdlObject, index);
  const gint box[] = {object->box.x, object->box.y, object->box.width, object->box.height};

  open_labelled (line, index == 0, object->label, object->score);
  for (gsize i = 0; i < G_N_ELEMENTS (box); i++) {
    g_string_append (line, i == 0 ? ",\"box\":[" : ",");
    append_signed (line, box[i]);
  }
  g_string_append_c (line, ']');
  if (object->rotation != 0) {
    g_string_append (line, ",\"rotation\":");
    append_float (line, object->rotation);
  }
  if (object->is_tracked) {
    g_string_append (line, ",\"track\":");
    append_unsigned (line, object->track);
  }
  append_classes (line, annotations->object_classes, object->first_class, object->n_classes);
  g_string_append_c (line, '}');
}

void
gdl_json_append_line (GString *line, const GdlJsonFrame *frame, const GdlAnnotations *annotations)
{
  g_string_append (line, "{\"stream\":");
  append_string (line, frame->stream);
  g_string_append (line, ",\"frame\":");
  append_unsigned (line, frame->index);
  g_string_append (line, ",\"pts_ns\":");
  append_if_known (line, GST_CLOCK_TIME_IS_VALID (frame->pts), frame->pts);
  g_string_append (line, ",\"width\":");
  append_if_known (line, frame->width > 0, frame->width);
  g_string_append (line, ",\"height\":");
  append_if_known (line, frame->height > 0, frame->height);
  g_string_append (line, annotations->inferred ? ",\"inferred\":true" : ",\"inferred\":false");

  g_string_append (line, ",\"objects\":[");
  for (guint i = 0; i < annotations->objects->len; i++)
    append_object (line, annotations, i);
  g_string_append_c (line, ']');
  append_classes (line, annotations->classes, 0, annotations->classes->len);
  g_string_append (line, "}\n");
}
