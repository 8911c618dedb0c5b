/* A connection's messages, from when they are published until the broker can be trusted with them.
 *
 * An MQTT broker acknowledges a message before it has passed it on or saved it, so one that is
 * killed loses its latest. Those are kept for a moment, and sent again after a lost connection.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/queue.h"

#define KEPT_MICROSECONDS (3 * G_TIME_SPAN_SECOND)
/* A broker that keeps hanging up is not sent the same messages for ever. */
#define MOST_DELIVERIES 4
/* Of the queue's size, one part each is for files, for messages in flight and for those that are
 * kept. The rest is for live streams, which cannot wait. */
#define N_PARTS 8

typedef struct {
  GQueue messages;
  gsize bytes;
} Stage;

struct GdlBrokerQueue {
  const GdlBrokerAddress *address;
  gsize part;
  GHashTable *streams;    /* by name */
  GQueue turns;           /* the streams that have a message waiting */
  gsize waiting_bytes[2]; /* of files, and of live streams */
  Stage in_flight, kept;
};

static gsize
weigh (const GdlBrokerMessage *message)
{
  return sizeof *message + message->size;
}

static void
stage_add (Stage *stage, GdlBrokerMessage *message)
{
  g_queue_push_tail_link (&stage->messages, &message->link);
  stage->bytes += weigh (message);
}

static GdlBrokerMessage *
stage_remove (Stage *stage, GdlBrokerMessage *message)
{
  g_queue_unlink (&stage->messages, &message->link);
  stage->bytes -= weigh (message);
  return message;
}

static void
start_waiting (GdlBrokerQueue *queue, GdlBrokerMessage *message, gboolean is_first)
{
  GdlBrokerStream *stream = message->stream;

  if (stream->waiting.length == 0)
    g_queue_push_tail_link (&queue->turns, &stream->turn);
  (is_first ? g_queue_push_head_link : g_queue_push_tail_link) (&stream->waiting, &message->link);
  stream->waiting_bytes += weigh (message);
  queue->waiting_bytes[stream->is_live] += weigh (message);
}

/* The stream's oldest. Its next turn is the last. */
static GdlBrokerMessage *
stop_waiting (GdlBrokerQueue *queue, GdlBrokerStream *stream)
{
  GdlBrokerMessage *message = g_queue_pop_head_link (&stream->waiting)->data;

  g_queue_unlink (&queue->turns, &stream->turn);
  if (stream->waiting.length > 0)
    g_queue_push_tail_link (&queue->turns, &stream->turn);
  stream->waiting_bytes -= weigh (message);
  queue->waiting_bytes[stream->is_live] -= weigh (message);
  return message;
}

static void
stream_free (gpointer data)
{
  g_autofree GdlBrokerStream *stream = data;

  g_free (stream->name);
  g_free (stream->topic);
}

static void
forget_if_unused (GdlBrokerQueue *queue, const GdlBrokerStream *stream)
{
  if (!stream->is_added && stream->n_messages == 0)
    g_hash_table_remove (queue->streams, stream->name);
}

static void
message_free (GdlBrokerQueue *queue, GdlBrokerMessage *message)
{
  message->stream->n_messages--;
  forget_if_unused (queue, message->stream);
  g_rc_box_release (message->counts);
  g_free (message);
}

GdlBrokerQueue *
gdl_broker_queue_new (const GdlBrokerAddress *address)
{
  GdlBrokerQueue *queue = g_new0 (GdlBrokerQueue, 1);

  queue->address = address;
  queue->part = address->queue_size / N_PARTS;
  queue->streams = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, stream_free);
  return queue;
}

void
gdl_broker_queue_free (GdlBrokerQueue *queue)
{
  gdl_broker_queue_rewind (queue);
  while (queue->turns.head)
    message_free (queue, stop_waiting (queue, queue->turns.head->data));
  g_hash_table_unref (queue->streams);
  g_free (queue);
}

GdlBrokerStream *
gdl_broker_queue_add_stream (GdlBrokerQueue *queue, const gchar *name)
{
  GdlBrokerStream *stream = g_hash_table_lookup (queue->streams, name);
  /* An application may have seeded GLib's own generator. */
  g_autoptr (GRand) random = g_rand_new ();

  if (stream && stream->is_added)
    return NULL;
  if (!stream) {
    stream = g_new0 (GdlBrokerStream, 1);
    stream->name = g_strdup (name);
    stream->topic = gdl_broker_address_get_topic (queue->address, name);
    stream->turn.data = stream;
    g_hash_table_insert (queue->streams, stream->name, stream);
  }
  stream->is_added = TRUE;
  stream->next_number = 0;
  g_snprintf (stream->run, sizeof stream->run, "%08x%08x", g_rand_int (random),
              g_rand_int (random));
  return stream;
}

void
gdl_broker_queue_remove_stream (GdlBrokerQueue *queue, GdlBrokerStream *stream)
{
  stream->is_added = FALSE;
  forget_if_unused (queue, stream);
}

