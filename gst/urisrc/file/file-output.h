/* Sending decoded frames downstream: caps, surfaces, and conversion where that is asked for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"
#include "urisrc/source.h"

/* For the streaming thread alone. Begin with @source and @pad, both borrowed, and zeros. */
typedef struct {
  GdlSource *source;
  GstPad *pad;

  GdlFrameFormat format; /* as decoded; zeros before the first */
  gboolean is_negotiated;
  GstVideoInfo decoded, sent;
  GstVideoConverter *converter; /* made at the first frame that needs it */
  gboolean takes_video_meta;
  guint n_surfaces;
  GstVideoOrientationMethod orientation; /* as last tagged */
} GdlFileOutput;

void gdl_file_output_clear (GdlFileOutput *output);

/* Sends caps, where @format is new or downstream has changed. */
gboolean gdl_file_output_negotiate (GdlFileOutput *output, const GdlFrameFormat *format);

/* Takes @frame, which has the negotiated format. Sends the orientation first, where it is new. A
 * refused copy gives GST_FLOW_ERROR with @error. */
GstFlowReturn gdl_file_output_push (GdlFileOutput *output, GstBuffer *frame, GError **error);
