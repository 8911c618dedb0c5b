/* A frame's GstAnalyticsRelationMeta as plain structs, whichever element wrote it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/annotations.h"

#include "meta/object-tensors.h"
#include "meta/tensors.h"
#include "video/geometry.h"

#include <gst/video/video.h>

/* What dlpackconvert attaches: a model's input, and so no sign that one ran. */
#define INPUT_TENSOR "image"

typedef enum {
  ENTRY_CLASSES,
  ENTRY_TRACK,
  ENTRY_TENSOR,
  ENTRY_MASK,
  ENTRY_CLASS_MAP,
  ENTRY_LEGEND, /* the classification that names a class map's ids */
} EntryKind;

/* What may belong to objects. */
typedef struct {
  GstAnalyticsMtd mtd;
  EntryKind kind;
  gboolean has_object;
  GstAnalyticsMtd legend; /* of a class map */
} Entry;

/* What a GdlMask points into. */
typedef struct {
  GstBuffer *buffer;
  GstMapInfo map;
  const gchar **labels;
} Mapped;

static void
mapped_clear (gpointer data)
{
  Mapped *mapped = data;

  gst_buffer_unmap (mapped->buffer, &mapped->map);
  gst_buffer_unref (mapped->buffer);
  g_free ((gpointer)mapped->labels);
}

GdlAnnotations *
gdl_annotations_new (void)
{
  GdlAnnotations *annotations = g_new0 (GdlAnnotations, 1);

  annotations->objects = g_array_new (FALSE, FALSE, sizeof (GdlObject));
  annotations->object_classes = g_array_new (FALSE, FALSE, sizeof (GdlClass));
  annotations->keypoints = g_array_new (FALSE, FALSE, sizeof (GdlKeypoint));
  annotations->classes = g_array_new (FALSE, FALSE, sizeof (GdlClass));
  annotations->class_maps = g_array_new (FALSE, FALSE, sizeof (GdlMask));
  annotations->entries = g_array_new (FALSE, FALSE, sizeof (Entry));
  annotations->mapped = g_array_new (FALSE, FALSE, sizeof (Mapped));
  g_array_set_clear_func (annotations->mapped, mapped_clear);
  annotations->tensors = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  return annotations;
}

void
gdl_annotations_free (GdlAnnotations *annotations)
{
  if (!annotations)
    return;
  g_array_unref (annotations->objects);
  g_array_unref (annotations->object_classes);
  g_array_unref (annotations->keypoints);
  g_array_unref (annotations->classes);
  g_array_unref (annotations->class_maps);
  g_array_unref (annotations->entries);
  g_array_unref (annotations->mapped);
  g_ptr_array_unref (annotations->tensors);
  g_free (annotations);
}

static const gchar *
label_of (GQuark quark)
{
  return quark ? g_quark_to_string (quark) : "";
}

static gboolean
is_embedding (const GstTensor *tensor)
{
  return g_str_equal (label_of (tensor->id), GDL_EMBEDDING) &&
         tensor->data_type == GST_TENSOR_DATA_TYPE_FLOAT32 && tensor->num_dims == 2 &&
         tensor->dims[0] == 1 && tensor->dims[1] > 0;
}

/* Sets @embedding or @depth, if the tensor is one of those. */
static void
read_tensor (GdlAnnotations *annotations, GstBuffer *buffer, const GstTensor *tensor,
             GstMemory **embedding, GdlDepth *depth)
{
  GstMemory *memory = NULL;

  if (tensor->data && (is_embedding (tensor) || g_str_equal (label_of (tensor->id), GDL_DEPTH)))
    memory = gdl_tensor_get_memory (tensor, NULL);
  if (!memory)
    return;
  g_ptr_array_add (annotations->tensors, memory);
  if (is_embedding (tensor))
    *embedding = memory;
  else if (gdl_memory_is_depth (memory))
    *depth = gdl_depth_find (buffer, memory);
}

/* Returns whether any is a model's output. */
static gboolean
read_tensors (GdlAnnotations *annotations, GstBuffer *buffer)
{
  gboolean has_output = FALSE;
  gpointer state = NULL;
  GstMeta *meta;

  while ((meta = gst_buffer_iterate_meta_filtered (buffer, &state, GST_TENSOR_META_API_TYPE))) {
    const GstTensorMeta *tensors = (const GstTensorMeta *)meta;

    for (gsize i = 0; i < tensors->num_tensors; i++) {
      has_output |= !g_str_equal (label_of (tensors->tensors[i]->id), INPUT_TENSOR);
      read_tensor (annotations, buffer, tensors->tensors[i], &annotations->embedding,
                   &annotations->depth);
    }
  }
  return has_output;
}

