/* The filter's state, shared by its files: life cycle, streaming and queries.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/frame-queue.h"
#include "engine/processor.h"
#include "engine/stats.h"
#include "infer/gstdlpackfilter.h"

typedef struct {
  GstElement *element;
  GstPad *sinkpad, *srcpad;

  /* Guarded by the object lock. */
  GdlSettings *settings;
  GdlDevice *device; /* NULL in the NULL state */
  GdlStats *stats;   /* of the latest run */
  GstClockTime reported_latency;
  GstClockTime frame_duration;

  /* These exist while the pads are active. */
  GdlProcessor *processor;
  GdlFrameQueue *queue;
  GMutex queue_lock; /* guards the pointers above, for FLUSH_START, queries and properties */

  /* Atomic. */
  gint flow;           /* the latest GstFlowReturn from downstream */
  gint upstream_knows; /* that @flow is an error, and so reports it */
  gint failed;         /* we have an error of our own, and nothing more will flow */
  gint downloads;      /* downstream takes only system memory */
  gint must_ask_peers; /* whether they are live, and want tensors */
  gint must_tune;      /* a property has changed */
  gint is_live;

  /* The upstream thread's. */
  GstSegment segment;
  guint capacity;      /* written with the object lock */
  guint file_capacity; /* chosen once, since a decoder's surfaces are; 0 until then */
  gboolean leaks, has_seen_frame;
  GdlDemands demands;

  /* The task's. */
  GstCaps *caps; /* as they came in */
  GstVideoInfo info;
  gboolean has_ended;
} GdlFilter;

/* gstdlpackfilter.c */
GdlSettings *gdl_filter_copy_settings (GdlFilter *filter);
void gdl_filter_post_description (GdlFilter *filter);

/* gstdlpackfilter-stream.c. Each pad's private data is the GdlFilter. */
GstFlowReturn gdl_filter_chain (GstPad *pad, GstObject *parent, GstBuffer *buffer);
GstFlowReturn gdl_filter_sink_event (GstPad *pad, GstObject *parent, GstEvent *event);
gboolean gdl_filter_src_event (GstPad *pad, GstObject *parent, GstEvent *event);
gboolean gdl_filter_src_activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active);

/* gstdlpackfilter-query.c */
gboolean gdl_filter_sink_query (GstPad *pad, GstObject *parent, GstQuery *query);
gboolean gdl_filter_src_query (GstPad *pad, GstObject *parent, GstQuery *query);

/* Downstream's caps where it takes only frames with tensors, as a tensor decoder does; or NULL. */
GstCaps *gdl_filter_query_demand (GdlFilter *filter);

/* Sends the output's caps for the input's. */
gboolean gdl_filter_negotiate (GdlFilter *filter);

/* Has the pipeline ask for our latency again, where it has grown. */
void gdl_filter_review_latency (GdlFilter *filter);

/* gstdlpackfilter-peers.c. Asking settles capacity, leaks and demands. */
void gdl_filter_ask_peers (GdlFilter *filter);

/* For the custom queries that come from each side. */
gboolean gdl_filter_answer_upstream (GdlFilter *filter, GstQuery *query);
gboolean gdl_filter_answer_downstream (GdlFilter *filter, GstQuery *query);
