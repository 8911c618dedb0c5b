/* From a location to the packets of its first video stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/demux/adaptive-demux.h"
#include "urisrc/source.h"

/* A bin with the pad `src`. It is played once and thrown away, and posts at most one error, which
 * names the source, the cause and the remedy. What follows from that is up to its owner. */
#define GDL_TYPE_DEMUX_BIN (gdl_demux_bin_get_type ())
G_DECLARE_FINAL_TYPE (GdlDemuxBin, gdl_demux_bin, GDL, DEMUX_BIN, GstBin)

struct _GdlDemuxBin {
  GstBin parent;

  /* Constant once it is built. The bin owns the elements. */
  GdlSource *source;
  gboolean is_live, is_local;
  GstElement *source_element;
  GstPad *input; /* parsebin's */
  GstPad *src;

  GstPad *_Atomic video; /* parsebin's pad for the first video stream; owned */

  /* The streaming thread's. */
  guint program;                /* counts the times that all tracks were replaced */
  gboolean program_is_complete; /* so a further stream belongs to the next program */
  gboolean has_exposed_video;

  atomic_bool failed;

  /* Its owner may read these, from any thread. */
  _Atomic gint64 received_at; /* the monotonic time at which a live source last gave data, or 0 */
  _Atomic GdlPlaylistState playlist;
};

/* Floating. */
GstElement *gdl_demux_bin_new (GdlSource *source, GError **error);

/* Sets it to NULL, where nothing downstream blocks. It takes as long as the source element does. */
void gdl_demux_bin_stop (GdlDemuxBin *self);

/* A floating element with no pads that runs @source_element, and is no bin, so that no graph dump
 * looks inside it. Takes the floating @source_element; link that with GST_PAD_LINK_CHECK_NOTHING.
 */
GstElement *gdl_source_wrapper_new (GstElement *source_element);
