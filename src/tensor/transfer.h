/* Bringing frames and tensors to the device that needs them, with every copy counted.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/pool.h"

#include <gst/video/video.h>

/* A frame that a device can read. It holds its buffer, so the buffer is not writable meanwhile. */
typedef struct {
  GdlDevice *device;
  const GstVideoFormatInfo *format;
  gint width, height;
  GdlRect visible; /* the crop metadata, clipped, or else the whole frame */
  guint8 *planes[GST_VIDEO_MAX_PLANES];
  gint strides[GST_VIDEO_MAX_PLANES]; /* bytes */
  GdlEvent *ready;                    /* a stream must wait for this before it reads */
} GdlFrame;

/* The way from one stream's buffers to one device. Thread-safe. */
typedef struct GdlTransfer GdlTransfer;

GdlTransfer *gdl_transfer_new (GdlDevice *device, GdlLedger *ledger);
void gdl_transfer_free (GdlTransfer *transfer);

/* Reads in place where the frame is on the device already. Otherwise uploads it, once and through
 * pinned memory, or downloads it. Free the frame only after the work that reads it has finished:
 * gdl_release_after() does that. */
GdlFrame *gdl_transfer_frame (GdlTransfer *transfer, GstBuffer *buffer, const GstVideoInfo *info,
                              GError **error);
void gdl_frame_free (GdlFrame *frame);

/* A reference to @tensor, which is compact, where it is on the device already; otherwise a copy. */
GstMemory *gdl_transfer_tensor (GdlTransfer *transfer, GstMemory *tensor, GError **error);

/* The device that holds @buffer's frame. */
GdlDevice *gdl_buffer_get_device (GstBuffer *buffer, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlTransfer, gdl_transfer_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlFrame, gdl_frame_free)
