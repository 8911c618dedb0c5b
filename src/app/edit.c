/* An application's changes to a buffer's objects.
 *
 * GstAnalyticsRelationMeta can only grow, so it is built again without what goes. The entries that
 * stay are copied as GStreamer copies them, whatever their type, and share their masks and tensors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/annotations.h"
#include "meta/marks.h"
#include "meta/relations.h"

#include <math.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmeta", "Results on buffers")

/* The meta has a byte for each pair of entries. */
#define MOST_OBJECTS 4096
/* Far beyond any frame, and scaling it cannot overflow a gint. */
#define LARGEST_COORDINATE 100000
#define NO_ENTRY G_MAXUINT

typedef enum {
  FATE_UNCLAIMED, /* it is the frame's own, and stays */
  FATE_KEPT,
  FATE_DROPPED,
  FATE_OBJECT, /* written anew, if it is listed */
} Fate;

typedef struct {
  Fate fate;
  guint copy; /* its id in the new meta, or NO_ENTRY */
} Entry;

typedef struct {
  const GstDLPackDetection *objects;
  guint n_objects;

  GstBuffer *earlier; /* has the earlier meta, while the new one is built */
  GstAnalyticsRelationMeta *meta;
  GdlAnnotations *annotations;
  GArray *before; /* GstDLPackDetection */
  guint *places;  /* by id: 1 + the object's place in @objects, or 0 where it goes */
  Entry *entries;
  guint n_entries;
} Edit;

static void
edit_clear (Edit *edit)
{
  gdl_annotations_free (edit->annotations);
  gst_clear_buffer (&edit->earlier);
  g_clear_pointer (&edit->before, g_array_unref);
  g_free (edit->places);
  g_free (edit->entries);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Edit, edit_clear)

static GArray *
list_objects (const GdlAnnotations *annotations)
{
  GArray *objects = g_array_new (FALSE, FALSE, sizeof (GstDLPackDetection));

  for (guint i = 0; i < annotations->objects->len; i++) {
    const GdlObject *object = &g_array_index (annotations->objects, GdlObject, i);
    const GstDLPackDetection listed = {
        .id = i + 1,
        .parent = (guint)(gdl_annotations_find_parent (annotations, object) + 1),
        .label = object->label,
        .score = object->score,
        .x = object->box.x,
        .y = object->box.y,
        .width = object->box.width,
        .height = object->box.height,
        .rotation = object->rotation,
        .has_class_id = object->class_id >= 0,
        .class_id = (guint)MAX (object->class_id, 0),
        .is_tracked = object->is_tracked,
        .track = object->track,
    };

    g_array_append_val (objects, listed);
  }
  return objects;
}

GArray *
gst_dlpack_buffer_get_objects (GstBuffer *buffer)
{
  g_autoptr (GdlAnnotations) annotations = NULL;

  g_return_val_if_fail (GST_IS_BUFFER (buffer), NULL);
  annotations = gdl_annotations_new ();
  gdl_annotations_read (annotations, buffer);
  return list_objects (annotations);
}

/* NULL for a new object. */
static const GstDLPackDetection *
find_before (const Edit *edit, const GstDLPackDetection *object)
{
  return object->id ? &g_array_index (edit->before, GstDLPackDetection, object->id - 1) : NULL;
}

/* NULL where @object has no parent, or that is not listed. */
static const GstDLPackDetection *
find_parent (const Edit *edit, const GstDLPackDetection *object)
{
  return edit->places[object->parent] ? &edit->objects[edit->places[object->parent] - 1] : NULL;
}

static gboolean
have_one_box (const GstDLPackDetection *a, const GstDLPackDetection *b)
{
  return a->x == b->x && a->y == b->y && a->width == b->width && a->height == b->height &&
         a->rotation == b->rotation;
}

static gboolean
have_one_track (const GstDLPackDetection *a, const GstDLPackDetection *b)
{
  return a->is_tracked ? b->is_tracked && a->track == b->track : !b->is_tracked;
}

static gboolean
have_one_class_id (const GstDLPackDetection *a, const GstDLPackDetection *b)
{
  return a->has_class_id ? b->has_class_id && a->class_id == b->class_id : !b->has_class_id;
}

