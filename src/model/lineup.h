/* The requests that wait at one engine, and how they are formed into batches.
 *
 * Nothing here is thread-safe: the engine's lock guards it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "model/request.h"

/* What is to be expected of a client. */
typedef enum {
  GDL_SUPPLY_STALLED,   /* nothing more comes until it has results */
  GDL_SUPPLY_BACKED_UP, /* nothing more comes until downstream takes the results that it has */
  GDL_SUPPLY_FLOWING,
} GdlSupply;

/* One client's requests. Starts as zeros, apart from @max_wait. */
typedef struct {
  gint64 max_wait; /* microseconds */
  GList turn;
  GQueue requests;
  GdlSupply supply;
} GdlLine;

/* Starts as zeros, apart from @limit. */
typedef struct {
  guint limit;  /* of a batch, besides that of each request */
  GQueue turns; /* the lines with waiting requests, in the order that they are served */
  guint n_waiting, n_flowing;
  guint64 n_batches;
} GdlLineup;

/* Takes a reference of its own. */
void gdl_lineup_add (GdlLineup *lineup, GdlLine *line, GdlRequest *request);

/* @request is waiting. The lineup's reference passes to the caller. */
void gdl_lineup_remove (GdlLineup *lineup, GdlLine *line, GdlRequest *request);

void gdl_lineup_set_supply (GdlLineup *lineup, GdlLine *line, GdlSupply supply);

/* When a batch should start on a lane, in monotonic microseconds; G_MAXINT64 for not yet. */
gint64 gdl_lineup_find_start_time (const GdlLineup *lineup, gboolean lane_is_busy);

/* Moves at least one request, with its reference, into the empty @batch. */
void gdl_lineup_take_batch (GdlLineup *lineup, GPtrArray *batch);
