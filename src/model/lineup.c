/* The requests that wait at one engine, and how they are formed into batches.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/lineup.h"

#include "model/batch.h"

static GdlRequest *
peek_request (const GList *turn)
{
  return g_queue_peek_head (&((GdlLine *)turn->data)->requests);
}

void
gdl_lineup_add (GdlLineup *lineup, GdlLine *line, GdlRequest *request)
{
  request->waiting = TRUE;
  line->turn.data = line;
  if (line->requests.length == 0)
    g_queue_push_tail_link (&lineup->turns, &line->turn);
  g_queue_push_tail_link (&line->requests, &gdl_request_ref (request)->link);
  lineup->n_waiting++;
  gdl_lineup_set_supply (lineup, line, GDL_SUPPLY_FLOWING);
}

void
gdl_lineup_remove (GdlLineup *lineup, GdlLine *line, GdlRequest *request)
{
  g_queue_unlink (&line->requests, &request->link);
  request->waiting = FALSE;
  lineup->n_waiting--;
  if (line->requests.length == 0)
    g_queue_unlink (&lineup->turns, &line->turn);
}

void
gdl_lineup_set_supply (GdlLineup *lineup, GdlLine *line, GdlSupply supply)
{
  lineup->n_flowing += (supply == GDL_SUPPLY_FLOWING) - (line->supply == GDL_SUPPLY_FLOWING);
  line->supply = supply;
}

gint64
gdl_lineup_find_start_time (const GdlLineup *lineup, gboolean lane_is_busy)
{
  gint64 start = G_MAXINT64;

  if (lineup->n_waiting == 0)
    return G_MAXINT64;
  if (lineup->n_waiting >= MIN (peek_request (lineup->turns.head)->max_batch, lineup->limit))
    return 0;
  /* A part of a batch would only wait behind the running one. Here it can still grow. */
  if (lane_is_busy)
    return G_MAXINT64;
  for (GList *turn = lineup->turns.head; turn; turn = turn->next) {
    const GdlLine *line = turn->data;

    /* A line that is only backed up gains nothing from a small batch now. */
    if (lineup->n_flowing == 0 && line->supply == GDL_SUPPLY_STALLED)
      return 0;
    start = MIN (start, peek_request (turn)->submitted + line->max_wait);
  }
  return start;
}

/* One frame from each line in turn, so that no stream starves another and a frame's crops are
 * neighbours. Lines that do not fit this batch stay at the front, and begin the next. */
void
gdl_lineup_take_batch (GdlLineup *lineup, GPtrArray *batch)
{
  GList *turn = lineup->turns.head, *last_passed = NULL;
  guint limit = lineup->limit;

  while (turn && batch->len < limit) {
    GdlLine *line = turn->data;
    GdlRequest *request = peek_request (turn);

    if (batch->len == 0 ||
        (batch->len < request->max_batch && gdl_batch_accepts (batch->pdata[0], request))) {
      g_ptr_array_add (batch, request);
      limit = MIN (limit, request->max_batch);
      gdl_lineup_remove (lineup, line, request);
      if (line->requests.length > 0 && !peek_request (turn)->continues_frame) {
        g_queue_unlink (&lineup->turns, turn);
        g_queue_push_tail_link (&lineup->turns, turn);
      }
    } else {
      last_passed = turn;
    }
    turn = last_passed ? last_passed->next : lineup->turns.head;
  }
  lineup->n_batches++;
  for (guint i = 0; i < batch->len; i++) {
    ((GdlRequest *)batch->pdata[i])->batch_size = batch->len;
    ((GdlRequest *)batch->pdata[i])->batch_number = lineup->n_batches;
  }
}
