/* One run of dlpackurisrc: the options, counts and reports that all of its parts share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "device/device.h"
#include "urisrc/options.h"

#include <stdatomic.h>

/* For the copy counter, with the names of two formats. */
#define GDL_CONVERSION_CAUSE                                                                       \
  "Frames are converted on the CPU, from %s to %s, because downstream does not take them as they " \
  "are decoded. Remove any caps that ask for a format, or encode the source as 4:2:0 video or "    \
  "8-bit RGB."

typedef enum {
  GDL_SOURCE_STOPPED,
  GDL_SOURCE_CONNECTING,
  GDL_SOURCE_STREAMING,
  GDL_SOURCE_RECONNECTING,
  GDL_SOURCE_ENDED,
  GDL_SOURCE_FAILED,
} GdlSourceState;

/* Reference counted: a connection that is slow to close keeps it after the element has stopped. */
typedef struct {
  /* Constant once the source has started. */
  GstElement *element; /* borrowed, so not for connections to use */
  GdlSourceOptions options;
  GdlDevice *device;
  GdlCopyCounter *counter;
  gchar *location; /* as typed, password and all */
  gchar *name;     /* of the location, for messages */
  gchar *stream_name;

  _Atomic gdouble max_lateness; /* in place of the option, since it can be set while playing */
  atomic_bool is_live;
  atomic_bool appended_control, must_resolve_control; /* of RTSP: see protocol.c */
  _Atomic GdlSourceState state;
  const gchar *_Atomic decoder; /* interned */
  atomic_uint surfaces, decoder_streams;
  _Atomic GstClockTime pipeline_latency; /* what the sinks have been told to wait */
  _Atomic GstClockTime duration;         /* 0 where it is not known */
  _Atomic guint64 frames, decoded, discarded, skipped, drops, reconnections;
  /* The frames that a camera's queued packets would give, and when the first packet arrived. */
  _Atomic gint64 waiting, waiting_since;
  _Atomic gint64 frame_at; /* when its latest frame arrived, or 0 once it has ceased to give any */
} GdlSource;

/* @location and @stream_name may be NULL. */
GdlSource *gdl_source_new (GstElement *element, const gchar *location, const gchar *stream_name,
                           const GdlSourceOptions *options, GdlZeroCopy policy);
GdlSource *gdl_source_ref (GdlSource *source);
void gdl_source_unref (GdlSource *source);

/* Posts `dlpack-source` for a live source, if the state is new. Nothing follows a failure. */
void gdl_source_set_state (GdlSource *source, GdlSourceState state, const gchar *reason);

/* Posts the first failure, as an error or a warning by `on-error`. The caller ends the stream. */
void gdl_source_fail (GdlSource *source, const GError *error);

/* "Cannot read 'name': " and then @format, which gives the cause and the remedy. */
GError *gdl_source_make_error (const GdlSource *source, const gchar *format, ...)
    G_GNUC_PRINTF (2, 3);

/* For how many microseconds a live frame may wait for downstream, before it is dropped. */
gint64 gdl_source_get_max_lateness (const GdlSource *source);

/* The device to decode on, for frames that leave through the source pad @output. */
GdlDevice *gdl_source_choose_device (const GdlSource *source, GstPad *output);
/* For a hardware decoder, from the allocation @query that has gone out through @output. */
guint gdl_source_count_surfaces (const GdlSource *source, GstPad *output, GstQuery *query);

/* The element's `stats`. */
GstStructure *gdl_source_describe (GdlSource *source);

/* A pipeline stops from its sinks upward, and a stopped element refuses caps. So @element's own
 * target may not show that yet. */
gboolean gdl_element_is_being_stopped (GstElement *element);

gboolean gdl_pad_push_stream_start (GstPad *pad);
/* The cause and the remedy of GST_FLOW_NOT_LINKED, or else of GST_FLOW_NOT_NEGOTIATED. */
const gchar *gdl_flow_explain (GstFlowReturn flow);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlSource, gdl_source_unref)
