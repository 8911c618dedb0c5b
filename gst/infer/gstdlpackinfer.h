/* The state of dlpackinfer and dlpackconvert, shared by their files: life cycle, streaming,
 * queries and new models.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "base/gstdlpackfilter.h"
#include "engine/model-loader.h"

typedef struct {
  GstDLPackFilter parent;

  /* Guarded by the object lock. */
  GstClockTime reported_latency;
  GstClockTime frame_duration;

  /* These exist while the pads are active. The processors differ while frames of an old model are
   * in the queue. Upstream's thread changes the first, and the task the second. */
  GdlProcessor *processor, *finisher;
  GdlFrameQueue *queue;
  GdlModelLoader *loader;
  GMutex queue_lock; /* guards the pointers above, and is taken before the object lock */

  /* Atomic. */
  gint flow;           /* the latest GstFlowReturn from downstream */
  gint upstream_knows; /* that @flow is an error, and so reports it */
  gint must_ask_peers; /* whether they are live, and want tensors */
  gint is_live;

  /* The upstream thread's. */
  guint capacity;      /* written with the object lock */
  guint file_capacity; /* chosen once, since a decoder's surfaces are; 0 until then */
  gboolean leaks, has_seen_frame;
  gboolean waits_out_changes; /* of model, although it leaks */
  GdlDemands demands;         /* written with the object lock */

  /* The task's. */
  GstCaps *caps; /* as they came in */
  GstVideoInfo info;
  gboolean has_ended;
  gboolean has_new_model;       /* which no frame has shown yet */
  gboolean is_preparing_change; /* from a new model's first frame until it is prepared */
} GstDLPackInfer;

/* gstdlpackinfer.c */
gboolean gdl_infer_has_model (gpointer self);
void gdl_infer_post_description (GstDLPackInfer *self);

/* gstdlpackinfer-model.c */
GdlModelLoader *gdl_infer_make_loader (GstDLPackInfer *self);

/* Has the property `model` loaded beside the running one. Hold no lock. */
void gdl_infer_load_model (GstDLPackInfer *self);

/* For upstream's thread. Whether a new model has taken over, and has prepared @entry. */
gboolean gdl_infer_begin_model (GstDLPackInfer *self, GdlEntry *entry);

/* For the task. Where @entry is the first of a new model, it lets go of the old one. Call it for
 * each entry. */
void gdl_infer_follow_model (GstDLPackInfer *self, const GdlEntry *entry);

/* gstdlpackinfer-stream.c */
GstFlowReturn gdl_infer_chain (GstPad *pad, GstObject *parent, GstBuffer *buffer);
GstFlowReturn gdl_infer_sink_event (GstPad *pad, GstObject *parent, GstEvent *event);
gboolean gdl_infer_src_event (GstPad *pad, GstObject *parent, GstEvent *event);
gboolean gdl_infer_src_activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active);

/* gstdlpackinfer-query.c */
gboolean gdl_infer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query);

/* Downstream's caps where it takes only frames with tensors, as a tensor decoder does; or NULL. */
GstCaps *gdl_infer_query_demand (GstDLPackInfer *self);

/* Whether downstream takes the caps that @processor would make of the input's @caps. */
gboolean gdl_infer_accepts_model (GstDLPackInfer *self, const GdlProcessor *processor,
                                  const GstCaps *caps);

/* Sends the output's caps for the input's. */
gboolean gdl_infer_negotiate (GstDLPackInfer *self);

/* Has the pipeline ask for our latency again, where it has grown. */
void gdl_infer_update_latency (GstDLPackInfer *self);

/* Settles capacity, leaks and demands. */
void gdl_infer_ask_peers (GstDLPackInfer *self);
