/* The base of dlpackoverlay and dlpacktovideo: one buffer in and one frame out, on upstream's
 * thread. It has the properties device, zero-copy and stats, which can change while it plays.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "base/negotiation.h"
#include "buffer/transfer.h"

#define GST_TYPE_DLPACK_DRAWER (gst_dlpack_drawer_get_type ())
G_DECLARE_DERIVABLE_TYPE (GstDLPackDrawer, gst_dlpack_drawer, GST, DLPACK_DRAWER, GstElement)

/* For the streaming thread. The last three exist while the pads are active. */
typedef struct {
  GstPad *sinkpad, *srcpad;
  GdlDevice *device;
  GdlCopyCounter *counter;
  GdlTransfer *transfer;
} GdlDrawer;

struct _GstDLPackDrawerClass {
  GstElementClass parent_class;

  /* Around the time that the pads are active. A start that fails is not followed by a stop. */
  gboolean (*start) (GstDLPackDrawer *self, GError **error);
  void (*stop) (GstDLPackDrawer *self);

  /* Between two frames, after the drawer's device has become another. A failure ends the stream. */
  gboolean (*change_device) (GstDLPackDrawer *self, GError **error);

  /* Takes @buffer. NULL without an error drops it. */
  GstBuffer *(*draw) (GstDLPackDrawer *self, GstBuffer *buffer, GError **error);

  /* These take the place of the pads' defaults. @device is NULL in the NULL state. */
  gboolean (*sink_event) (GstDLPackDrawer *self, GstEvent *event);
  gboolean (*query) (GstDLPackDrawer *self, GstPad *pad, GdlDevice *device, GstQuery *query);
};

const GdlDrawer *gst_dlpack_drawer_get (gpointer self);

/* For set_property: an empty string is no string. */
void gst_dlpack_drawer_set_string (gchar **field, const GValue *value);
