/* What one element does to each frame: its settled settings, from buffer to request and back.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/setup.h"
#include "engine/stats.h"

/* What the stream's other elements ask of a processor. */
typedef struct {
  gboolean is_live, wants_tensors;
  gfloat lowest_score; /* of the boxes that a tracker wants */
} GdlDemands;

/* One thread prepares while another finishes; the two share only what is constant, atomic or
 * locked. */
typedef struct GdlProcessor GdlProcessor;

/* As gdl_setup_new(). @name is the element's. */
GdlProcessor *gdl_processor_new (const GdlSettings *settings, GdlDevice *device,
                                 gboolean with_model, const gchar *name, GdlCopyCounter *counter,
                                 GError **error);
void gdl_processor_free (GdlProcessor *processor);

const GdlSetup *gdl_processor_get_setup (const GdlProcessor *processor);
GdlTransfer *gdl_processor_get_transfer (const GdlProcessor *processor);

/* The labels that `regions` names; NULL for `*`, and without regions. */
const gchar *const *gdl_processor_get_region_labels (const GdlProcessor *processor);

/* The setup's, and what frames have shown so far. Thread-safe. */
GdlHeadInfo gdl_processor_get_traits (const GdlProcessor *processor);

/* Whether a tensor decoder downstream has had a frame on which its boxes would be wrong. */
gboolean gdl_processor_misplaces_boxes (const GdlProcessor *processor);

/* Whether the setting @name would take effect as it is in @properties, on frames of @caps
 * (nullable). Thread-safe. */
gboolean gdl_processor_check_change (const GdlProcessor *processor, const GdlSettings *properties,
                                     const gchar *name, const GstCaps *caps, GError **error);

/* The preparing side. */
gboolean gdl_processor_tune (GdlProcessor *processor, const GdlSettings *properties,
                             GError **error);
const GdlTuning *gdl_processor_get_tuning (const GdlProcessor *processor);
void gdl_processor_set_caps (GdlProcessor *processor, const GstCaps *caps);
void gdl_processor_set_tags (GdlProcessor *processor, const GstTagList *tags);
void gdl_processor_begin_stream (GdlProcessor *processor);

/* @requests gets one GdlRequest for each crop, and stays NULL for a frame that is passed over. */
gboolean gdl_processor_prepare (GdlProcessor *processor, GstBuffer *buffer,
                                const GdlDemands *demands, GdlStats *stats, GPtrArray **requests,
                                GError **error);

/* The finishing side, or before any frame: the structure `dlpack-description`. */
GstStructure *gdl_processor_describe (const GdlProcessor *processor);

/* Whether @requests (nullable), which are finished, have changed that. */
gboolean gdl_processor_follow_model (GdlProcessor *processor, const GPtrArray *requests);

/* Puts the outcome of @requests (nullable) on @buffer, which is writable. */
gboolean gdl_processor_finish (GdlProcessor *processor, const GPtrArray *requests,
                               GstBuffer *buffer, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlProcessor, gdl_processor_free)