static void
append_object (GArray *objects, const GstAnalyticsODMtd *mtd)
{
  GdlObject object = {.id = mtd->id, .label = label_of (gst_analytics_od_mtd_get_obj_type (mtd))};
  guint n_ids;
  const gint *ids = gdl_class_ids_get (mtd, &n_ids);

  object.class_id = n_ids > 0 ? ids[0] : GDL_NO_CLASS_ID;
  gst_analytics_od_mtd_get_oriented_location (mtd, &object.box.x, &object.box.y, &object.box.width,
                                              &object.box.height, &object.rotation, &object.score);
  g_array_append_val (objects, object);
}

static void
append_classes (GArray *classes, const GstAnalyticsClsMtd *mtd)
{
  const gsize length = gst_analytics_cls_mtd_get_length (mtd);
  guint n_ids;
  const gint *ids = gdl_class_ids_get (mtd, &n_ids);

  for (gsize i = 0; i < length; i++) {
    const GdlClass found = {label_of (gst_analytics_cls_mtd_get_quark (mtd, i)),
                            gst_analytics_cls_mtd_get_level (mtd, i), (guint)i,
                            i < n_ids ? ids[i] : GDL_NO_CLASS_ID};

    g_array_append_val (classes, found);
  }
}

static void
sort_entries (GdlAnnotations *annotations, GstAnalyticsRelationMeta *meta)
{
  const GstAnalyticsMtdType types[] = {
      [ENTRY_CLASSES] = gst_analytics_cls_mtd_get_mtd_type (),
      [ENTRY_TRACK] = gst_analytics_tracking_mtd_get_mtd_type (),
      [ENTRY_TENSOR] = gst_analytics_tensor_mtd_get_mtd_type (),
      [ENTRY_MASK] = gst_analytics_segmentation_mtd_get_mtd_type (),
  };
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  while (gst_analytics_relation_meta_iterate (meta, &state, GST_ANALYTICS_MTD_TYPE_ANY, &mtd)) {
    const GstAnalyticsMtdType type = gst_analytics_mtd_get_mtd_type (&mtd);

    if (type == gst_analytics_od_mtd_get_mtd_type ())
      append_object (annotations->objects, &mtd);
    for (EntryKind kind = 0; kind < G_N_ELEMENTS (types); kind++)
      if (type == types[kind])
        g_array_append_vals (annotations->entries, &(Entry){.mtd = mtd, .kind = kind}, 1);
  }
}

/* Elements differ in the kind of relation that they set, and in its direction. */
static gboolean
are_related (const GstAnalyticsRelationMeta *meta, guint a, guint b)
{
  return gst_analytics_relation_meta_get_relation (meta, a, b) != GST_ANALYTICS_REL_TYPE_NONE ||
         gst_analytics_relation_meta_get_relation (meta, b, a) != GST_ANALYTICS_REL_TYPE_NONE;
}

/* Upstream has no way to read a segmentation's type. A class map is known by its classes. */
static void
find_legends (GArray *entries)
{
  for (guint i = 0; i < entries->len; i++) {
    Entry *map = &g_array_index (entries, Entry, i);

    for (guint j = 0; map->kind == ENTRY_MASK && j < entries->len; j++) {
      Entry *legend = &g_array_index (entries, Entry, j);

      if (legend->kind == ENTRY_CLASSES &&
          are_related (map->mtd.meta, map->mtd.id, legend->mtd.id)) {
        map->kind = ENTRY_CLASS_MAP;
        map->legend = legend->mtd;
        legend->kind = ENTRY_LEGEND;
      }
    }
  }
}

static const gchar **
name_ids (const Entry *entry)
{
  const gsize n_regions = gst_analytics_segmentation_mtd_get_region_count (&entry->mtd);
  const gsize n_names = entry->legend.meta ? gst_analytics_cls_mtd_get_length (&entry->legend) : 0;
  const gchar **labels = g_new0 (const gchar *, GDL_MASK_IDS);

  for (gsize i = 0; i < n_regions; i++) {
    const guint id = gst_analytics_segmentation_mtd_get_region_id (&entry->mtd, i);

    if (id < GDL_MASK_IDS)
      labels[id] = label_of (i < n_names ? gst_analytics_cls_mtd_get_quark (&entry->legend, i) : 0);
  }
  return labels;
}

