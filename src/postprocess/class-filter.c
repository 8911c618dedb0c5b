/* The setting `classes`.
 *
 * Labels can hold commas and colons, so the longest stretch of the text that is a label is one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/class-filter.h"

#include "common/text.h"

#define NO_THRESHOLD (-1.0F)
#define MOST_COMMAS_IN_LABEL 16

typedef struct {
  const GdlLabels *labels;
  GArray *listed; /* GdlClassThreshold */
  gboolean keeps_others;
} Parser;

static const gchar *
get_name (const GdlLabels *labels, guint index)
{
  return g_quark_to_string (gdl_labels_get (labels, index));
}

/* Several classes can have one name. */
static gboolean
add_named (Parser *parser, const gchar *name, gfloat threshold)
{
  const GQuark quark = g_quark_try_string (name);
  const guint before = parser->listed->len;

  for (guint i = 0; quark && i < gdl_labels_count (parser->labels); i++)
    if (g_array_index (parser->labels->names, GQuark, i) == quark)
      g_array_append_vals (parser->listed, &(GdlClassThreshold){(gint)i, threshold}, 1);
  return parser->listed->len > before;
}

static gboolean
add_class (Parser *parser, const gchar *name, gfloat threshold)
{
  const guint n_labels = gdl_labels_count (parser->labels);
  guint64 number;

  if (add_named (parser, name, threshold))
    return TRUE;
  if (!g_ascii_string_to_unsigned (name, 10, 0, (n_labels ? n_labels : GDL_MOST_CLASSES) - 1,
                                   &number, NULL))
    return FALSE;
  g_array_append_vals (parser->listed, &(GdlClassThreshold){(gint)number, threshold}, 1);
  return TRUE;
}

/* Cuts `:NUMBER` off @item, where that is a number from 0 to 1. */
static gboolean
take_threshold (gchar *item, gfloat *threshold)
{
  gchar *colon = strrchr (item, ':');
  gdouble number;

  if (!colon || gdl_text_parse_numbers (colon + 1, &number, 1) != 1 || number < 0 || number > 1)
    return FALSE;
  *colon = '\0';
  *threshold = (gfloat)number;
  return TRUE;
}

static gboolean
add_item (Parser *parser, const gchar *text)
{
  g_autofree gchar *copy = g_strdup (text);
  gchar *item = gdl_text_trim (copy);
  gfloat threshold;

  return add_class (parser, item, NO_THRESHOLD) ||
         (take_threshold (item, &threshold) && add_class (parser, gdl_text_trim (item), threshold));
}

static gboolean
refuse_item (const GdlLabels *labels, gchar *item, GError **error)
{
  g_autoptr (GPtrArray) names = g_ptr_array_new ();
  g_autofree gchar *nearest = NULL;
  gfloat threshold;

  if (!take_threshold (item, &threshold) && strchr (item, ':'))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes has '%s'. After a colon, give a threshold from 0 to 1, as in "
                     "person,car:0.6.",
                     item);
  if (g_str_equal (gdl_text_trim (item), "*"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes gives * a threshold. Set threshold for all the other classes.");
  if (gdl_labels_count (labels) == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes names '%s', but the model has no labels. Set labels to its file, or "
                     "give the classes' numbers.",
                     item);
  for (guint i = 0; i < gdl_labels_count (labels); i++)
    g_ptr_array_add (names, (gpointer)get_name (labels, i));
  nearest = gdl_labels_name_nearest (names, item);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "classes names '%s', which is not one of the model's %u classes. %s.", item,
                   gdl_labels_count (labels), nearest);
}

/* Returns how many of @pieces, which end with NULL, make the next item; 0 after an error. */
static guint
add_pieces (Parser *parser, gchar **pieces, GError **error)
{
  guint count = 0;
  gchar *first;

  while (pieces[count] && count <= MOST_COMMAS_IN_LABEL)
    count++;
  for (; count > 0; count--) {
    gchar *next = g_steal_pointer (&pieces[count]);
    g_autofree gchar *item = g_strjoinv (",", pieces);

    pieces[count] = next;
    if (add_item (parser, item))
      return count;
  }
  first = gdl_text_trim (*pieces);
  if (g_str_equal (first, "*"))
    parser->keeps_others = TRUE;
  else if (*first)
    return refuse_item (parser->labels, first, error);
  return 1;
}

