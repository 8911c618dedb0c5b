/* What finds the objects in a stream's frames, and so which labels `blur` and `regions` can name.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/detectors.h"

#include "base/negotiation.h"
#include "common/text.h"
#include "draw/visualization.h"
#include "meta/marks.h"
#include "postprocess/labels.h"

#define QUERY_FIELD "answers"
#define NEVER_RUNS "the model would never run on it"

static void
add_classes (GdlDetectors *detectors, const GdlLabels *labels, GdlHeadInfo traits)
{
  const gint end = traits.end_class > 0 ? traits.end_class : G_MAXINT;

  if (traits.classes && !traits.classes->keeps_others) {
    for (guint i = 0; i < traits.classes->count; i++)
      g_ptr_array_add (detectors->labels, (gpointer)g_quark_to_string (gdl_labels_get (
                                              labels, traits.classes->listed[i].class_index)));
    detectors->has_classes = TRUE;
    return;
  }
  for (gint i = traits.first_class; i < MIN (end, (gint)gdl_labels_count (labels)); i++)
    g_ptr_array_add (detectors->labels, (gpointer)g_quark_to_string (gdl_labels_get (labels, i)));
  if (gdl_labels_count (labels) > 0)
    return;
  detectors->first_number = detectors->end_number > 0
                                ? MIN (detectors->first_number, traits.first_class)
                                : traits.first_class;
  detectors->end_number = MAX (detectors->end_number, end);
  detectors->may_have_background |= traits.may_have_background;
}

static void
add_model (GdlDetectors *detectors, const GdlProcessor *processor)
{
  const GdlSetup *setup = processor->setup;
  const GdlHead head = setup->decode.head;
  const gboolean feeds_decoder = gdl_settings_get_demand (setup->settings) != NULL;

  detectors->n_models++;
  detectors->misplaces_boxes |= g_atomic_int_get (&processor->misplaces_boxes);
  if (head == GDL_HEAD_CLASSIFY) {
    detectors->n_classifiers++;
  } else if (!gdl_head_locates_classes (head)) {
    detectors->n_detectors += feeds_decoder;
  } else if (head == GDL_HEAD_SEGMENT && detectors->is_for_regions) {
    detectors->n_detectors++;
  } else {
    detectors->n_detectors++;
    add_classes (detectors, setup->labels, gdl_processor_get_traits (processor));
  }
}

void
gdl_detectors_answer (GstQuery *query, gconstpointer element, const GdlProcessor *processor)
{
  GdlDetectors *detectors;

  if (!gdl_query_has_name (query, GDL_DETECTORS_QUERY) ||
      !gst_structure_get (gst_query_get_structure (query), QUERY_FIELD, G_TYPE_POINTER, &detectors,
                          NULL))
    return;
  if (element == detectors->replaced)
    processor = detectors->replacement;
  if (!processor)
    detectors->is_loading = TRUE;
  else if (processor->setup->model)
    add_model (detectors, processor);
}

/* Of GStreamer's own elements only the tensor decoders find objects. dlpackedit, and anyone
 * else's filter, may. */
static gboolean
may_find_objects (GstElement *element)
{
  static const gchar *const stock[] = {"gstreamer",
                                       "gst-plugins-base",
                                       "gst-plugins-good",
                                       "gst-plugins-bad",
                                       "gst-plugins-ugly",
                                       "gst-libav",
                                       NULL};
  const gchar *kind = gst_element_get_metadata (element, GST_ELEMENT_METADATA_KLASS);
  GstElementFactory *factory = gst_element_get_factory (element);
  g_autoptr (GstPlugin) plugin =
      factory ? gst_plugin_feature_get_plugin (GST_PLUGIN_FEATURE (factory)) : NULL;

  if (g_str_equal (G_OBJECT_TYPE_NAME (element), "GstDLPackEdit"))
    return TRUE;
  if (element->numsinkpads == 0 || g_str_has_prefix (G_OBJECT_TYPE_NAME (element), "GstDLPack") ||
      g_str_has_prefix (G_OBJECT_TYPE_NAME (element), "Gdl") || (kind && strstr (kind, "Decoder")))
    return FALSE;
  if (!plugin || !g_strv_contains (stock, gst_plugin_get_source (plugin)))
    return TRUE;
  return kind && strstr (kind, "Tensordecoder") &&
         !g_str_equal (GST_OBJECT_NAME (factory), "classifiertensordecoder");
}

/* Before it has caps, any pad may. */
static gboolean
carries_frames (GstPad *pad)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);

  return !caps || gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw");
}

