/* The metadata that Ultralytics puts in a model's file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "describe/ultralytics.h"

#include "common/text.h"

#define ORIGIN "the model's metadata"
#define MOST_NAMES_BYTES ((gsize)8 << 20)

static gboolean
skip (const gchar **at, gchar character)
{
  *at += strspn (*at, " \t\r\n");
  if (**at != character)
    return FALSE;
  (*at)++;
  return TRUE;
}

/* @at is behind a backslash. */
static gboolean
read_escape (const gchar **at, GString *name)
{
  const gchar kind = **at;
  const guint n_digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  gunichar character = 0;

  if (n_digits == 0) {
    if (!kind || !strchr ("\\'\"/nrt", kind))
      return FALSE;
    g_string_append_c (name, g_ascii_isalpha (kind) ? ' ' : kind);
    (*at)++;
    return TRUE;
  }
  for (guint i = 1; i <= n_digits; i++) {
    if (!g_ascii_isxdigit ((*at)[i]))
      return FALSE;
    character = character << 4 | (guint)g_ascii_xdigit_value ((*at)[i]);
  }
  *at += 1 + n_digits;
  g_string_append_unichar (name, character && g_unichar_validate (character) ? character : 0xfffd);
  return TRUE;
}

/* A string, or a bare whole number. */
static gboolean
read_word (const gchar **at, GString *word)
{
  const gchar quote = skip (at, '\'') ? '\'' : skip (at, '"') ? '"' : '\0';

  g_string_truncate (word, 0);
  if (!quote) {
    while (g_ascii_isdigit (**at))
      g_string_append_c (word, *(*at)++);
    return word->len > 0;
  }
  while (**at && **at != quote) {
    if (*(*at)++ != '\\')
      g_string_append_c (word, (*at)[-1]);
    else if (!read_escape (at, word))
      return FALSE;
  }
  return skip (at, quote);
}

static gboolean
read_names (const gchar **at, GdlLabels *labels)
{
  g_autoptr (GString) word = g_string_new (NULL);
  const gchar closing = skip (at, '{') ? '}' : skip (at, '[') ? ']' : '\0';

  if (!closing)
    return FALSE;
  for (guint64 index = 0; !skip (at, closing); index++) {
    if (closing == '}' && !(read_word (at, word) && skip (at, ':') &&
                            g_ascii_string_to_unsigned (word->str, 10, 0, G_MAXUINT, &index, NULL)))
      return FALSE;
    if (!read_word (at, word) || !gdl_labels_set (labels, index, word->str))
      return FALSE;
    if (!skip (at, ',') && **at != closing)
      return FALSE;
  }
  return (*at)[strspn (*at, " \t\r\n")] == '\0';
}

GdlLabels *
gdl_names_parse (const gchar *text, gsize *failed_at)
{
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  const gchar *at = text;

  if (read_names (&at, labels))
    return g_steal_pointer (&labels);
  *failed_at = (gsize)(at - text);
  return NULL;
}

static const gchar *
get (const GdlModelInfo *model, const gchar *key)
{
  return model->metadata ? g_hash_table_lookup (model->metadata, key) : NULL;
}

/* A warning only: the user cannot mend the metadata, and labels replaces it. */
static void
read_labels (GdlLayer *layer, const gchar *names)
{
  gsize failed_at = 0;
  GdlLabels *labels = NULL;

  if (strlen (names) > MOST_NAMES_BYTES || !g_utf8_validate (names, -1, NULL))
    gdl_layer_warn (layer, ORIGIN, "names is larger than 8 MB or not UTF-8. Set labels.");
  else if ((labels = gdl_names_parse (names, &failed_at)))
    gdl_layer_set_labels (layer, ORIGIN, labels);
  else
    gdl_layer_warn (layer, ORIGIN, "names cannot be read beyond byte %zu. Set labels.", failed_at);
}

static void
read_size (GdlLayer *layer, const gchar *text)
{
  gdouble size[2];
  const guint count = text ? gdl_text_parse_numbers (text, size, 2) : 0;

  if (count == 0)
    return;
  gdl_layer_state_number (layer, ORIGIN, "height", size[0]);
  gdl_layer_state_number (layer, ORIGIN, "width", size[count - 1]);
}

static void
state_all (GdlLayer *layer, const gchar *const *pairs)
{
  for (; *pairs; pairs += 2)
    gdl_layer_state (layer, ORIGIN, pairs[0], pairs[1]);
}

/* As Ultralytics' predictor for each task does it. */
static void
read_task (GdlLayer *layer, const GdlModelInfo *model, const gchar *task)
{
  const gchar *description = get (model, "description");

  if (g_str_equal (task, "classify")) {
    state_all (layer, (const gchar *[]){"postprocess", "classify", "activation", "none", "fit",
                                        "crop", "interpolation", "antialias-8bit", NULL});
  } else if (description && (strstr (description, "DETR") || strstr (description, "detr"))) {
    state_all (layer, (const gchar *[]){"postprocess", "detr", "fit", "stretch", NULL});
  } else {
    state_all (layer, (const gchar *[]){"fit", "letterbox", "iou", "0.7", NULL});
    if (g_strv_contains ((const gchar *[]){"detect", "segment", "pose", NULL}, task))
      gdl_layer_state (layer, ORIGIN, "postprocess", "yolo");
  }
}

void
gdl_ultralytics_read (GdlLayer *layer, const GdlModelInfo *model)
{
  const gchar *task = get (model, "task");

  if (get (model, "names"))
    read_labels (layer, get (model, "names"));
  if (!get (model, "names") || !get (model, "stride"))
    return;
  /* YOLOv5 names no task, and normalises its classifiers' input in another way. */
  if (!task && (model->n_outputs == 0 || model->outputs[0].ndim != 3))
    return;
  state_all (layer, (const gchar *[]){"scale", "1/255", "mean", "0", "std", "1", NULL});
  read_size (layer, get (model, "imgsz"));
  if (task)
    read_task (layer, model, task);
  else
    gdl_layer_state (layer, ORIGIN, "fit", "letterbox");
}
