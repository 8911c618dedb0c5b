/* Adding up copies, and what can be said about them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/totals.h"

#include "meta/relations.h"

/* Copies that differ only in when they were made. `origin.running` is that of any of them. */
typedef struct {
  GdlDriverCopy copy;
  guint64 count;
} Group;

struct GdlAuditTotals {
  GHashTable *groups;         /* a set of Group */
  GHashTable *element_frames; /* interned name to guint64 */
  guint64 frames;
  guint64 lost;
};

static const gchar *const direction_names[] = {
    [GDL_DIRECTION_UNKNOWN] = "unknown",   [GDL_DIRECTION_UPLOAD] = "upload",
    [GDL_DIRECTION_DOWNLOAD] = "download", [GDL_DIRECTION_DEVICE] = "device",
    [GDL_DIRECTION_HOST] = "host",         [GDL_DIRECTION_PEER] = "peer",
};

/* The first that matches applies. These copies are of frames, even where there is only one. */
static const struct {
  const gchar *factories;
  GdlDirection direction;
  const gchar *remedy;
} remedies[] = {
    {"nvjpeg*dec", GDL_DIRECTION_DEVICE, "This decoder always copies."},
    {"nvmpeg*dec", GDL_DIRECTION_DEVICE,
     "This decoder always copies. Those of H.264, HEVC, VP8, VP9 and AV1 need not."},
    {"nv*dec", GDL_DIRECTION_DEVICE,
     "The decoder copies frames out of its surfaces. Set num-output-surfaces=0 on it, or use "
     "dlpackurisrc. If that is done, downstream holds every surface: release frames sooner, or ask "
     "for more surfaces (up to 64)."},
    {"dlpackurisrc", GDL_DIRECTION_DEVICE,
     "Downstream holds every surface of the decoder. Release frames sooner, or raise `surfaces` "
     "(up to 64)."},
    {"nv*dec", GDL_DIRECTION_DOWNLOAD,
     "Downstream takes only system memory. Use elements that take video/x-raw(memory:CUDAMemory)."},
    {"cudadownload", GDL_DIRECTION_DOWNLOAD,
     "cudadownload brings frames to the host. Remove it, and use elements that take "
     "video/x-raw(memory:CUDAMemory)."},
    {"cudaupload", GDL_DIRECTION_UPLOAD,
     "cudaupload brings frames from the host. Decode on the GPU instead, with dlpackurisrc."},
    {"*sink", GDL_DIRECTION_DOWNLOAD,
     "The sink, or the application's callback, reads GPU memory on the CPU. Borrow it as a DLPack "
     "tensor instead."},
};

static guint
hash_group (gconstpointer data)
{
  const GdlDriverCopy *copy = &((const Group *)data)->copy;

  return g_direct_hash (copy->origin.name) + 31 * g_int64_hash (&copy->size) + copy->direction;
}

static gboolean
equal_groups (gconstpointer first, gconstpointer second)
{
  const GdlDriverCopy *a = &((const Group *)first)->copy;
  const GdlDriverCopy *b = &((const Group *)second)->copy;

  return a->origin.name == b->origin.name && a->origin.factory == b->origin.factory &&
         a->direction == b->direction && a->size == b->size && a->in_graph == b->in_graph;
}

GdlAuditTotals *
gdl_audit_totals_new (void)
{
  GdlAuditTotals *totals = g_new0 (GdlAuditTotals, 1);

  totals->groups = g_hash_table_new_full (hash_group, equal_groups, g_free, NULL);
  totals->element_frames = g_hash_table_new_full (NULL, NULL, NULL, g_free);
  return totals;
}

void
gdl_audit_totals_free (GdlAuditTotals *totals)
{
  g_hash_table_unref (totals->groups);
  g_hash_table_unref (totals->element_frames);
  g_free (totals);
}

void
gdl_audit_totals_add_copy (GdlAuditTotals *totals, const GdlDriverCopy *copy)
{
  Group wanted = {.copy = *copy};
  Group *group = g_hash_table_lookup (totals->groups, &wanted);

  if (!group) {
    group = g_memdup2 (&wanted, sizeof wanted);
    g_hash_table_add (totals->groups, group);
  }
  group->copy.origin.running |= copy->origin.running;
  group->count++;
}

void
gdl_audit_totals_add_lost (GdlAuditTotals *totals, guint64 records)
{
  totals->lost += records;
}

