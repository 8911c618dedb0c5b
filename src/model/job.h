/* What one element does to each frame: its settled settings, from buffer to request and back.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "model/setup.h"
#include "model/stats.h"

/* What the stream's other elements ask of a job. */
typedef struct {
  gboolean is_live, wants_tensors;
  gfloat lowest_score; /* of the boxes that a tracker wants */
} GdlDemands;

/* One thread prepares while another finishes; the two share only what is constant, atomic or
 * locked. */
typedef struct GdlJob GdlJob;

/* As gdl_setup_new(). @name is the element's. */
GdlJob *gdl_job_new (const GdlSettings *settings, GdlDevice *device, gboolean with_model,
                     const gchar *name, GdlLedger *ledger, GError **error);
void gdl_job_free (GdlJob *job);

const GdlSetup *gdl_job_get_setup (const GdlJob *job);
GdlTransfer *gdl_job_get_transfer (const GdlJob *job);

/* The labels that `regions` names; NULL for `*`, and without regions. */
const gchar *const *gdl_job_get_region_labels (const GdlJob *job);

/* The setup's, and what frames have shown so far. Thread-safe. */
GdlTraits gdl_job_get_traits (const GdlJob *job);

/* Whether a tensor decoder downstream has had a frame on which its boxes would be wrong. */
gboolean gdl_job_misplaces_boxes (const GdlJob *job);

/* Whether the setting @name would take effect as it is in @properties, on frames of @caps
 * (nullable). Thread-safe. */
gboolean gdl_job_check_change (const GdlJob *job, const GdlSettings *properties, const gchar *name,
                               const GstCaps *caps, GError **error);

/* The preparing side. */
gboolean gdl_job_tune (GdlJob *job, const GdlSettings *properties, GError **error);
const GdlTuning *gdl_job_get_tuning (const GdlJob *job);
void gdl_job_set_caps (GdlJob *job, const GstCaps *caps);
void gdl_job_set_tags (GdlJob *job, const GstTagList *tags);
void gdl_job_begin_stream (GdlJob *job);

/* @requests gets one GdlRequest for each crop, and stays NULL for a frame that is passed over. */
gboolean gdl_job_prepare (GdlJob *job, GstBuffer *buffer, const GdlDemands *demands,
                          GdlStats *stats, GPtrArray **requests, GError **error);

/* The finishing side, or before any frame: the structure `dlpack-description`. */
GstStructure *gdl_job_describe (const GdlJob *job);

/* Whether @requests (nullable), which are finished, have changed that. */
gboolean gdl_job_follow_model (GdlJob *job, const GPtrArray *requests);

/* Puts the outcome of @requests (nullable) on @buffer, which is writable. */
gboolean gdl_job_finish (GdlJob *job, const GPtrArray *requests, GstBuffer *buffer, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlJob, gdl_job_free)
