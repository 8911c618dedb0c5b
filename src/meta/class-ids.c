/* The numbers that a model has for its labels.
 *
 * They follow upstream's own data within a detection's or a classification's entry, which GStreamer
 * copies whole. An entry of a type of ours would make gst-python's `for mtd in meta` raise
 * KeyError.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/class-ids.h"

#define BYTES_OF_DRAFT 128

/* The entry ends with the ids and then this. */
typedef struct {
  guint count;
  guint key;
  gchar signature[12];
} Trailer;

static const Trailer empty_trailer = {.signature = "dlpack-ids"};

/* The layout of upstream's data is private, so upstream writes it, in a meta of its own. */
static GstAnalyticsRelationMeta *
add_draft_meta (GstBuffer *buffer)
{
  return gst_buffer_add_analytics_relation_meta_full (
      buffer, &(GstAnalyticsRelationMetaInitParams){1, BYTES_OF_DRAFT});
}

static GstAnalyticsMtd
add_with_ids (GstAnalyticsRelationMeta *meta, const GstAnalyticsMtd *draft, const gint *ids,
              guint count)
{
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a type is the address of its implementation */
  const GstAnalyticsMtdImpl *impl = (gconstpointer)gst_analytics_mtd_get_mtd_type (draft);
  const gsize size = gst_analytics_mtd_get_size (draft), start = GST_ROUND_UP_4 (size);
  const gsize end = start + count * sizeof *ids;
  Trailer trailer = empty_trailer;
  GstAnalyticsMtd mtd;
  guint8 *data = gst_analytics_relation_meta_add_mtd (meta, impl, end + sizeof trailer, &mtd);

  trailer.count = count;
  memcpy (data, gst_analytics_relation_meta_get_mtd_data (draft->meta, draft->id), size);
  memcpy (data + start, ids, end - start);
  memcpy (data + end, &trailer, sizeof trailer);
  return mtd;
}

GstAnalyticsMtd
gdl_detection_add (GstAnalyticsRelationMeta *meta, GQuark label, gint class_id, gfloat score,
                   GdlRect box, gfloat rotation)
{
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  GstAnalyticsMtd draft;

  gst_analytics_relation_meta_add_oriented_od_mtd (add_draft_meta (buffer), label, box.x, box.y,
                                                   box.width, box.height, rotation, score, &draft);
  return add_with_ids (meta, &draft, &class_id, 1);
}

GstAnalyticsMtd
gdl_classification_add (GstAnalyticsRelationMeta *meta, GQuark *labels, const gint *class_ids,
                        gfloat *scores, guint count)
{
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  GstAnalyticsMtd draft;

  gst_analytics_relation_meta_add_cls_mtd (add_draft_meta (buffer), count, scores, labels, &draft);
  return add_with_ids (meta, &draft, class_ids, count);
}

/* NULL where another element added the entry. */
static Trailer *
find_trailer (const GstAnalyticsMtd *mtd)
{
  guint8 *data = gst_analytics_relation_meta_get_mtd_data (mtd->meta, mtd->id);
  const gsize size = gst_analytics_mtd_get_size (mtd), length = sizeof empty_trailer.signature;

  if (size <= sizeof (Trailer) ||
      memcmp (data + size - length, empty_trailer.signature, length) != 0)
    return NULL;
  return (Trailer *)(data + size) - 1;
}

const gint *
gdl_class_ids_get (const GstAnalyticsMtd *labelled, guint *n_ids)
{
  const Trailer *trailer = find_trailer (labelled);

  *n_ids = trailer ? trailer->count : 0;
  return trailer ? (const gint *)trailer - trailer->count : NULL;
}

guint
gdl_detection_get_key (const GstAnalyticsMtd *detection)
{
  const Trailer *trailer = find_trailer (detection);

  return trailer ? trailer->key : 0;
}

void
gdl_detection_set_key (const GstAnalyticsMtd *detection, guint key)
{
  find_trailer (detection)->key = key;
}
