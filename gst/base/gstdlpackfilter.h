/* The base class of our elements with one sink pad and one source pad. It has their properties,
 * state changes, device, statistics and errors, and the queries that they answer alike.
 *
 * GstBaseTransform would not do: it wants the output's caps before the first buffer, and can push
 * only while a buffer comes in.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "base/elements.h"
#include "base/fields.h"
#include "base/negotiation.h"
#include "buffer/transfer.h"
#include "config/settings.h"
#include "engine/stats.h"

/* Its fields are open to subclasses, which G_DECLARE_DERIVABLE_TYPE does not allow. */
typedef struct {
  GstElement element;
  GstPad *sinkpad, *srcpad;

  /* Guarded by the object lock. The streaming threads read the last two without it. */
  GdlSettings *settings;
  GdlDevice *device; /* NULL in the NULL state, and in a class without GDL_SETTINGS_DEVICE */
  GdlStats *stats;   /* of the latest run */

  /* Atomic. */
  gint failed;      /* we have an error of our own, and nothing more will flow */
  gint has_changed; /* @settings have, since the upstream thread last looked */
  gint downloads;   /* frames come in CUDA memory and leave in system memory */

  /* The upstream thread's, while the pads are active. */
  GstSegment segment;
  gint width, height, fps_n, fps_d; /* of the input's caps; 0, and 0/1, where they do not say */
  GdlCopyCounter *counter;
  GdlTransfer *transfer; /* only in a class with change_device() */
} GstDLPackFilter;

/* Any function but transform() may be NULL. A class that pushes from a task of its own has none:
 * its init sets the chain and event functions of the pads instead. */
typedef struct {
  GstElementClass parent_class;
  GdlSettingsGroup settings;
  gboolean passes_frames;
  GstDebugCategory *category;

  /* Around the time that the pads are active. A start that fails is not followed by a stop. */
  gboolean (*start) (GstDLPackFilter *filter, GError **error);
  void (*stop) (GstDLPackFilter *filter);

  /* Before and after a property is set on a started element, on the caller's thread and with no
   * lock. After a refusal the property keeps its value. */
  gboolean (*check_property) (GstDLPackFilter *filter, GParamSpec *spec, const GValue *value,
                              GError **error);
  void (*property_changed) (GstDLPackFilter *filter, GParamSpec *spec);

  /* With this, `device` and `zero-copy` can be set while playing. It is called between two frames,
   * once the device has become another. A failure ends the stream. */
  gboolean (*change_device) (GstDLPackFilter *filter, GError **error);

  /* Takes @buffer. NULL without an error drops it, and with one ends the stream. */
  GstBuffer *(*transform) (GstDLPackFilter *filter, GstBuffer *buffer, GError **error);

  /* In place of gst_pad_event_default(). */
  gboolean (*sink_event) (GstDLPackFilter *filter, GstEvent *event);

  /* For either pad. The default is that of an element that reads no pixels. */
  gboolean (*query) (GstDLPackFilter *filter, GstPad *pad, GstQuery *query);
} GstDLPackFilterClass;

GType gst_dlpack_filter_get_type (void);
#define GST_TYPE_DLPACK_FILTER (gst_dlpack_filter_get_type ())
#define GST_DLPACK_FILTER_GET_CLASS(filter) ((GstDLPackFilterClass *)G_OBJECT_GET_CLASS (filter))
G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstDLPackFilter, gst_object_unref)

/* Logs in the category of @filter's own element. */
#define GDL_FILTER_LOG(level, filter, ...)                                                        \
  GST_CAT_LEVEL_LOG (GST_DLPACK_FILTER_GET_CLASS (filter)->category, GST_LEVEL_##level, (filter), \
                     __VA_ARGS__)

typedef struct {
  const gchar *name; /* the element's, and so its debug category's */
  const gchar *long_name, *classification, *description;
  const gchar *sink_caps;
  const gchar *src_caps; /* NULL where frames pass as they are, and so do caps and allocation */
  guint settings; /* of GdlSettingsGroup; GDL_SETTINGS_DEVICE also brings a device and `stats` */
} GdlFilterDetails;

/* For class_init, after it has set the functions and before it calls gdl_class_add_field(). */
void gdl_filter_class_setup (GstDLPackFilterClass *klass, const GdlFilterDetails *details);

/* These take the object lock. */
GdlSettings *gdl_filter_copy_settings (GstDLPackFilter *filter);
GdlDevice *gdl_filter_get_device (GstDLPackFilter *filter);

/* Posts @error and sends EOS, which lets this branch's sink preroll and finish, so that other
 * branches can. Upstream must then be told FLUSHING: ERROR would make it post a second error. */
void gdl_filter_end_with_error (GstDLPackFilter *filter, const GError *error);

/* Keeps the segment, and what caps say. The base class's own event function calls it. */
void gdl_filter_read_event (GstDLPackFilter *filter, GstEvent *event);

/* At the end of the stream. */
void gdl_filter_post_stats (GstDLPackFilter *filter);

/* Sends @caps, unless they are the current ones. With a @download_reason, which is logged, @caps
 * are first changed to system memory. It sets the field @downloads. */
gboolean gdl_filter_set_src_caps (GstDLPackFilter *filter, GstCaps *caps,
                                  const gchar *download_reason);

/* gstdlpackfilter-device.c, for the base class itself. */
gboolean gdl_filter_open_device (GstDLPackFilter *filter, GError **error);
gboolean gdl_filter_check_device (GstDLPackFilter *filter, const gchar *choice, GError **error);
gboolean gdl_filter_follow_device (GstDLPackFilter *filter, GError **error);
