/* Copy accounting.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/ledger.h"

#include "common/report.h"

#include <stdatomic.h>

typedef struct {
  _Atomic guint64 copies[GDL_COPY_N_KINDS];
  _Atomic guint64 bytes[GDL_COPY_N_KINDS];
} Counts;

struct GdlLedger {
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

GdlLedger *
gdl_ledger_new (GstElement *element, GdlZeroCopy policy)
{
  GdlLedger *ledger = g_atomic_rc_box_new0 (GdlLedger);

  gdl_init ();
  g_weak_ref_init (&ledger->element, element);
  ledger->name = element ? gst_element_get_name (element) : g_strdup ("gst-dlpack");
  ledger->policy = policy;
  g_mutex_init (&ledger->lock);
  ledger->warned = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, NULL);
  return ledger;
}

GdlLedger *
gdl_ledger_new_for_func (const gchar *name, GdlZeroCopy policy, GdlWarnFunc warn,
                         gpointer user_data)
{
  GdlLedger *ledger = gdl_ledger_new (NULL, policy);

  g_set_str (&ledger->name, name);
  ledger->warn = warn;
  ledger->user_data = user_data;
  return ledger;
}

GdlLedger *
gdl_ledger_ref (GdlLedger *ledger)
{
  return g_atomic_rc_box_acquire (ledger);
}

static void
ledger_clear (gpointer data)
{
  GdlLedger *ledger = data;

  g_weak_ref_clear (&ledger->element);
  g_free (ledger->name);
  g_mutex_clear (&ledger->lock);
  g_hash_table_unref (ledger->warned);
}

void
gdl_ledger_unref (GdlLedger *ledger)
{
  g_atomic_rc_box_release_full (ledger, ledger_clear);
}

void
gdl_ledger_set_policy (GdlLedger *ledger, GdlZeroCopy policy)
{
  ledger->policy = policy;
}

static gboolean
is_new (GdlLedger *ledger, const gchar *text)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&ledger->lock);

  return !g_hash_table_contains (ledger->warned, text) &&
         g_hash_table_add (ledger->warned, g_strdup (text));
}

void
gdl_ledger_warn_once (GdlLedger *ledger, const gchar *text)
{
  g_autoptr (GstElement) element = NULL;

  if (!is_new (ledger, text))
    return;
  element = g_weak_ref_get (&ledger->element);
  if (ledger->warn)
    ledger->warn (ledger->user_data, text);
  else if (element)
    gdl_report_warning (element, text);
  else
    GST_WARNING ("%s: %s", ledger->name, text);
}

void
gdl_ledger_report (GdlLedger *ledger, const GError *error)
{
  g_autoptr (GstElement) element = ledger ? g_weak_ref_get (&ledger->element) : NULL;

  if (!element)
    GST_ERROR ("%s", error->message);
  else if (is_new (ledger, error->message))
    gdl_report_error (element, error);
}

static void
count (Counts *counts, GdlCopyKind kind, gsize bytes)
{
  counts->copies[kind]++;
  counts->bytes[kind] += bytes;
}

gboolean
gdl_ledger_admit (GdlLedger *ledger, GdlCopyKind kind, gsize bytes, const gchar *cause,
                  GError **error)
{
  if (ledger && cause) {
    if (ledger->policy == GDL_ZERO_COPY_REQUIRE)
      return gdl_fail (
          error, GST_DLPACK_ERROR_COPY,
          "%s has zero-copy=require, but a copy is needed. %s Or set zero-copy=prefer.",
          ledger->name, cause);
    gdl_ledger_warn_once (ledger, cause);
  }
  if (ledger)
    count (&ledger->counts, kind, bytes);
  count (&process_counts, kind, bytes);
  return TRUE;
}

void
gdl_ledger_describe (GdlLedger *ledger, GstStructure *stats)
{
  static const gchar *const fields[GDL_COPY_N_KINDS][2] = {
      [GDL_COPY_UPLOAD] = {"upload-copies", "upload-bytes"},
      [GDL_COPY_DOWNLOAD] = {"download-copies", "download-bytes"},
      [GDL_COPY_DEVICE] = {"device-copies", "device-bytes"},
      [GDL_COPY_HOST] = {"host-copies", "host-bytes"},
  };
  Counts *counts = ledger ? &ledger->counts : &process_counts;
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

  gdl_ledger_describe (NULL, stats);
  return stats;
}