/* Upstream fault: its YOLO decoder narrows a pooled mask and packs its rows, but leaves the old
 * stride. Seen in 1.28.1, and fixed on the main branch:
 * https://gitlab.freedesktop.org/gstreamer/gstreamer/-/commit/e723940e11fad8ec2a4eb0ce41b4f3c031547bd8
 */
static gint
stride_of (const GstVideoMeta *layout, GstBuffer *buffer)
{
  const gboolean is_narrowed =
      layout->stride[0] > GST_ROUND_UP_4 ((gint)layout->width) ||
      gst_buffer_get_size (buffer) > (gsize)layout->stride[0] * layout->height;

  return buffer->pool && is_narrowed ? (gint)layout->width : layout->stride[0];
}

static void
read_mask (GdlAnnotations *annotations, const Entry *entry, GdlMask *mask)
{
  guint width = 0, height = 0;
  GdlRect rect = {0};
  g_autoptr (GstBuffer) buffer =
      gst_analytics_segmentation_mtd_get_mask (&entry->mtd, &rect.x, &rect.y, &width, &height);
  const GstVideoMeta *layout = buffer ? gst_buffer_get_video_meta (buffer) : NULL;
  const gint stride = layout ? stride_of (layout, buffer) : 0;
  Mapped mapped = {0};

  rect.width = (gint)width;
  rect.height = (gint)height;
  if (!layout || layout->format != GST_VIDEO_FORMAT_GRAY8 || rect.width < 1 || rect.height < 1 ||
      (gint)layout->width < 1 || (gint)layout->height < 1 || stride < (gint)layout->width ||
      layout->offset[0] + (gsize)stride * (layout->height - 1) + layout->width >
          gst_buffer_get_size (buffer) ||
      !gst_buffer_map (buffer, &mapped.map, GST_MAP_READ))
    return;
  mapped.buffer = g_steal_pointer (&buffer);
  if (entry->kind == ENTRY_CLASS_MAP || !entry->has_object)
    mapped.labels = name_ids (entry);
  g_array_append_val (annotations->mapped, mapped);
  *mask = (GdlMask){mapped.map.data + layout->offset[0],
                    (gint)layout->width,
                    (gint)layout->height,
                    stride,
                    rect,
                    mapped.labels};
  if (mask->labels)
    g_array_append_val (annotations->class_maps, *mask);
}

static void
claim_entries (GdlAnnotations *annotations, GstBuffer *buffer, GdlObject *object)
{
  object->first_class = annotations->object_classes->len;
  for (guint i = 0; i < annotations->entries->len; i++) {
    Entry *entry = &g_array_index (annotations->entries, Entry, i);

    if (!are_related (entry->mtd.meta, object->id, entry->mtd.id))
      continue;
    entry->has_object = TRUE;
    if (entry->kind == ENTRY_CLASSES) {
      append_classes (annotations->object_classes, &entry->mtd);
    } else if (entry->kind == ENTRY_TRACK) {
      object->is_tracked =
          gst_analytics_tracking_mtd_get_info (&entry->mtd, &object->track, NULL, NULL, NULL);
    } else if (entry->kind == ENTRY_TENSOR) {
      read_tensor (annotations, buffer, gst_analytics_tensor_mtd_get_tensor (&entry->mtd),
                   &object->embedding, &object->depth);
    } else if (entry->kind != ENTRY_LEGEND) {
      read_mask (annotations, entry,
                 entry->kind == ENTRY_MASK ? &object->mask : &object->class_map);
    }
  }
  object->n_classes = annotations->object_classes->len - object->first_class;
}

static gint
compare_ids (gconstpointer a, gconstpointer b)
{
  const guint first = ((const GdlObject *)a)->id, second = ((const GdlObject *)b)->id;

  return (first > second) - (first < second);
}

static gint
find_object (GArray *objects, guint id)
{
  guint place;

  return g_array_binary_search (objects, &(GdlObject){.id = id}, compare_ids, &place) ? (gint)place
                                                                                      : -1;
}

static void
set_parent (GArray *objects, guint id, guint parent)
{
  GdlObject *object = &g_array_index (objects, GdlObject, find_object (objects, id));

  object->has_parent = id != parent;
  object->parent = parent;
}

