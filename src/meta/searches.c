/* Marks that tell a frame in which nothing was found from one that was not searched.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/searches.h"

#include "meta/relations.h"

#define SEARCH_META "GstDLPackSearchMeta"
#define INCOMPLETE_META "GstDLPackIncompleteMeta"
#define NEW_TRAITS_META "GstDLPackNewTraitsMeta"

/* Room for what a tensor decoder downstream finds. */
#define EXPECTED_ENTRIES 32

static gboolean
keep_mark (GstBuffer *to, GstCustomMeta *meta, GstBuffer *from, GQuark type, gpointer how,
           gpointer user_data)
{
  return gst_buffer_add_meta (to, meta->meta.info, NULL) != NULL;
}

static const gchar *no_tags[] = {NULL};

static const GstMetaInfo *
register_once (const GstMetaInfo **info, const gchar *name, const gchar **tags)
{
  if (g_once_init_enter_pointer (info))
    g_once_init_leave_pointer (info, gst_meta_register_custom (name, tags, keep_mark, NULL, NULL));
  return *info;
}

static const GstMetaInfo *
get_search_info (void)
{
  static const GstMetaInfo *info;

  return register_once (&info, SEARCH_META, gdl_position_tags ());
}

static const GstMetaInfo *
get_incomplete_info (void)
{
  static const GstMetaInfo *info;

  return register_once (&info, INCOMPLETE_META, no_tags);
}

static const GstMetaInfo *
get_new_traits_info (void)
{
  static const GstMetaInfo *info;

  return register_once (&info, NEW_TRAITS_META, no_tags);
}

void
gdl_buffer_add_search (GstBuffer *buffer)
{
  /* A tensor decoder adds to this meta, so that its boxes are guarded in copies as ours are. */
  if (!gst_buffer_get_analytics_relation_meta (buffer))
    gdl_relations_ensure (buffer, EXPECTED_ENTRIES);
  gst_buffer_add_meta (buffer, get_search_info (), NULL);
}

guint
gdl_buffer_count_searches (GstBuffer *buffer)
{
  return gst_buffer_get_n_meta (buffer, get_search_info ()->api);
}

void
gdl_buffer_mark_incomplete (GstBuffer *buffer)
{
  if (!gdl_buffer_is_incomplete (buffer))
    gst_buffer_add_meta (buffer, get_incomplete_info (), NULL);
}

gboolean
gdl_buffer_is_incomplete (GstBuffer *buffer)
{
  return gst_buffer_get_meta (buffer, get_incomplete_info ()->api) != NULL;
}

void
gdl_buffer_mark_new_traits (GstBuffer *buffer)
{
  gst_buffer_add_meta (buffer, get_new_traits_info (), NULL);
}

gboolean
gdl_buffer_has_new_traits (GstBuffer *buffer)
{
  return gst_buffer_get_meta (buffer, get_new_traits_info ()->api) != NULL;
}
