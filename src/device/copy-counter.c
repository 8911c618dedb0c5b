/* Copy accounting.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/copy-counter.h"

#include "common/report.h"

#include <stdatomic.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdevice", "Devices, streams and copies")

typedef struct {
  _Atomic guint64 copies[GDL_COPY_N_KINDS];
  _Atomic guint64 bytes[GDL_COPY_N_KINDS];
} Counts;

struct GdlCopyCounter {
  GWeakRef element;
  GdlWarnFunc warn;
  gpointer user_data;
  gchar *name;
  _Atomic GdlZeroCopy policy;
  Counts counts;

  GMutex lock; /* guards warned */
  GHashTable *warned;
};

static Counts process_counts;

static const gchar *const fields[GDL_COPY_N_KINDS][2] = {
    [GDL_COPY_UPLOAD] = {"upload-copies", "upload-bytes"},
    [GDL_COPY_DOWNLOAD] = {"download-copies", "download-bytes"},
    [GDL_COPY_DEVICE] = {"device-copies", "device-bytes"},
    [GDL_COPY_HOST] = {"host-copies", "host-bytes"},
};

GdlCopyCounter *
gdl_copy_counter_new (GstElement *element, GdlZeroCopy policy)
{
  GdlCopyCounter *counter = g_atomic_rc_box_new0 (GdlCopyCounter);

  g_weak_ref_init (&counter->element, element);
  counter->name = element ? gst_element_get_name (element) : g_strdup ("gst-dlpack");
  counter->policy = policy;
  g_mutex_init (&counter->lock);
  counter->warned = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, NULL);
  return counter;
}

GdlCopyCounter *
gdl_copy_counter_new_for_func (const gchar *name, GdlZeroCopy policy, GdlWarnFunc warn,
                               gpointer user_data)
{
  GdlCopyCounter *counter = gdl_copy_counter_new (NULL, policy);

  g_set_str (&counter->name, name);
  counter->warn = warn;
  counter->user_data = user_data;
  return counter;
}

GdlCopyCounter *
gdl_copy_counter_ref (GdlCopyCounter *counter)
{
  return g_atomic_rc_box_acquire (counter);
}

static void
counter_clear (gpointer data)
{
  GdlCopyCounter *counter = data;

  g_weak_ref_clear (&counter->element);
  g_free (counter->name);
  g_mutex_clear (&counter->lock);
  g_hash_table_unref (counter->warned);
}

void
gdl_copy_counter_unref (GdlCopyCounter *counter)
{
  g_atomic_rc_box_release_full (counter, counter_clear);
}

void
gdl_copy_counter_set_policy (GdlCopyCounter *counter, GdlZeroCopy policy)
{
  counter->policy = policy;
}

static gboolean
is_new (GdlCopyCounter *counter, const gchar *text)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&counter->lock);

  return !g_hash_table_contains (counter->warned, text) &&
         g_hash_table_add (counter->warned, g_strdup (text));
}

/* @kind is NULL where it is not about a copy. */
static void
warn_once (GdlCopyCounter *counter, const gchar *text, const gchar *kind)
{
  g_autoptr (GstElement) element = NULL;

  if (!is_new (counter, text))
    return;
  GST_INFO ("%s warns: %s", counter->name, text);
  element = g_weak_ref_get (&counter->element);
  if (counter->warn)
    counter->warn (counter->user_data, text);
  else if (element)
    gdl_report_copy (element, text, kind);
  else
    GST_WARNING ("%s: %s", counter->name, text);
}

void
gdl_copy_counter_warn_once (GdlCopyCounter *counter, const gchar *text)
{
  warn_once (counter, text, NULL);
}

void
gdl_copy_counter_report (GdlCopyCounter *counter, const GError *error)
{
  g_autoptr (GstElement) element = counter ? g_weak_ref_get (&counter->element) : NULL;

  if (!element)
    GST_ERROR ("%s", error->message);
  else if (is_new (counter, error->message))
    gdl_report_error (element, error);
}

/* Returns whether it is the first of its kind. */
static gboolean
count (Counts *counts, GdlCopyKind kind, gsize bytes)
{
  counts->bytes[kind] += bytes;
  return counts->copies[kind]++ == 0;
}

gboolean
gdl_copy_counter_admit (GdlCopyCounter *counter, GdlCopyKind kind, gsize bytes, const gchar *cause,
                        GError **error)
{
  gboolean is_first;

  if (counter && cause) {
    if (counter->policy == GDL_ZERO_COPY_REQUIRE)
      return gdl_fail (
          error, GST_DLPACK_ERROR_COPY,
          "%s has zero-copy=require, but a copy is needed. %s Or set zero-copy=prefer.",
          counter->name, cause);
    warn_once (counter, cause, fields[kind][0]);
  }
  is_first = count (&process_counts, kind, bytes);
  if (counter)
    is_first = count (&counter->counts, kind, bytes);
  GST_CAT_LEVEL_LOG (GST_CAT_DEFAULT, is_first ? GST_LEVEL_INFO : GST_LEVEL_LOG, NULL,
                     "%s adds %zu to %s. %s", counter ? counter->name : "the process", bytes,
                     fields[kind][1], cause ? cause : "The copy was asked for.");
  return TRUE;
}

void
gdl_copy_counter_describe (GdlCopyCounter *counter, GstStructure *stats)
{
  Counts *counts = counter ? &counter->counts : &process_counts;
  guint64 all_copies = 0, all_bytes = 0;

  for (guint kind = 0; kind < GDL_COPY_N_KINDS; kind++) {
    const guint64 copies = counts->copies[kind], bytes = counts->bytes[kind];

    gst_structure_set (stats, fields[kind][0], G_TYPE_UINT64, copies, fields[kind][1],
                       G_TYPE_UINT64, bytes, NULL);
    all_copies += copies;
    all_bytes += bytes;
  }
  gst_structure_set (stats, "copies", G_TYPE_UINT64, all_copies, "copied-bytes", G_TYPE_UINT64,
                     all_bytes, NULL);
}

GstStructure *
gst_dlpack_get_copy_stats (void)
{
  GstStructure *stats = gst_structure_new_empty ("dlpack-copies");

  gdl_copy_counter_describe (NULL, stats);
  return stats;
}
