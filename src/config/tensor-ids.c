/* The names by which upstream's tensor decoders know a model's outputs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/tensor-ids.h"

#include <gst/analytics/analytics.h>

#define OWN_GROUP "model-outputs"
#define YOLO "yolo-v8-out"
#define YOLO_MASKS "yolo-v8-segmentation-out"
#define YOLO_ORIENTED "yolo-v8-obb-out"
#define YOLO_FINISHED "yolo-26-end2end-out"
#define LOGITS "classification-generic-out"
#define PROBABILITIES "classification-generic-softmaxed-out"
#define FACES "ultra-lightweight-face-detection-rfb-320-v1-variant-1-out"
#define SSD "ssd-mobilenet-v1-variant-1-out"

/* A longer table of six columns is YOLOv5's for one class. */
#define MOST_FINISHED_BOXES 1000

typedef struct {
  GdlTensorInfo tensor; /* of one frame */
  const gchar *id;      /* interned */
  gboolean is_column_major;
} Output;

struct GdlTensorIds {
  Output outputs[GDL_MAX_TENSORS];
  guint n_outputs;
  const gchar *group; /* interned */
  gboolean is_demanded;
  gint dynamic_length; /* what caps give for a dimension that varies */
};

const gchar *
gdl_tensor_group_get_head (const gchar *group, const gchar **activation)
{
  static const gchar *const groups[][3] = {
      {YOLO, "yolo"},
      {YOLO_MASKS, "yolo"},
      {YOLO_FINISHED, "yolo"},
      {YOLO_ORIENTED, "obb"},
      {LOGITS, "classify", "softmax"},
      {PROBABILITIES, "classify", "none"},
      {FACES, "boxes"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (groups); i++) {
    if (g_strcmp0 (groups[i][0], group) == 0) {
      *activation = groups[i][2];
      return groups[i][1];
    }
  }
  return NULL;
}

/* @section is nullable, and fills in what @declared leaves open. */
static void
add_output (GdlTensorIds *ids, GdlTensorInfo declared, const GdlModelinfoSection *section)
{
  const gchar *id = gdl_modelinfo_get (section, GDL_KEY_ID);

  if (section && declared.dtype.bits == 0)
    declared.dtype = section->tensor.dtype;
  for (gint i = 0; section && i < section->tensor.ndim; i++)
    if (declared.ndim < 0 || declared.shape[i] < 0)
      declared.shape[i] = section->tensor.shape[i];
  if (section && declared.ndim < 0)
    declared.ndim = section->tensor.ndim;
  ids->outputs[ids->n_outputs++] = (Output){declared, id ? g_intern_string (id) : declared.name,
                                            section && section->is_column_major};
}

static void
list_outputs (GdlTensorIds *ids, const GdlModelInfo *model, const GdlModelinfo *info,
              const GdlModelinfoSection *const *sections)
{
  const gint64 batch =
      model->n_inputs > 0 && model->inputs[0].ndim > 0 ? model->inputs[0].shape[0] : -1;

  for (guint i = 0; i < model->n_outputs; i++)
    add_output (ids, model->outputs[i], sections[i]);
  for (guint i = 0; model->n_outputs == 0 && info && i < info->sections->len; i++) {
    const GdlModelinfoSection *section = info->sections->pdata[i];

    if (!section->is_input && ids->n_outputs < GDL_MAX_TENSORS)
      add_output (ids, (GdlTensorInfo){g_intern_string (section->name), .ndim = -1}, section);
  }
  /* A frame gets its own row of a batch. */
  for (guint i = 0; model->keeps_rows && i < ids->n_outputs; i++)
    if (ids->outputs[i].tensor.ndim > 0 && ids->outputs[i].tensor.shape[0] == batch)
      ids->outputs[i].tensor.shape[0] = 1;
}

static Output *
find_output (GdlTensorIds *ids, gint ndim, gint64 last)
{
  for (guint i = 0; i < ids->n_outputs; i++) {
    const GdlTensorInfo *tensor = &ids->outputs[i].tensor;

    if (tensor->ndim == ndim && (last == 0 || tensor->shape[ndim - 1] == last))
      return &ids->outputs[i];
  }
  return NULL;
}

static void
name_output (Output *output, const gchar *id, gboolean is_column_major)
{
  output->id = g_intern_static_string (id);
  output->is_column_major = is_column_major;
}

/* [1,4+classes,anchors]. Any other table would pass upstream's checks too, and give nonsense. */
static gboolean
is_yolo_table (const Output *output, gint64 n_extras, guint n_labels)
{
  const gint64 *shape = output ? output->tensor.shape : NULL;

  if (!shape || (shape[2] >= 0 && shape[2] <= shape[1]))
    return FALSE;
  return n_labels > 0 ? shape[1] == 4 + n_labels + n_extras : shape[1] > 4 + n_extras;
}

/* Returns the group, or NULL. */
static const gchar *
recognise (GdlTensorIds *ids, const GdlSettings *settings, guint n_labels)
{
  const GdlActivation activation = gdl_settings_get_enum (settings, "activation");
  const GdlHead head = gdl_settings_get_enum (settings, "postprocess");
  Output *vector = find_output (ids, 2, 0), *table = find_output (ids, 3, 0);
  Output *boxes = find_output (ids, 3, 4), *scores = find_output (ids, 3, 2);
  Output *prototypes = find_output (ids, 4, 0);

  if (ids->n_outputs == 1 && vector &&
      (activation == GDL_ACTIVATION_SOFTMAX || activation == GDL_ACTIVATION_NONE)) {
    name_output (vector, activation == GDL_ACTIVATION_NONE ? PROBABILITIES : LOGITS, FALSE);
    return vector->id;
  }
  if (ids->n_outputs == 1 && is_yolo_table (table, head == GDL_HEAD_OBB, n_labels)) {
    name_output (table, head == GDL_HEAD_OBB ? YOLO_ORIENTED : YOLO, TRUE);
    return table->id;
  }
  /* RT-DETR's table has the same shape, and other boxes. */
  if (ids->n_outputs == 1 && head == GDL_HEAD_YOLO && find_output (ids, 3, 6) &&
      table->tensor.shape[1] <= MOST_FINISHED_BOXES) {
    name_output (table, YOLO_FINISHED, FALSE);
    return YOLO_FINISHED;
  }
  if (ids->n_outputs == 2 && prototypes &&
      is_yolo_table (table, prototypes->tensor.shape[1], n_labels)) {
    name_output (table, YOLO_MASKS "-detections", TRUE);
    name_output (prototypes, YOLO_MASKS "-protos", TRUE);
    return YOLO_MASKS;
  }
  if (ids->n_outputs == 2 && boxes && scores) {
    name_output (boxes, SSD "-boxes", FALSE);
    name_output (scores, FACES "-scores", FALSE);
    return FACES;
  }
  return NULL;
}

#if GST_CHECK_VERSION(1, 28, 0)
static GstCaps *
describe_output (const Output *output, gint dynamic_length)
{
  GstCaps *caps =
      gst_caps_new_simple ("tensor/strided", "tensor-id", G_TYPE_STRING, output->id, "dims-order",
                           G_TYPE_STRING, output->is_column_major ? "col-major" : "row-major",
                           "type", G_TYPE_STRING, gdl_dtype_name (output->tensor.dtype), NULL);
  g_auto (GValue) dims = G_VALUE_INIT;

  gst_value_array_init (&dims, (guint)output->tensor.ndim);
  for (gint i = 0; i < output->tensor.ndim; i++) {
    const gint64 length = output->tensor.shape[i];
    GValue dim = G_VALUE_INIT;

    g_value_set_int (g_value_init (&dim, G_TYPE_INT),
                     length < 0 ? dynamic_length : (gint)MIN (length, G_MAXINT));
    gst_value_array_append_and_take_value (&dims, &dim);
  }
  gst_caps_set_value (caps, "dims", &dims);
  return caps;
}

static gboolean
is_declared (const GdlTensorIds *ids)
{
  for (guint i = 0; i < ids->n_outputs; i++)
    if (ids->outputs[i].tensor.ndim < 1 || !gdl_dtype_name (ids->outputs[i].tensor.dtype))
      return FALSE;
  return ids->n_outputs > 0;
}

void
gdl_tensor_ids_set_caps (const GdlTensorIds *ids, GstCaps *caps)
{
  GstStructure *video = gst_caps_get_structure (caps, 0);
  g_autoptr (GstStructure) groups = NULL;
  g_auto (GValue) list = G_VALUE_INIT;

  if (!is_declared (ids))
    return;
  g_value_init (&list, GST_TYPE_UNIQUE_LIST);
  for (guint i = 0; i < ids->n_outputs; i++) {
    GValue item = G_VALUE_INIT;

    g_value_take_boxed (g_value_init (&item, GST_TYPE_CAPS),
                        describe_output (&ids->outputs[i], ids->dynamic_length));
    gst_value_unique_list_append_and_take_value (&list, &item);
  }
  if (!gst_structure_get (video, "tensors", GST_TYPE_STRUCTURE, &groups, NULL))
    groups = gst_structure_new_empty ("tensorgroups");
  gst_structure_set_value (groups, ids->group, &list);
  gst_structure_set (video, "tensors", GST_TYPE_STRUCTURE, groups, NULL);
}
#else
/* The `tensors` field, and the decoders that ask for it, came in 1.28. */
void
gdl_tensor_ids_set_caps (const GdlTensorIds *ids, GstCaps *caps)
{
}
#endif

/* Caps with different groups intersect, so the group is looked for by its name. */
static gboolean
meets (const GdlTensorIds *ids, const GstCaps *demand)
{
  g_autoptr (GstCaps) caps = gst_caps_new_empty_simple ("video/x-raw");
  g_autoptr (GstStructure) ours = NULL;

  gdl_tensor_ids_set_caps (ids, caps);
  if (!gst_structure_get (gst_caps_get_structure (caps, 0), "tensors", GST_TYPE_STRUCTURE, &ours,
                          NULL))
    return FALSE;
  for (guint i = 0; i < gst_caps_get_size (demand); i++) {
    g_autoptr (GstStructure) theirs = NULL;

    if (gst_structure_get (gst_caps_get_structure (demand, i), "tensors", GST_TYPE_STRUCTURE,
                           &theirs, NULL) &&
        gst_structure_has_field (theirs, ids->group) && gst_structure_can_intersect (ours, theirs))
      return TRUE;
  }
  return FALSE;
}

static gboolean
refuse_demand (const GdlTensorIds *ids, GError **error)
{
  g_autoptr (GString) list = g_string_new (ids->n_outputs ? NULL : "not declared");

  for (guint i = 0; i < ids->n_outputs; i++) {
    g_autofree gchar *shape = gdl_tensor_info_to_string (&ids->outputs[i].tensor);

    g_string_append_printf (list, "%s'%s' (%s)", i ? ", " : "", ids->outputs[i].id, shape);
  }
  return gdl_fail (
      error, GST_DLPACK_ERROR_INVALID,
      "The tensor decoder downstream does not take the model's outputs, which are %s, in the group "
      "%s. %s",
      list->str, ids->group,
      g_str_equal (ids->group, OWN_GROUP) && ids->n_outputs == 1 && ids->outputs[0].tensor.ndim == 2
          ? "For a classifier, set activation=softmax if they are logits, or activation=none if "
            "they are probabilities."
          : "Give the group-id, ids, types and dims-order that gst-inspect-1.0 shows for it in a "
            ".modelinfo file, or leave it out and set postprocess.");
}

/* Upstream fault: it writes 0 for a dimension that varies, and its YOLO decoders refuse that in
 * caps, although they read the dimensions from each tensor. Seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst/tensordecoders/gstyolotensordecoder.c
 */
static gboolean
serve (GdlTensorIds *ids, const GstCaps *demand, GError **error)
{
  ids->is_demanded = TRUE;
  for (ids->dynamic_length = 0; ids->dynamic_length <= 1; ids->dynamic_length++)
    if (meets (ids, demand))
      return TRUE;
  return refuse_demand (ids, error);
}

GdlTensorIds *
gdl_tensor_ids_new (const GdlModelInfo *model, const GdlModelinfo *info,
                    const GdlModelinfoSection *const *sections, const GdlSettings *settings,
                    guint n_labels, GError **error)
{
  g_autofree GdlTensorIds *ids = g_new0 (GdlTensorIds, 1);
  const GstCaps *demand = gdl_settings_get_demand (settings);
  const gchar *group = info ? gdl_modelinfo_get (&info->head, GDL_KEY_GROUP_ID) : NULL;

  list_outputs (ids, model, info, sections);
  /* A Hugging Face classifier, which the Python back end loads without declaring anything. */
  if (demand && ids->n_outputs == 0 && n_labels > 0 &&
      gdl_settings_get_enum (settings, "postprocess") == GDL_HEAD_CLASSIFY)
    add_output (ids, (GdlTensorInfo){g_intern_string ("logits"), GDL_FLOAT32, 2, {1, n_labels}},
                NULL);
  if (demand && !group)
    group = recognise (ids, settings, n_labels);
  ids->group = g_intern_string (group ? group : OWN_GROUP);
  return !demand || serve (ids, demand, error) ? g_steal_pointer (&ids) : NULL;
}

/* A Python model's only output needs no name to be recognised. */
static const Output *
find_attached (const GdlTensorIds *ids, const GstTensorMeta *meta, gsize index)
{
  for (guint i = 0; i < ids->n_outputs; i++)
    if (ids->outputs[i].tensor.name == g_quark_to_string (meta->tensors[index]->id))
      return &ids->outputs[i];
  return ids->n_outputs == 1 && meta->num_tensors == 1 ? &ids->outputs[0] : NULL;
}

void
gdl_tensor_ids_apply (const GdlTensorIds *ids, GstBuffer *buffer)
{
  GstTensorMeta *last = NULL;
  gpointer state = NULL;
  GstMeta *meta;

  while ((meta = gst_buffer_iterate_meta_filtered (buffer, &state, GST_TENSOR_META_API_TYPE)))
    last = (GstTensorMeta *)meta;
  for (gsize i = 0; last && i < last->num_tensors; i++) {
    const Output *output = find_attached (ids, last, i);

    if (output && output->id != output->tensor.name)
      last->tensors[i]->id = g_quark_from_static_string (output->id);
    if (output && output->is_column_major)
      last->tensors[i]->dims_order = GST_TENSOR_DIM_ORDER_COL_MAJOR;
  }
}

gboolean
gdl_tensor_ids_become_boxes (const GdlTensorIds *ids)
{
  return ids->is_demanded && (g_str_has_prefix (ids->group, "yolo") ||
                              g_strv_contains ((const gchar *[]){FACES, SSD, NULL}, ids->group));
}

gboolean
gdl_tensor_ids_misplace (const GdlTensorIds *ids, const GdlGeometry *geometry, GdlRect frame)
{
  const GdlRect tensor = {0, 0, geometry->width, geometry->height};

  if (!ids->is_demanded || g_str_has_prefix (ids->group, "classification"))
    return FALSE;
  /* YOLO's boxes are in pixels, and the others' are shares of the frame. */
  return geometry->orientation != GST_VIDEO_ORIENTATION_IDENTITY ||
         memcmp (&geometry->region, &frame, sizeof frame) != 0 ||
         memcmp (&geometry->placed, &tensor, sizeof tensor) != 0 ||
         (g_str_has_prefix (ids->group, "yolo") && memcmp (&tensor, &frame, sizeof frame) != 0);
}
