/* Bringing frames and tensors to the device that needs them, with every copy counted.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/frame.h"
#include "tensor/pool.h"

/* The way from one stream's buffers to one device. Thread-safe. */
typedef struct GdlTransfer GdlTransfer;

GdlTransfer *gdl_transfer_new (GdlDevice *device, GdlCopyCounter *counter);
void gdl_transfer_free (GdlTransfer *transfer);

/* Reads in place where the frame is on the device already. Otherwise uploads it, once and through
 * pinned memory, or downloads it. Free the frame only after the work that reads it has finished:
 * gdl_release_after() does that. */
GdlFrame *gdl_transfer_frame (GdlTransfer *transfer, GstBuffer *buffer, const GstVideoInfo *info,
                              GError **error);

/* A reference to @tensor, which is compact, where it is on the device already; otherwise a copy. */
GstMemory *gdl_transfer_tensor (GdlTransfer *transfer, GstMemory *tensor, GError **error);

/* A copy of @buffer, a CUDA frame, in system memory, with its metadata. */
GstBuffer *gdl_transfer_to_system (GdlTransfer *transfer, GstBuffer *buffer,
                                   const GstVideoInfo *info, GError **error);