/* From the live stream with most waiting, so that a busy camera costs a quiet one nothing. */
static gboolean
drop_oldest (GdlBrokerQueue *queue)
{
  GdlBrokerStream *fullest = NULL;
  GdlBrokerMessage *message;
  gboolean is_lost;

  for (GList *turn = queue->turns.head; turn; turn = turn->next) {
    GdlBrokerStream *stream = turn->data;

    if (stream->is_live && (!fullest || stream->waiting_bytes > fullest->waiting_bytes))
      fullest = stream;
  }
  g_assert (fullest);
  message = stop_waiting (queue, fullest);
  is_lost = message->n_deliveries == 0;
  message->counts->dropped += is_lost;
  message->counts->in_doubt -= !is_lost;
  message_free (queue, message);
  return is_lost;
}

gboolean
gdl_broker_queue_push (GdlBrokerQueue *queue, GdlBrokerStream *stream, GdlBrokerCounts *counts,
                       const gchar *fields, gsize size, gboolean is_live)
{
  gchar ending[64];
  const gsize n_added =
      g_snprintf (ending, sizeof ending, "%s\"run\":\"%s\",\"seq\":%" G_GUINT64_FORMAT "}",
                  size > 1 ? "," : "", stream->run, stream->next_number++);
  GdlBrokerMessage *message = g_malloc (sizeof *message + size + n_added);
  gboolean has_dropped = FALSE;

  *message = (GdlBrokerMessage){.link = {message},
                                .stream = stream,
                                .counts = g_rc_box_acquire (counts),
                                .size = size + n_added};
  memcpy (mempcpy (message->payload, fields, size), ending, n_added);
  counts->published++;
  stream->n_messages++;

  /* An application may learn only after its first lines that a stream is live. */
  queue->waiting_bytes[stream->is_live] -= stream->waiting_bytes;
  stream->is_live = is_live != FALSE;
  queue->waiting_bytes[stream->is_live] += stream->waiting_bytes;
  start_waiting (queue, message, FALSE);
  while (queue->waiting_bytes[TRUE] > (N_PARTS - 3) * queue->part)
    has_dropped |= drop_oldest (queue);
  return has_dropped;
}

gboolean
gdl_broker_queue_has_room (const GdlBrokerQueue *queue)
{
  return queue->waiting_bytes[FALSE] <= queue->part;
}

gboolean
gdl_broker_queue_may_send (const GdlBrokerQueue *queue, guint most)
{
  return queue->in_flight.messages.length < most && queue->in_flight.bytes <= queue->part;
}

GdlBrokerMessage *
gdl_broker_queue_take (GdlBrokerQueue *queue)
{
  GdlBrokerMessage *message =
      queue->turns.head ? stop_waiting (queue, queue->turns.head->data) : NULL;

  if (message)
    stage_add (&queue->in_flight, message);
  return message;
}

static void
expire (GdlBrokerQueue *queue, gint64 now)
{
  for (GdlBrokerMessage *oldest; (oldest = g_queue_peek_head (&queue->kept.messages));) {
    if (queue->kept.bytes <= queue->part && now - oldest->delivered_at < KEPT_MICROSECONDS)
      return;
    message_free (queue, stage_remove (&queue->kept, oldest));
  }
}

gboolean
gdl_broker_queue_finish (GdlBrokerQueue *queue, GdlBrokerMessage *message, gboolean is_delivered)
{
  const gboolean is_first = message->n_deliveries++ == 0;

  stage_remove (&queue->in_flight, message);
  *(is_delivered ? &message->counts->delivered : &message->counts->refused) += is_first;
  message->counts->in_doubt -= !is_first;
  /* Kafka acknowledges what all its replicas have. */
  if (!is_delivered || queue->address->is_kafka || message->n_deliveries == MOST_DELIVERIES) {
    message_free (queue, message);
    return is_first;
  }
  message->delivered_at = g_get_monotonic_time ();
  stage_add (&queue->kept, message);
  expire (queue, message->delivered_at);
  return is_first;
}

/* A broker that owes an answer may be dead already, so that time does not count. */
void
gdl_broker_queue_expire (GdlBrokerQueue *queue)
{
  if (queue->in_flight.messages.length == 0)
    expire (queue, g_get_monotonic_time ());
}

void
gdl_broker_queue_rewind (GdlBrokerQueue *queue)
{
  Stage *const stages[] = {&queue->in_flight, &queue->kept};

  for (GList *kept = queue->kept.messages.head; kept; kept = kept->next)
    ((GdlBrokerMessage *)kept->data)->counts->in_doubt++;
  for (gsize i = 0; i < G_N_ELEMENTS (stages); i++)
    while (stages[i]->messages.tail)
      start_waiting (queue, stage_remove (stages[i], stages[i]->messages.tail->data), TRUE);
}
