/* One stream's frames and events in order, while the engine works on the frames.
 *
 * One thread pushes and one pops. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/engine.h"

/* An object that takes its classes from the request of an earlier frame. */
typedef struct {
  GdlRequest *request;
  guint object; /* as in GdlCrop */
} GdlKeptAnswer;

typedef struct {
  GstMiniObject *object; /* a buffer or an event; NULL for a failure */
  GPtrArray *requests;   /* NULL for an event, and for a frame that is passed over */
  GArray *answers;       /* of GdlKeptAnswer; nullable */
  GError *failure;

  /* Set by the queue. */
  GdlClient *client;
  guint64 n_dropped; /* the frames that were dropped just before it */
} GdlEntry;

void gdl_entry_clear (GdlEntry *entry);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (GdlEntry, gdl_entry_clear)

typedef struct GdlFrameQueue GdlFrameQueue;

/* @client must outlive the call of gdl_frame_queue_free(). */
GdlFrameQueue *gdl_frame_queue_new (GdlClient *client);
void gdl_frame_queue_free (GdlFrameQueue *queue);

/* For the entries that follow. The client before must last until one of those has been popped. */
void gdl_frame_queue_set_client (GdlFrameQueue *queue, GdlClient *client);

/* Takes @entry's contents, and submits its requests. With @capacity frames in the queue, a frame
 * waits for room; or, given @dropped, the oldest frame that is not running goes there instead.
 * FALSE while flushing. */
gboolean gdl_frame_queue_push (GdlFrameQueue *queue, GdlEntry *entry, guint capacity,
                               GstBuffer **dropped);

/* Lets a live stream wait out a pause of the model's before it pushes a frame. The wait ends once
 * the stream is a second behind, which one that has just dropped a frame is taken to be. */
void gdl_frame_queue_await_room (GdlFrameQueue *queue, guint capacity);

/* For frames that upstream has dropped. Like the queue's own, they are counted in the entry that
 * comes next, so they take no room. */
void gdl_frame_queue_add_dropped (GdlFrameQueue *queue, guint64 n_frames);

/* Waits until the first entry is complete. FALSE while flushing. Calling it says that the entry
 * before has been dealt with. */
gboolean gdl_frame_queue_pop (GdlFrameQueue *queue, GdlEntry *entry);

/* Waits until all entries have been dealt with. FALSE while flushing. */
gboolean gdl_frame_queue_drain (GdlFrameQueue *queue);

/* Starting wakes all who wait, and discards all but the sticky events that outlast a flush. */
void gdl_frame_queue_set_flushing (GdlFrameQueue *queue, gboolean flushing);