/* An element may have set only one of the two directions. */
static void
link_parts (GArray *objects, GstAnalyticsRelationMeta *meta, guint id)
{
  const GstAnalyticsMtdType type = gst_analytics_od_mtd_get_mtd_type ();
  gpointer state = NULL;
  GstAnalyticsMtd other;

  while (gst_analytics_relation_meta_get_direct_related (
      meta, id, GST_ANALYTICS_REL_TYPE_CONTAIN | GST_ANALYTICS_REL_TYPE_IS_PART_OF, type, &state,
      &other)) {
    if (gst_analytics_relation_meta_get_relation (meta, id, other.id) &
        GST_ANALYTICS_REL_TYPE_CONTAIN)
      set_parent (objects, other.id, id);
    else
      set_parent (objects, id, other.id);
  }
}

/* Then a classifier that passed over the frame, as one of clips mostly does, has no say. */
static gboolean
was_searched (GstBuffer *buffer)
{
  return gdl_buffer_count_detector_marks (buffer) > 0 && !gdl_buffer_get_missing (buffer);
}

void
gdl_annotations_read (GdlAnnotations *annotations, GstBuffer *buffer)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);

  annotations->embedding = NULL;
  annotations->depth = (GdlDepth){0};
  annotations->zones = gdl_zone_results_peek (buffer);
  annotations->class_map = (GdlMask){0};
  g_array_set_size (annotations->objects, 0);
  g_array_set_size (annotations->object_classes, 0);
  g_array_set_size (annotations->keypoints, 0);
  g_array_set_size (annotations->classes, 0);
  g_array_set_size (annotations->class_maps, 0);
  g_array_set_size (annotations->entries, 0);
  g_array_set_size (annotations->mapped, 0);
  g_ptr_array_set_size (annotations->tensors, 0);
  annotations->inferred = (read_tensors (annotations, buffer) || meta ||
                           gdl_buffer_has_mark (buffer, GDL_MARK_INFERRED)) &&
                          (!gdl_buffer_is_skipped (buffer) || was_searched (buffer));
  if (!meta)
    return;

  sort_entries (annotations, meta);
  find_legends (annotations->entries);
  for (guint i = 0, cursor = 0; i < annotations->objects->len; i++) {
    GdlObject *object = &g_array_index (annotations->objects, GdlObject, i);
    const GstAnalyticsMtd mtd = {.id = object->id, .meta = meta};

    object->first_keypoint = annotations->keypoints->len;
    object->n_keypoints = gdl_keypoints_read (buffer, &mtd, &cursor, annotations->keypoints);
    claim_entries (annotations, buffer, object);
    link_parts (annotations->objects, meta, object->id);
  }
  for (guint i = 0; i < annotations->entries->len; i++) {
    const Entry *entry = &g_array_index (annotations->entries, Entry, i);

    if (entry->has_object)
      continue;
    if (entry->kind == ENTRY_CLASSES)
      append_classes (annotations->classes, &entry->mtd);
    else if (entry->kind == ENTRY_CLASS_MAP || entry->kind == ENTRY_MASK)
      read_mask (annotations, entry, &annotations->class_map);
  }
}

static void
move_into (GdlRect *rect, GdlRect picture)
{
  rect->x = (gint)MAX ((gint64)rect->x - picture.x, G_MININT);
  rect->y = (gint)MAX ((gint64)rect->y - picture.y, G_MININT);
}

void
gdl_annotations_clip (GdlAnnotations *annotations, GdlRect picture)
{
  guint n_kept = 0;

  for (guint i = 0; i < annotations->objects->len; i++) {
    GdlObject object = g_array_index (annotations->objects, GdlObject, i);

    if (object.rotation == 0 && !gdl_rect_intersect (object.box, picture, &object.box))
      continue;
    move_into (&object.box, picture);
    move_into (&object.mask.rect, picture);
    move_into (&object.class_map.rect, picture);
    move_into (&object.depth.rect, picture);
    g_array_index (annotations->objects, GdlObject, n_kept++) = object;
  }
  g_array_set_size (annotations->objects, n_kept);
  move_into (&annotations->class_map.rect, picture);
  move_into (&annotations->depth.rect, picture);
  for (guint i = 0; i < annotations->keypoints->len; i++) {
    g_array_index (annotations->keypoints, GdlKeypoint, i).x -= (gfloat)picture.x;
    g_array_index (annotations->keypoints, GdlKeypoint, i).y -= (gfloat)picture.y;
  }
}

gint
gdl_annotations_find_parent (const GdlAnnotations *annotations, const GdlObject *object)
{
  return object->has_parent ? find_object (annotations->objects, object->parent) : -1;
}