void
gdl_audit_totals_add_frame (GdlAuditTotals *totals, const gchar *element, gboolean is_new)
{
  guint64 *frames = g_hash_table_lookup (totals->element_frames, element);

  if (!frames) {
    frames = g_new0 (guint64, 1);
    g_hash_table_insert (totals->element_frames, (gpointer)element, frames);
  }
  (*frames)++;
  totals->frames += is_new ? 1 : 0;
}

static const gchar *
find_remedy (const GdlDriverCopy *copy)
{
  for (gsize i = 0; copy->origin.factory && i < G_N_ELEMENTS (remedies); i++)
    if (remedies[i].direction == copy->direction &&
        g_pattern_match_simple (remedies[i].factories, copy->origin.factory))
      return remedies[i].remedy;
  return NULL;
}

static gboolean
is_steady (const Group *group)
{
  return group->copy.origin.running || find_remedy (&group->copy);
}

static const gchar *
advise (const Group *group)
{
  const GdlDriverCopy *copy = &group->copy;
  const gchar *remedy = find_remedy (copy);

  if (remedy || !is_steady (group))
    return remedy ? remedy : "";
  if (!g_strcmp0 (copy->origin.name, "dlpack-engine"))
    return "The model's runtime makes these, unless `stats` on dlpackinfer counts them too. They "
           "come from operators that only reshape or join tensors, or that run on the CPU.";
  if (copy->origin.factory && g_str_has_prefix (copy->origin.factory, "dlpack"))
    return "Set zero-copy=require on this element: its error names the cause.";
  return "";
}

static GstStructure *
describe_group (GdlAuditTotals *totals, const Group *group)
{
  const GdlDriverCopy *copy = &group->copy;
  const guint64 *own_frames = g_hash_table_lookup (totals->element_frames, copy->origin.name);
  guint64 frames = own_frames ? *own_frames : totals->frames;
  gdouble per_frame = is_steady (group) && frames ? (gdouble)group->count / frames : 0;
  GstStructure *fields = gst_structure_new_empty ("dlpack-copies");

  gst_structure_set (fields, "element", G_TYPE_STRING, copy->origin.name, NULL);
  gst_structure_set (fields, "factory", G_TYPE_STRING,
                     copy->origin.factory ? copy->origin.factory : "", NULL);
  gst_structure_set (fields, "direction", G_TYPE_STRING, direction_names[copy->direction], NULL);
  gst_structure_set (fields, "size", G_TYPE_UINT64, copy->size, NULL);
  gst_structure_set (fields, "count", G_TYPE_UINT64, group->count, NULL);
  gst_structure_set (fields, "in-graph", G_TYPE_BOOLEAN, copy->in_graph, NULL);
  gst_structure_set (fields, "steady", G_TYPE_BOOLEAN, is_steady (group), NULL);
  gst_structure_set (fields, "per-frame", G_TYPE_DOUBLE, per_frame, NULL);
  gst_structure_set (fields, "remedy", G_TYPE_STRING, advise (group), NULL);
  return fields;
}

static gint
compare_groups (gconstpointer first, gconstpointer second)
{
  const Group *a = first;
  const Group *b = second;
  guint64 a_bytes = a->copy.size * a->count;
  guint64 b_bytes = b->copy.size * b->count;

  if (a_bytes != b_bytes)
    return a_bytes > b_bytes ? -1 : 1;
  return g_strcmp0 (a->copy.origin.name, b->copy.origin.name);
}

GstStructure *
gdl_audit_totals_report (GdlAuditTotals *totals)
{
  g_autoptr (GList) sorted = g_list_sort (g_hash_table_get_keys (totals->groups), compare_groups);
  GValue groups = G_VALUE_INIT;
  struct {
    guint64 copies, bytes;
  } all = {0}, steady = {0};

  g_value_init (&groups, GST_TYPE_ARRAY);
  for (GList *l = sorted; l; l = l->next) {
    const Group *group = l->data;

    all.copies += group->count;
    all.bytes += group->count * group->copy.size;
    if (is_steady (group)) {
      steady.copies += group->count;
      steady.bytes += group->count * group->copy.size;
    }
    gdl_array_take_structure (&groups, describe_group (totals, group));
  }

  GstStructure *report = gst_structure_new (
      "dlpack-audit", "frames", G_TYPE_UINT64, totals->frames, "copies", G_TYPE_UINT64, all.copies,
      "bytes", G_TYPE_UINT64, all.bytes, "steady-copies", G_TYPE_UINT64, steady.copies,
      "steady-bytes", G_TYPE_UINT64, steady.bytes, "lost", G_TYPE_UINT64, totals->lost, NULL);
  gst_structure_take_value (report, "groups", &groups);
  return report;
}