static GdlDetectors *
find_with (GstPad *sinkpad, gboolean is_for_regions, gconstpointer replaced,
           const GdlProcessor *replacement)
{
  GdlDetectors *detectors = g_new0 (GdlDetectors, 1);
  g_autoptr (GPtrArray) upstream = gdl_pad_list_linked (sinkpad);
  g_autoptr (GstQuery) query =
      gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new (GDL_DETECTORS_QUERY, QUERY_FIELD,
                                                                 G_TYPE_POINTER, detectors, NULL));

  detectors->is_for_regions = is_for_regions;
  detectors->subject = is_for_regions ? "regions" : "blur";
  detectors->consequence = is_for_regions ? NEVER_RUNS : "it would stay sharp";
  detectors->replaced = replaced;
  detectors->replacement = replacement;
  detectors->labels = g_ptr_array_new ();
  gst_pad_peer_query (sinkpad, query);
  for (guint i = 0; i < upstream->len; i++) {
    g_autoptr (GstElement) element = gst_pad_get_parent_element (upstream->pdata[i]);

    if (!element || !carries_frames (upstream->pdata[i]))
      continue;
    detectors->has_others |= may_find_objects (element);
    detectors->merges |= element->numsinkpads > 1;
  }
  return detectors;
}

GdlDetectors *
gdl_detectors_find (GstPad *sinkpad, gboolean is_for_regions)
{
  return find_with (sinkpad, is_for_regions, NULL, NULL);
}

void
gdl_detectors_free (GdlDetectors *detectors)
{
  g_ptr_array_unref (detectors->labels);
  g_free (detectors);
}

static gboolean
gives (const GdlDetectors *detectors, const gchar *label)
{
  for (guint i = 0; i < detectors->labels->len; i++)
    if (detectors->is_for_regions
            ? g_str_equal (label, detectors->labels->pdata[i])
            : gdl_labels_match ((const gchar *[]){label, NULL}, detectors->labels->pdata[i]))
      return TRUE;
  if (detectors->end_number <= detectors->first_number || (label[0] == '0' && label[1]))
    return FALSE;
  return g_str_equal (label, "*") ||
         g_ascii_string_to_unsigned (label, 10, detectors->first_number, detectors->end_number - 1,
                                     NULL, NULL);
}

gboolean
gdl_detectors_see_others (const GdlDetectors *detectors, GstBuffer *buffer)
{
  g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();

  if (gdl_buffer_count_detector_marks (buffer) > detectors->n_detectors ||
      (detectors->n_models == 0 && gdl_buffer_get_missing (buffer)))
    return TRUE;
  if (detectors->n_detectors + detectors->n_classifiers == 0)
    return gst_buffer_get_analytics_relation_meta (buffer) != NULL;
  gdl_annotations_read (annotations, buffer);
  for (guint i = 0; i < annotations->objects->len; i++)
    if (!gives (detectors, g_array_index (annotations->objects, GdlObject, i).label))
      return TRUE;
  return FALSE;
}

guint
gdl_detectors_count_passed (const GdlDetectors *detectors)
{
  return detectors->merges ? MIN (detectors->n_detectors, !detectors->has_others)
                           : detectors->n_detectors;
}

static gchar *
name_numbers (const GdlDetectors *detectors)
{
  const gint first = detectors->first_number, last = detectors->end_number - 1;

  if (detectors->end_number == G_MAXINT)
    return g_strdup_printf ("its classes are numbers from %d", first);
  if (first == last)
    return g_strdup_printf ("its only class is %d", first);
  return g_strdup_printf ("its classes are numbers from %d to %d%s", first, last,
                          detectors->may_have_background
                              ? ", of which the first or the last may be the background"
                              : "");
}

static gboolean
refuse_label (const GdlDetectors *detectors, const gchar *label, GError **error)
{
  const gchar *property = detectors->subject;
  g_autofree gchar *nearest =
      detectors->labels->len ? gdl_labels_name_nearest (detectors->labels, label) : NULL;
  g_autofree gchar *numbers = name_numbers (detectors);

  if (nearest) {
    g_autofree gchar *more = g_strdup_printf (" Another model has no labels, so %s.", numbers);

    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s names '%s', which no detector upstream can find, so %s. %s.%s%s", property,
                     label, detectors->consequence, nearest, detectors->end_number > 0 ? more : "",
                     detectors->has_classes ? " A detector has classes set, and finds only those."
                                            : "");
  }
  /* Whoever typed a name is not sent to guess at numbers: 0 is often the background. */
  if (detectors->end_number > 0 && !g_ascii_isdigit (*label))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s names '%s', but the detector has no labels. Set labels to its file, or %s "
                     "to * for all that it finds.",
                     property, label, property);
  if (detectors->end_number > 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s names '%s', which is %s. The detector has no labels, so %s. Set %s to * "
                     "for all that it finds, or to one such class.",
                     property, label,
                     g_str_equal (label, "0") ? "the background" : "no class of objects", numbers,
                     property);
  if (detectors->n_models > 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "blur names '%s', but no model upstream finds where objects are: a classifier "
                     "or raw tensors give nothing to blur. Use a detector, or set postprocess if "
                     "this is one.",
                     label);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "blur names '%s', but no model is upstream, and frames come without results. "
                   "Put a dlpackinfer that finds boxes before this element, or attach a "
                   "GstAnalyticsRelationMeta to every frame, even an empty one.",
                   label);
}