static gboolean
place_objects (Edit *edit, GError **error)
{
  const guint n_before = edit->before->len;

  edit->places = g_new0 (guint, n_before + 1);
  if (edit->n_objects > MAX (n_before, MOST_OBJECTS))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%u objects are too many for a frame. Give at most %d.", edit->n_objects,
                     MOST_OBJECTS);
  for (guint i = 0; i < edit->n_objects; i++) {
    const GstDLPackDetection *object = &edit->objects[i];

    if (object->id > n_before || edit->places[object->id])
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "Object %u has the id %u, which %s. Give a new object the id 0.", i,
                       object->id, object->id > n_before ? "the frame lacks" : "is listed twice");
    if (object->parent > n_before)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "The parent of object %u is not among the %u objects that the frame came "
                       "with. Name one of those, or none.",
                       i, n_before);
    if (object->id)
      edit->places[object->id] = i + 1;
  }
  return TRUE;
}

static gboolean
is_own_part (const Edit *edit, const GstDLPackDetection *object)
{
  const GstDLPackDetection *whole = find_parent (edit, object);

  for (guint i = 0; whole && whole != object && i < edit->n_objects; i++)
    whole = find_parent (edit, whole);
  return whole == object;
}

static gboolean
shares_track (const Edit *edit, const GstDLPackDetection *object)
{
  for (guint i = 0; object->is_tracked && i < edit->n_objects; i++)
    if (&edit->objects[i] != object && have_one_track (object, &edit->objects[i]))
      return TRUE;
  return FALSE;
}

static gboolean
is_within (gint number, gint least)
{
  return number >= least && number <= LARGEST_COORDINATE;
}

/* What another element wrote is not the application's to answer for. */
static const gchar *
find_fault (const Edit *edit, const GstDLPackDetection *object)
{
  const GstDLPackDetection *before = find_before (edit, object);

  if (!object->label || ((!before || !g_str_equal (object->label, before->label)) &&
                         (!*object->label || !g_utf8_validate (object->label, -1, NULL))))
    return "has no label in UTF-8. Give it one";
  if ((!before || object->score != before->score) && !(object->score >= 0 && object->score <= 1))
    return "has a wrong score. Give one from 0 to 1";
  if ((!before || !have_one_box (object, before)) &&
      !(is_within (object->x, -LARGEST_COORDINATE) && is_within (object->y, -LARGEST_COORDINATE) &&
        is_within (object->width, 1) && is_within (object->height, 1) &&
        isfinite (object->rotation)))
    return "has a wrong box. Give x, y, width and height in the frame's pixels, with sides from 1 "
           "to " G_STRINGIFY (LARGEST_COORDINATE) ", and a finite rotation";
  if (object->has_class_id && object->class_id > G_MAXINT)
    return "has a wrong class id. Give one that an int can hold";
  if ((!before || !have_one_track (object, before)) && shares_track (edit, object))
    return "has the track of another. Give it one of its own, or none";
  if (before && object->parent != before->parent && is_own_part (edit, object))
    return "would be a part of itself. Give it another parent, or none";
  return NULL;
}

static gboolean
check_objects (const Edit *edit, GError **error)
{
  for (guint i = 0; i < edit->n_objects; i++) {
    const gchar *fault = find_fault (edit, &edit->objects[i]);

    if (fault)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "Object %u %s.", i, fault);
  }
  return TRUE;
}

static gboolean
changes_nothing (const Edit *edit)
{
  for (guint i = 0; i < edit->n_objects; i++) {
    const GstDLPackDetection *now = &edit->objects[i], *before = find_before (edit, now);

    if (now->id != i + 1 || now->parent != before->parent || now->score != before->score ||
        !g_str_equal (now->label, before->label) || !have_one_box (now, before) ||
        !have_one_track (now, before) || !have_one_class_id (now, before))
      return FALSE;
  }
  return edit->n_objects == edit->before->len;
}

static GstAnalyticsMtdType
get_type (GstAnalyticsRelationMeta *meta, guint id)
{
  return gst_analytics_mtd_get_mtd_type (&(GstAnalyticsMtd){.id = id, .meta = meta});
}

