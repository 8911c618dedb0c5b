/* dlpackaudit: prints the copies that the CUDA driver made while any pipeline ran.
 *
 *   GST_TRACERS=dlpackaudit gst-launch-1.0 filesrc location=street.mp4 ! decodebin3 ! fakesink
 *
 * An audit lasts from when the first pipeline leaves the NULL state until the last is back in it,
 * or the process ends.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/origin.h"
#include "base/elements.h"
#include "base/fields.h"

#include <errno.h>
#include <json-glib/json-glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct _GstDLPackAuditTracer {
  GstTracer parent;
  gchar *file;
  pid_t process; /* a forked child inherits our exit handler, but not CUPTI's thread */

  /* Under the lock below. */
  guint pipelines;
  guint audit;
  gboolean has_written;
  gboolean has_refused;
};

G_DEFINE_FINAL_TYPE (GstDLPackAuditTracer, gst_dlpack_audit_tracer, GST_TYPE_TRACER)

static GMutex lock;
static GSList *tracers; /* for the exit handler */

static void
write_line (GstDLPackAuditTracer *self, const gchar *json)
{
  if (!self->file)
    return;

  FILE *file = fopen (self->file, self->has_written ? "ae" : "we");
  gboolean written = file && fprintf (file, "%s\n", json) > 0;
  if ((file && fclose (file) != 0) || !written)
    g_printerr ("dlpackaudit: cannot write '%s': %s. Check the `file` parameter.\n", self->file,
                g_strerror (errno));
  self->has_written = TRUE;
}

static void
refuse (GstDLPackAuditTracer *self, const GError *error)
{
  g_autoptr (JsonNode) root = json_node_new (JSON_NODE_OBJECT);

  if (self->has_refused)
    return;
  self->has_refused = TRUE;
  g_printerr ("dlpackaudit: %s\n", error->message);

  json_node_take_object (root, json_object_new ());
  json_object_set_string_member (json_node_get_object (root), "error", error->message);
  g_autofree gchar *json = json_to_string (root, FALSE);
  write_line (self, json);
}

static void
finish (GstDLPackAuditTracer *self)
{
  if (!self->audit || self->process != getpid ())
    return;

  g_autoptr (GstStructure) report = gst_dlpack_audit_stop (self->audit);
  g_autofree gchar *text = gst_dlpack_audit_to_text (report);
  g_autofree gchar *json = gst_dlpack_audit_to_json (report);
  self->audit = 0;
  g_printerr ("%s", text);
  write_line (self, json);
}

static void
finish_all (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  for (GSList *l = tracers; l; l = l->next)
    finish (l->data);
}

static void
begin (GstDLPackAuditTracer *self)
{
  static gboolean has_exit_handler;
  g_autoptr (GError) error = NULL;

  self->process = getpid ();
  self->audit = gst_dlpack_audit_start (&error);
  if (!self->audit)
    refuse (self, error);
  /* Only now, after the driver and CUPTI have added theirs: the last handler runs first. */
  else if (!has_exit_handler)
    has_exit_handler = atexit (finish_all) == 0;
}

static void
before_state (GstDLPackAuditTracer *self, GstClockTime time, GstElement *element,
              GstStateChange transition)
{
  if (transition != GST_STATE_CHANGE_NULL_TO_READY || !gdl_origin_is_pipeline (element))
    return;

  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  if (self->pipelines++ == 0)
    begin (self);
}

static void
after_state (GstDLPackAuditTracer *self, GstClockTime time, GstElement *element,
             GstStateChange transition, GstStateChangeReturn result)
{
  gboolean is_back_in_null = result == GST_STATE_CHANGE_FAILURE
                                 ? transition == GST_STATE_CHANGE_NULL_TO_READY
                                 : transition == GST_STATE_CHANGE_READY_TO_NULL;

  if (!is_back_in_null || !gdl_origin_is_pipeline (element))
    return;

  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  if (self->pipelines > 0 && --self->pipelines == 0)
    finish (self);
}

static void
gst_dlpack_audit_tracer_finalize (GObject *object)
{
  GstDLPackAuditTracer *self = GST_DLPACK_AUDIT_TRACER (object);

  g_mutex_lock (&lock);
  finish (self);
  tracers = g_slist_remove (tracers, self);
  g_mutex_unlock (&lock);
  gdl_object_free_fields (object);
  G_OBJECT_CLASS (gst_dlpack_audit_tracer_parent_class)->finalize (object);
}

static void
gst_dlpack_audit_tracer_class_init (GstDLPackAuditTracerClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);

  object_class->set_property = gdl_field_set;
  object_class->get_property = gdl_field_get;
  object_class->finalize = gst_dlpack_audit_tracer_finalize;
  gst_tracer_class_set_use_structure_params (GST_TRACER_CLASS (klass), TRUE);
  gdl_class_add_field (
      klass, offsetof (GstDLPackAuditTracer, file),
      g_param_spec_string ("file", "File", "Also write each report here, as a line of JSON", NULL,
                           G_PARAM_READWRITE | G_PARAM_CONSTRUCT_ONLY | G_PARAM_STATIC_STRINGS));
}

static void
gst_dlpack_audit_tracer_init (GstDLPackAuditTracer *self)
{
  g_mutex_lock (&lock);
  tracers = g_slist_prepend (tracers, self);
  g_mutex_unlock (&lock);
  gst_tracing_register_hook (GST_TRACER (self), "element-change-state-pre",
                             G_CALLBACK (before_state));
  gst_tracing_register_hook (GST_TRACER (self), "element-change-state-post",
                             G_CALLBACK (after_state));
}
