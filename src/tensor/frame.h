/* A video frame, opened for the device that holds it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "device/device.h"

#include <gst/video/video.h>

typedef enum {
  GDL_FIELD_BOTH,
  GDL_FIELD_TOP, /* the even rows */
  GDL_FIELD_BOTTOM,
} GdlField;

/* It holds its buffer, so the buffer is not writable meanwhile. */
typedef struct {
  GdlDevice *device;
  const GstVideoFormatInfo *format;
  gint width, height;
  GdlRect visible;      /* the crop metadata, clipped, or else the whole frame */
  GdlField first_field; /* both, where the frame is progressive */
  guint8 *planes[GST_VIDEO_MAX_PLANES];
  gint strides[GST_VIDEO_MAX_PLANES]; /* bytes */
  GdlEvent *ready;                    /* a stream must wait for this before it reads */

  /* What keeps the planes valid. */
  GstVideoFrame mapping;
  GstBuffer *buffer;
  GstMemory *uploaded, *staged;
  gint further_holders; /* atomic */
} GdlFrame;

/* The device that holds @buffer's frame. */
GdlDevice *gdl_buffer_get_device (GstBuffer *buffer, GError **error);

/* @device is the one that holds the frame, or the host, which downloads it; the caller counts that.
 * @counter (nullable) is warned of a foreign context. */
GdlFrame *gdl_frame_open (GstBuffer *buffer, const GstVideoInfo *info, GdlDevice *device,
                          GstMapFlags access, GdlCopyCounter *counter, GError **error);

/* For a further holder, who calls gdl_frame_free() too. */
GdlFrame *gdl_frame_share (GdlFrame *frame);

/* Only after the work that uses the frame has finished: gdl_release_after() sees to that. */
void gdl_frame_free (GdlFrame *frame);

/* A plane's rows, and the bytes in each that hold pixels. */
void gdl_frame_get_plane_size (const GdlFrame *frame, guint plane, gsize *rows, gsize *row_bytes);

/* A buffer with @info's layout over @tensor, to which it keeps a reference. */
GstBuffer *gdl_frame_wrap (GstMemory *tensor, const GstVideoInfo *info, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlFrame, gdl_frame_free)