static guint
get_entry (const Edit *edit, guint id)
{
  return g_array_index (edit->annotations->objects, GdlObject, id - 1).id;
}

/* Gives @fate to the unclaimed entries of @type that hang on @entry, and to those on them. */
static void
claim (Edit *edit, guint entry, GstAnalyticsMtdType type, Fate fate)
{
  for (guint other = 0; other < edit->n_entries; other++) {
    if (edit->entries[other].fate != FATE_UNCLAIMED ||
        !(gst_analytics_relation_meta_get_relation (edit->meta, entry, other) ||
          gst_analytics_relation_meta_get_relation (edit->meta, other, entry)) ||
        (type != GST_ANALYTICS_MTD_TYPE_ANY && get_type (edit->meta, other) != type))
      continue;
    edit->entries[other].fate = fate;
    claim (edit, other, type, fate);
  }
}

/* What is shared with an object that stays, stays. */
static void
settle_fates (Edit *edit)
{
  edit->n_entries = edit->meta ? (guint)gst_analytics_relation_get_length (edit->meta) : 0;
  edit->entries = g_new (Entry, edit->n_entries + 1);
  /* An entry that could not follow a transform is left behind with no type. */
  for (guint i = 0; i < edit->n_entries; i++)
    edit->entries[i] = (Entry){get_type (edit->meta, i) ? FATE_UNCLAIMED : FATE_DROPPED, NO_ENTRY};
  for (guint id = 1; id <= edit->before->len; id++)
    edit->entries[get_entry (edit, id)].fate = FATE_OBJECT;

  for (guint i = 0; i < edit->n_objects; i++) {
    const GstDLPackDetection *now = &edit->objects[i], *before = find_before (edit, now);

    if (!before)
      continue;
    if (!have_one_track (now, before))
      claim (edit, get_entry (edit, now->id), gst_analytics_tracking_mtd_get_mtd_type (),
             FATE_DROPPED);
    claim (edit, get_entry (edit, now->id), GST_ANALYTICS_MTD_TYPE_ANY, FATE_KEPT);
  }
  for (guint id = 1; id <= edit->before->len; id++)
    if (!edit->places[id])
      claim (edit, get_entry (edit, id), GST_ANALYTICS_MTD_TYPE_ANY, FATE_DROPPED);
}

/* A new label with the old id would contradict itself. */
static gint
choose_class_id (const Edit *edit, const GstDLPackDetection *object)
{
  const GstDLPackDetection *before = find_before (edit, object);

  if (!object->has_class_id ||
      (before && have_one_class_id (object, before) && !g_str_equal (object->label, before->label)))
    return GDL_NO_CLASS_ID;
  return (gint)object->class_id;
}

/* The meta is empty, so each one's id there is its place. */
static void
write_objects (Edit *edit, GstAnalyticsRelationMeta *meta)
{
  for (guint i = 0; i < edit->n_objects; i++) {
    const GstDLPackDetection *object = &edit->objects[i];
    const GstAnalyticsMtd mtd = gdl_detection_add (
        meta, g_quark_from_string (*object->label ? object->label : NULL),
        choose_class_id (edit, object), object->score,
        (GdlRect){object->x, object->y, object->width, object->height}, object->rotation);

    if (object->id) {
      const GstAnalyticsMtd earlier = {.id = get_entry (edit, object->id), .meta = edit->meta};

      edit->entries[earlier.id].copy = mtd.id;
      gdl_detection_set_key (&mtd, gdl_detection_get_key (&earlier));
    }
  }
}

static void
copy_entry (Edit *edit, guint id, GstBuffer *buffer, GstAnalyticsRelationMeta *meta)
{
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a type is the address of its implementation */
  const GstAnalyticsMtdImpl *impl = (const GstAnalyticsMtdImpl *)get_type (edit->meta, id);
  const gsize size = gst_analytics_mtd_get_size (&(GstAnalyticsMtd){.id = id, .meta = edit->meta});
  GstMetaTransformCopy whole = {.region = FALSE, .offset = 0, .size = (gsize)-1};
  GstAnalyticsMtd copy;

  memcpy (gst_analytics_relation_meta_add_mtd (meta, impl, size, &copy),
          gst_analytics_relation_meta_get_mtd_data (edit->meta, id), size);
  if (impl->mtd_meta_transform)
    impl->mtd_meta_transform (buffer, &copy, edit->earlier, _gst_meta_transform_copy, &whole);
  edit->entries[id].copy = copy.id;
}

