/* Marks on a buffer that say what the models upstream did with it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/marks.h"

#include "meta/relations.h"

/* Room for what a tensor decoder downstream finds. */
#define EXPECTED_ENTRIES 32

enum {
  MARK_DETECTOR = GDL_N_MARKS,
  MARK_MISSING,
  N_METAS,
};

static gboolean
keep_mark (GstBuffer *to, GstCustomMeta *meta, GstBuffer *from, GQuark type, gpointer how,
           gpointer user_data)
{
  return gst_buffer_add_meta (to, meta->meta.info, NULL) != NULL;
}

static const GstMetaInfo *
get_info (guint mark)
{
  static const gchar *const names[N_METAS] = {
      [GDL_MARK_SKIPPED] = "GstDLPackSkippedMeta",
      [GDL_MARK_INFERRED] = "GstDLPackInferredMeta",
      [GDL_MARK_INCOMPLETE] = "GstDLPackIncompleteMeta",
      [GDL_MARK_NEW_HEAD_INFO] = "GstDLPackNewHeadInfoMeta",
      [MARK_DETECTOR] = "GstDLPackDetectorMeta",
      [MARK_MISSING] = "GstDLPackMissingMeta",
  };
  static const GstMetaInfo *infos[N_METAS];

  if (g_once_init_enter_pointer (&infos[mark]))
    g_once_init_leave_pointer (
        &infos[mark],
        mark == MARK_DETECTOR
            ? gst_meta_register_custom (names[mark], gdl_position_tags (), keep_mark, NULL, NULL)
            : gst_meta_register_custom_simple (names[mark]));
  return infos[mark];
}

void
gdl_buffer_add_mark (GstBuffer *buffer, GdlMark mark)
{
  if (!gdl_buffer_has_mark (buffer, mark))
    gst_buffer_add_meta (buffer, get_info (mark), NULL);
}

gboolean
gdl_buffer_has_mark (GstBuffer *buffer, GdlMark mark)
{
  return gst_buffer_get_meta (buffer, get_info (mark)->api) != NULL;
}

void
gdl_buffer_add_detector_mark (GstBuffer *buffer)
{
  /* A tensor decoder adds to this meta, so that its boxes are guarded in copies as ours are. */
  if (!gst_buffer_get_analytics_relation_meta (buffer))
    gdl_relations_ensure (buffer, EXPECTED_ENTRIES);
  gst_buffer_add_meta (buffer, get_info (MARK_DETECTOR), NULL);
}

guint
gdl_buffer_count_detector_marks (GstBuffer *buffer)
{
  return gst_buffer_get_n_meta (buffer, get_info (MARK_DETECTOR)->api);
}

void
gdl_buffer_set_missing (GstBuffer *buffer, guint missing)
{
  const GstMetaInfo *info = get_info (MARK_MISSING);
  GstMeta *earlier = gst_buffer_get_meta (buffer, info->api);

  if (earlier)
    gst_buffer_remove_meta (buffer, earlier);
  if (missing)
    gst_structure_set (((GstCustomMeta *)gst_buffer_add_meta (buffer, info, NULL))->structure,
                       "results", G_TYPE_UINT, missing, NULL);
}

guint
gdl_buffer_get_missing (GstBuffer *buffer)
{
  const GstMeta *meta = gst_buffer_get_meta (buffer, get_info (MARK_MISSING)->api);
  guint missing = 0;

  if (meta)
    gst_structure_get_uint (((const GstCustomMeta *)meta)->structure, "results", &missing);
  return missing;
}
