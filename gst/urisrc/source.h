/* One run of dlpackurisrc: the options, counts and reports that all of its parts share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "device/device.h"
#include "urisrc/options.h"

#include <stdatomic.h>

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

  atomic_bool is_live;
  atomic_bool appended_control, must_resolve_control; /* of RTSP: see protocol.c */
  _Atomic GdlSourceState state;
  const gchar *_Atomic decoder; /* interned */
  atomic_uint surfaces, decoder_streams;
  _Atomic GstClockTime pipeline_latency; /* what the sinks have been told to wait */
  _Atomic GstClockTime duration;         /* 0 where it is not known */
  _Atomic guint64 frames, decoded, discarded, skipped, drops, reconnections;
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
gint64 gdl_source_get_patience (const GdlSource *source);

/* The element's `stats`. */
GstStructure *gdl_source_describe (GdlSource *source);

/* A pipeline stops from its sinks upward, and a stopped element refuses caps. So @element's own
 * target may not show that yet. */
gboolean gdl_element_is_being_stopped (GstElement *element);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlSource, gdl_source_unref)
