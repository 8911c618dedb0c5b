/* The audits that are open. They share one profiler, and each keeps totals of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/profiler.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackaudit", "The copies that the CUDA driver makes")

typedef struct {
  guint id;
  GdlAuditTotals *totals;
} Audit;

/* Serialises starting and stopping. The profiler calls back under it, so it cannot guard the rest.
 */
static GMutex control;
static guint last_id;

/* Changing the list takes both locks; reading it takes either; the totals take this one. */
static GMutex lock;
static GList *audits;

static void
add_copy (const GdlDriverCopy *copy)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  for (GList *l = audits; l; l = l->next)
    gdl_audit_totals_add_copy (((Audit *)l->data)->totals, copy);
}

static void
add_lost (guint64 records)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  for (GList *l = audits; l; l = l->next)
    gdl_audit_totals_add_lost (((Audit *)l->data)->totals, records);
}

static void
add_frame (const gchar *element, gboolean is_new)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  for (GList *l = audits; l; l = l->next)
    gdl_audit_totals_add_frame (((Audit *)l->data)->totals, element, is_new);
}

guint
gst_dlpack_audit_start (GError **error)
{
  static const GdlCopyListener listener = {.copied = add_copy, .lost = add_lost};
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&control);

  /* What has been recorded so far belongs to the audits already open. */
  if (audits)
    gdl_profiler_flush ();
  else if (!gdl_profiler_start (&listener, error))
    return 0;
  gdl_origin_watch (add_frame);

  Audit *audit = g_new (Audit, 1);
  *audit = (Audit){.id = ++last_id, .totals = gdl_audit_totals_new ()};
  g_mutex_lock (&lock);
  audits = g_list_prepend (audits, audit);
  g_mutex_unlock (&lock);
  GST_INFO ("audit %u has begun, %s", audit->id,
            audits->next ? "beside another" : "and has started CUPTI");
  return audit->id;
}

GstStructure *
gst_dlpack_audit_stop (guint id)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&control);
  GList *link = audits;

  while (link && ((Audit *)link->data)->id != id)
    link = link->next;
  if (!link)
    return NULL;

  g_autofree Audit *audit = link->data;
  g_autoptr (GdlAuditTotals) totals = audit->totals;
  gdl_profiler_flush ();
  g_mutex_lock (&lock);
  audits = g_list_delete_link (audits, link);
  g_mutex_unlock (&lock);
  if (!audits)
    gdl_profiler_stop ();
  return gdl_audit_totals_report (totals);
}
