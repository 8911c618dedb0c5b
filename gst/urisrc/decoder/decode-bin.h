/* Choosing and setting up the elements that turn one video stream into frames.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "base/surfaces.h"
#include "urisrc/source.h"
#include "video/video.h"

/* A bin with the pads `sink` and `src`, and no thread of its own. It gives GDL_VIDEO_CAPS. */
#define GDL_TYPE_DECODE_BIN (gdl_decode_bin_get_type ())
G_DECLARE_FINAL_TYPE (GdlDecodeBin, gdl_decode_bin, GDL, DECODE_BIN, GstBin)

/* A floating decoder for a stream with @caps, whose frames will leave through the source pad
 * @output. It can follow `share-decoder` only where it gets @keys_alone. */
GdlDecodeBin *gdl_decode_bin_new (GdlSource *source, GstCaps *caps, GstPad *output,
                                  gboolean keys_alone, GError **error);

/* Stops it for good. For the streaming thread. */
void gdl_decode_bin_close (GdlDecodeBin *self);

gboolean gdl_decode_bin_is_shared (GdlDecodeBin *self);

/* Whether it can go on when the stream changes to @caps. */
gboolean gdl_decode_bin_accepts (GdlDecodeBin *self, GstCaps *caps);

/* Its parts, each in a file of its own: the decoders of src/decode as a GstVideoDecoder, and pad
 * probes that adapt those of GStreamer. */

/* Whether it takes @caps with no parser before it. It decodes all of gdl_codec_from_caps(). */
gboolean gdl_builtin_decoder_can_sink (GstCaps *caps);

/* A floating element that decodes in software; or that takes only whole key frames of H.264 or
 * HEVC, and shares the decoders of the device @shared. Its errors come from its parent. @source
 * must outlive it. */
GstElement *gdl_builtin_decoder_new (GdlSource *source, GdlDevice *shared);

/* The caps that @decoder is given will say all that the stream does about its range. */
void gdl_color_range_watch (GstElement *decoder);

/* @decoder will post an error if it keeps failing before it has given a frame, at the start or
 * after a change of format. */
void gdl_max_errors_watch (GstElement *decoder);

/* Keeps CUDA graph captures away while @decoder opens. Call it before adding other probes to
 * @decoder's source pad. */
void gdl_graph_capture_watch (GstElement *decoder);

/* For the streaming thread, once the watched @decoder has its answer to the allocation query. */
void gdl_graph_capture_expect_open (GstElement *decoder);