gboolean
gdl_detectors_check_blur (const GdlDetectors *detectors, const gchar *blur, GError **error)
{
  g_autofree gchar *valid = g_utf8_make_valid (blur, -1);
  g_auto (GStrv) labels = gdl_text_split (valid);

  if (!labels[0])
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "blur is '%s'. Give labels with commas between them, or *.", valid);
  if (detectors->misplaces_boxes)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "The tensor decoder upstream knows nothing of resizing, so blur would hide the "
        "wrong places. Scale the frames to the model's size first, or leave the "
        "decoder out and let dlpackinfer decode.");
  for (gchar **label = labels; *label && !detectors->has_others; label++)
    if (!gives (detectors, *label))
      return refuse_label (detectors, *label, error);
  return TRUE;
}

static gboolean
check_labels (const GdlDetectors *detectors, const gchar *const *labels, GError **error)
{
  /* Without a detector of ours, the boxes may be the application's. Where streams join, more
   * detectors may come. */
  if ((detectors->labels->len == 0 && detectors->end_number == 0) || detectors->has_others ||
      detectors->is_loading || detectors->merges)
    return TRUE;
  for (; labels && *labels; labels++)
    if (!gives (detectors, *labels))
      return refuse_label (detectors, *labels, error);
  return TRUE;
}

gboolean
gdl_detectors_check_labels (GstPad *sinkpad, const gchar *const *labels, GstBuffer *buffer,
                            const gchar *subject, const gchar *consequence, GError **error)
{
  g_autoptr (GdlDetectors) detectors = gdl_detectors_find (sinkpad, TRUE);

  detectors->subject = subject;
  detectors->consequence = consequence;
  return (buffer && gdl_detectors_see_others (detectors, buffer)) ||
         check_labels (detectors, labels, error);
}

gboolean
gdl_detectors_check_regions (GstPad *sinkpad, const gchar *const *labels, GstBuffer *buffer,
                             GError **error)
{
  return gdl_detectors_check_labels (sinkpad, labels, buffer, "regions", NEVER_RUNS, error);
}

static gboolean
check_text (const GdlDetectors *detectors, const gchar *text, GError **error)
{
  g_auto (GStrv) labels = NULL;

  if (!detectors->is_for_regions)
    return gdl_detectors_check_blur (detectors, text, error);
  return gdl_regions_parse (text, &labels, error) &&
         check_labels (detectors, (const gchar *const *)labels, error);
}

/* A label that is missing already may be one that the application gives. */
static gboolean
check_reader (GstPad *sinkpad, gconstpointer replaced, const GdlProcessor *replacement,
              GError **error)
{
  g_autoptr (GstElement) element = gst_pad_get_parent_element (sinkpad);
  const gchar *type = element ? G_OBJECT_TYPE_NAME (element) : "";
  const gboolean is_for_regions = g_str_equal (type, "GstDLPackInfer");
  const gboolean is_tracker = g_str_equal (type, "GstDLPackTrack");
  g_autoptr (GdlDetectors) before = NULL, after = NULL;
  g_autofree gchar *text = NULL;

  if (is_for_regions || g_str_equal (type, "GstDLPackOverlay"))
    g_object_get (element, is_for_regions ? "regions" : "blur", &text, NULL);
  if (!text && !is_tracker)
    return TRUE;
  before = gdl_detectors_find (sinkpad, is_for_regions);
  after = find_with (sinkpad, is_for_regions, replaced, replacement);
  if (before->n_detectors > 0 && after->n_detectors == 0 && !after->has_others)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "It finds no boxes, which %s needs. Use a detector, or set postprocess in its "
                     ".modelinfo if this is one.",
                     GST_OBJECT_NAME (element));
  return !text || !check_text (before, text, NULL) || check_text (after, text, error);
}

gboolean
gdl_detectors_check_replacement (GstPad *srcpad, const GdlProcessor *replacement, GError **error)
{
  g_autoptr (GPtrArray) downstream = gdl_pad_list_linked (srcpad);

  for (guint i = 0; i < downstream->len; i++)
    if (!check_reader (downstream->pdata[i], GST_PAD_PARENT (srcpad), replacement, error))
      return FALSE;
  return TRUE;
}