/* All but those between an object and its parts. */
static void
copy_relations (const Edit *edit, GstAnalyticsRelationMeta *meta)
{
  const Entry *entries = edit->entries;

  for (guint from = 0; from < edit->n_entries; from++) {
    for (guint to = 0; entries[from].copy != NO_ENTRY && to < edit->n_entries; to++) {
      guint types = gst_analytics_relation_meta_get_relation (edit->meta, from, to);

      if (entries[from].fate == FATE_OBJECT && entries[to].fate == FATE_OBJECT)
        types &= ~(guint)(GST_ANALYTICS_REL_TYPE_CONTAIN | GST_ANALYTICS_REL_TYPE_IS_PART_OF);
      if (types && entries[to].copy != NO_ENTRY)
        gst_analytics_relation_meta_set_relation (meta, types, entries[from].copy,
                                                  entries[to].copy);
    }
  }
}

static void
complete_object (const Edit *edit, const GstAnalyticsMtd *mtd, GstClockTime time)
{
  const GstDLPackDetection *object = &edit->objects[mtd->id], *before = find_before (edit, object);
  GstAnalyticsMtd track;

  if (edit->places[object->parent])
    gdl_relate_as_part (
        &(GstAnalyticsMtd){.id = edit->places[object->parent] - 1, .meta = mtd->meta}, mtd);
  if (object->is_tracked && !(before && have_one_track (object, before)) &&
      gst_analytics_relation_meta_add_tracking_mtd (mtd->meta, object->track, time, &track))
    gdl_relate (mtd, &track);
}

static void
rebuild (Edit *edit, GstBuffer *buffer)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);

  edit->earlier = gst_buffer_new ();
  gdl_buffer_copy_metadata (edit->earlier, buffer);
  edit->meta = gst_buffer_get_analytics_relation_meta (edit->earlier);
  gdl_annotations_read (edit->annotations, edit->earlier);
  settle_fates (edit);
  if (meta)
    gst_buffer_remove_meta (buffer, (GstMeta *)meta);

  meta = gdl_relations_ensure (buffer, edit->n_entries + edit->n_objects);
  write_objects (edit, meta);
  for (guint id = 0; id < edit->n_entries; id++)
    if (edit->entries[id].fate == FATE_UNCLAIMED || edit->entries[id].fate == FATE_KEPT)
      copy_entry (edit, id, buffer, meta);
  copy_relations (edit, meta);
  for (guint i = 0; i < edit->n_objects; i++)
    complete_object (edit, &(GstAnalyticsMtd){.id = i, .meta = meta}, GST_BUFFER_PTS (buffer));
}

gboolean
gst_dlpack_buffer_set_objects (GstBuffer *buffer, const GstDLPackDetection *objects,
                               guint n_objects, GError **error)
{
  g_auto (Edit) edit = {.objects = objects, .n_objects = n_objects};

  g_return_val_if_fail (GST_IS_BUFFER (buffer) && (objects || n_objects == 0), FALSE);
  if (!gst_buffer_is_writable (buffer))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The buffer is shared, so others would see the change. Call "
                     "gst_dlpack_buffer_make_writable() first.");
  edit.annotations = gdl_annotations_new ();
  gdl_annotations_read (edit.annotations, buffer);
  edit.before = list_objects (edit.annotations);
  if (!place_objects (&edit, error) || !check_objects (&edit, error))
    return FALSE;
  /* An empty meta says that the frame has been searched, which a skipped one has not. */
  if (changes_nothing (&edit) &&
      (gst_buffer_get_analytics_relation_meta (buffer) || gdl_buffer_is_skipped (buffer)))
    return TRUE;
  GST_LOG ("the application makes %u objects of %u", n_objects, edit.before->len);
  rebuild (&edit, buffer);
  return TRUE;
}