static gint
compare_classes (gconstpointer a, gconstpointer b)
{
  return ((const GdlClassThreshold *)a)->class_index - ((const GdlClassThreshold *)b)->class_index;
}

static gboolean
sort_classes (Parser *parser, GError **error)
{
  GArray *listed = parser->listed;

  g_array_sort (listed, compare_classes);
  for (guint i = listed->len; i-- > 1;) {
    const GdlClassThreshold *second = &g_array_index (listed, GdlClassThreshold, i);

    if (second->class_index != second[-1].class_index)
      continue;
    if (second->threshold != second[-1].threshold)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "classes gives '%s' two thresholds. Name it once.",
                       get_name (parser->labels, second->class_index));
    g_array_remove_index (listed, i);
  }
  return TRUE;
}

/* Requests can then carry a filter as plain data, and outlive their element with it. */
static const GdlClassFilter *
intern (const Parser *parser)
{
  static GMutex lock;
  static GHashTable *filters;
  const gsize size = parser->listed->len * sizeof (GdlClassThreshold);
  GdlClassFilter *filter = g_malloc (sizeof *filter + size);
  g_autoptr (GBytes) bytes = g_bytes_new_take (filter, sizeof *filter + size);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  *filter = (GdlClassFilter){parser->keeps_others, parser->listed->len};
  memcpy (filter->listed, parser->listed->data, size);
  if (!filters)
    filters = g_hash_table_new (g_bytes_hash, g_bytes_equal);
  if (!g_hash_table_contains (filters, bytes))
    g_hash_table_add (filters, g_bytes_ref (bytes));
  return g_bytes_get_data (g_hash_table_lookup (filters, bytes), NULL);
}

gboolean
gdl_class_filter_parse (const gchar *text, const GdlLabels *labels, GdlHeadInfo model,
                        const GdlClassFilter **filter, GError **error)
{
  g_autoptr (GArray) listed = g_array_new (FALSE, FALSE, sizeof (GdlClassThreshold));
  g_autofree gchar *valid = g_utf8_make_valid (text ? text : "", -1);
  g_auto (GStrv) pieces = g_strsplit (gdl_text_trim (valid), ",", -1);
  Parser parser = {labels, listed};
  guint count;

  if (g_regex_match_simple (":\\s*0,\\d+\\s*(,|$)", text ? text : "", G_REGEX_RAW, 0))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes seems to have a decimal comma. Write a threshold with a point, as in "
                     "car:0.5, or car:0.0 before a class's number.");
  for (gchar **piece = pieces; *piece; piece += count)
    if (!(count = add_pieces (&parser, piece, error)))
      return FALSE;
  if (pieces[0] && listed->len == 0 && !parser.keeps_others)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes is '%s'. Give labels with commas between them, or *.", valid);
  if (!sort_classes (&parser, error))
    return FALSE;
  *filter = listed->len > 0 ? intern (&parser) : NULL;
  return gdl_class_filter_check (*filter, model, error);
}

gboolean
gdl_class_filter_check (const GdlClassFilter *filter, GdlHeadInfo info, GError **error)
{
  if (filter && filter->listed[0].class_index < info.first_class)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes names class 0, which is this model's background. Leave it out.");
  if (filter && info.end_class > 0 &&
      filter->listed[filter->count - 1].class_index >= info.end_class)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "classes names class %d, but the model's are %d to %d. Name only those.",
                     filter->listed[filter->count - 1].class_index, info.first_class,
                     info.end_class - 1);
  return TRUE;
}

gfloat
gdl_class_filter_get_threshold (const GdlClassFilter *filter, gint class_index, gfloat usual)
{
  const gfloat own = filter ? gdl_find_threshold (filter->listed, filter->count, class_index,
                                                  filter->keeps_others ? NO_THRESHOLD : INFINITY)
                            : NO_THRESHOLD;

  return own < 0 ? usual : own;
}

gboolean
gdl_class_filter_keeps (const GdlClassFilter *filter, gint class_index)
{
  return isfinite (gdl_class_filter_get_threshold (filter, class_index, 0));
}

gboolean
gdl_class_filter_has_thresholds (const GdlClassFilter *filter)
{
  for (guint i = 0; filter && i < filter->count; i++)
    if (filter->listed[i].threshold >= 0)
      return TRUE;
  return FALSE;
}
