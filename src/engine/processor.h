/* What one element does to each frame: its settled settings, from buffer to request and back.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/crops.h"
#include "engine/stats.h"

/* What the stream's other elements ask of a processor. */
typedef struct {
  gboolean is_live, wants_tensors;
  gfloat lowest_score; /* of the boxes that a tracker wants */
} GdlDemands;

/* One thread prepares while another finishes; the two share only what is constant, atomic or
 * locked. */
typedef struct {
  /* The element may read the pointers, which are constant, and what its side has. */
  GdlSetup *setup;
  gchar *name;
  GdlTransfer *transfer;
  GdlCropper *cropper;
  gint takes_only_tensors; /* atomic: the model has run on upstream's, and on no picture of ours */
  gint misplaces_boxes; /* atomic: a tensor decoder downstream has had a frame that it gets wrong */
  GMutex lock;
  GdlHeadInfo traits; /* guarded by the lock */

  /* The preparing side. */
  GdlFrameSettings frame_settings;
  GdlVideo video;
  GError *video_error;
  gboolean is_video, has_seen_picture;
  guint64 n_frames;

  /* The finishing side. */
  guint n_warnings;
  GdlModelState model_state;
} GdlProcessor;

/* As gdl_setup_new(). @name is the element's. */
GdlProcessor *gdl_processor_new (const GdlSettings *settings, GdlDevice *device,
                                 gboolean with_model, const gchar *name, GdlCopyCounter *counter,
                                 GError **error);
void gdl_processor_free (GdlProcessor *processor);

/* The setup's, and what frames have shown so far. Thread-safe. */
GdlHeadInfo gdl_processor_get_traits (const GdlProcessor *processor);

/* Whether the setting @name would take effect as it is in @properties, on frames of @caps
 * (nullable). Thread-safe. */
gboolean gdl_processor_check_change (const GdlProcessor *processor, const GdlSettings *properties,
                                     const gchar *name, const GstCaps *caps, GError **error);

/* The preparing side. */
gboolean gdl_processor_update_settings (GdlProcessor *processor, const GdlSettings *properties,
                                        GError **error);
void gdl_processor_set_caps (GdlProcessor *processor, const GstCaps *caps);
void gdl_processor_set_tags (GdlProcessor *processor, const GstTagList *tags);
void gdl_processor_begin_stream (GdlProcessor *processor);

/* @requests gets one GdlRequest for each crop, and stays NULL for a frame that is passed over. */
gboolean gdl_processor_prepare (GdlProcessor *processor, GstBuffer *buffer,
                                const GdlDemands *demands, GdlStats *stats, GPtrArray **requests,
                                GError **error);

/* The finishing side. Whether @requests (nullable), which are finished, have changed model_state.
 */
gboolean gdl_processor_follow_model (GdlProcessor *processor, const GPtrArray *requests);

/* Puts the outcome of @requests (nullable) on @buffer, which is writable. */
gboolean gdl_processor_finish (GdlProcessor *processor, const GPtrArray *requests,
                               GstBuffer *buffer, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlProcessor, gdl_processor_free)
