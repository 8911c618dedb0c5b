/* dlpackbrokersink: publishes each line of JSON as a message, to an MQTT or Kafka broker.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx \
 *       ! dlpackjson only=objects ! dlpackbrokersink uri=mqtt://localhost/objects
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/gstdlpackbrokersink.h"

#include "base/elements.h"
#include "base/fields.h"
#include "base/negotiation.h"
#include "common/report.h"
#include "config/settings.h"

#include <gst/base/gstbasesink.h>
#include <json-glib/json-glib.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackbrokersink", "Broker sink")

/* A wait looks this often whether it is to end. */
#define WAIT_STEP (20 * GST_MSECOND)
/* What a sink that is stopped without EOS gives a broker that is there. */
#define STOP_WAIT (200 * GST_MSECOND)
#define LONGEST_LINE_MEBIBYTES 256
#define LINE_START "{\"stream\":\""
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
  PROP_STATS = 1,
};

G_DECLARE_FINAL_TYPE (GstDLPackBrokerSink, gst_dlpack_broker_sink, GST, DLPACK_BROKER_SINK,
                      GstBaseSink)

struct _GstDLPackBrokerSink {
  GstBaseSink parent;

  /* Under the object's lock. They do not change while the pad is active. */
  gchar *uri;
  GdlChoice leaky;
  GstDLPackPublisher *publisher;
  GstStructure *last_stats; /* of the latest run */

  gint is_unlocked; /* atomic */

  /* The streaming thread's, while the pad is active. */
  GHashTable *writers; /* by stream: the element that writes its lines, or NULL */
  GString *unfinished; /* a line whose end is still to come */
  GString *name;
  gboolean is_live, has_failed;
};

G_DEFINE_FINAL_TYPE (GstDLPackBrokerSink, gst_dlpack_broker_sink, GST_TYPE_BASE_SINK)
GST_ELEMENT_REGISTER_DEFINE (dlpackbrokersink, "dlpackbrokersink", GST_RANK_NONE,
                             gst_dlpack_broker_sink_get_type ());

static G_DEFINE_QUARK (gst_dlpack_line_writer, writer);

void
gdl_line_set_writer (GstBuffer *line, GstElement *writer)
{
  gst_mini_object_set_qdata (GST_MINI_OBJECT (line), writer_quark (), writer, NULL);
}

gboolean
gdl_pad_leads_to_broker (GstPad *srcpad)
{
  g_autoptr (GPtrArray) pads = gdl_pad_list_linked (srcpad);

  for (guint i = 0; i < pads->len; i++) {
    g_autoptr (GstElement) parent = gst_pad_get_parent_element (pads->pdata[i]);

    if (GST_IS_DLPACK_BROKER_SINK (parent))
      return TRUE;
  }
  return FALSE;
}

static void
post_warnings (GstDLPackBrokerSink *self)
{
  for (gchar *text; (text = gst_dlpack_publisher_pop_warning (self->publisher)); g_free (text))
    gdl_report_warning (GST_ELEMENT (self), text);
}

/* Upstream is told FLUSHING, since ERROR would make it post a second error. */
static GstFlowReturn
fail (GstDLPackBrokerSink *self, const GError *error)
{
  self->has_failed = TRUE;
  gdl_report_error (GST_ELEMENT (self), error);
  return GST_FLOW_FLUSHING;
}

static GstFlowReturn
wait_for (GstDLPackBrokerSink *self,
          gboolean (*wait) (GstDLPackPublisher *, GstClockTime, GError **))
{
  g_autoptr (GError) error = NULL;
  GstFlowReturn flow = GST_FLOW_OK;

  while (flow == GST_FLOW_OK && !wait (self->publisher, WAIT_STEP, &error) && !error) {
    post_warnings (self);
    if (g_atomic_int_get (&self->is_unlocked))
      flow = gst_base_sink_wait_preroll (&self->parent);
  }
  post_warnings (self);
  return error ? fail (self, error) : flow;
}

/* Only a line that is not dlpackjson's is parsed whole. One with no `stream` is this element's. */
static gboolean
read_name (GstDLPackBrokerSink *self, const gchar *line, gsize size, gboolean is_ours,
           GError **error)
{
  const gchar *first = line + strlen (LINE_START), *last = first;
  g_autoptr (JsonParser) parser = NULL;
  const gchar *name;
  JsonNode *root;

  if (is_ours) {
    while (last < line + size && *last != '"' && *last != '\\')
      last++;
    g_string_append_len (g_string_truncate (self->name, 0), first, last - first);
    if (last < line + size && *last == '"')
      return TRUE;
  }
  parser = json_parser_new ();
  root = json_parser_load_from_data (parser, line, (gssize)size, NULL)
             ? json_parser_get_root (parser)
             : NULL;
  if (!root || !JSON_NODE_HOLDS_OBJECT (root))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "A line is no JSON object in UTF-8. Put dlpackjson before this element.");
  root = json_object_get_member (json_node_get_object (root), "stream");
  name = root && json_node_get_value_type (root) == G_TYPE_STRING ? json_node_get_string (root)
                                                                  : GST_OBJECT_NAME (self);
  g_string_assign (self->name, name);
  return TRUE;
}

static gboolean
is_upstream (GstDLPackBrokerSink *self, gconstpointer element)
{
  g_autoptr (GPtrArray) pads = gdl_pad_list_linked (GST_BASE_SINK_PAD (self));

  for (guint i = 0; i < pads->len; i++) {
    g_autoptr (GstElement) parent = gst_pad_get_parent_element (pads->pdata[i]);

    if (parent && parent == element)
      return TRUE;
  }
  return FALSE;
}

/* The name of a branch that has been removed is free for another. */
static gboolean
add_stream (GstDLPackBrokerSink *self, gpointer writer, GError **error)
{
  const gchar *name = self->name->str;
  gpointer earlier = NULL;

  if (g_hash_table_lookup_extended (self->writers, name, NULL, &earlier)) {
    if (earlier == writer || !earlier || !writer)
      return TRUE;
    if (!is_upstream (self, earlier))
      gst_dlpack_publisher_remove (self->publisher, name);
  }
  if (!gst_dlpack_publisher_add (self->publisher, name, error))
    return FALSE;
  g_hash_table_insert (self->writers, g_strdup (name), writer);
  self->is_live = self->leaky == GDL_CHOICE_AUTO ? gdl_upstream_is_live (GST_BASE_SINK_PAD (self))
                                                 : self->leaky == GDL_CHOICE_YES;
  GST_INFO_OBJECT (self, "publishing '%s'. With a full queue, %s", name,
                   self->is_live ? "the oldest messages are dropped" : "upstream waits");
  return TRUE;
}

static GstFlowReturn
publish_line (GstDLPackBrokerSink *self, const gchar *line, gsize size, gpointer writer)
{
  const gsize n_marks = strlen (BYTE_ORDER_MARK);
  g_autoptr (GError) error = NULL;
  gsize first = size >= n_marks && memcmp (line, BYTE_ORDER_MARK, n_marks) == 0 ? n_marks : 0;

  while (first < size && g_ascii_isspace (line[first]))
    first++;
  if (first == size)
    return GST_FLOW_OK;
  line += first;
  size -= first;
  if (read_name (self, line, size, writer && size > strlen (LINE_START), &error) &&
      add_stream (self, writer, &error) &&
      gst_dlpack_publisher_publish (self->publisher, self->name->str, line, size, self->is_live,
                                    &error))
    return GST_FLOW_OK;
  return error ? fail (self, error) : wait_for (self, gst_dlpack_publisher_wait_for_room);
}

/* A buffer is one line where dlpackjson made it, but any piece of a file of lines will do. */
static GstFlowReturn
render (GstBaseSink *sink, GstBuffer *buffer)
{
  GstDLPackBrokerSink *self = GST_DLPACK_BROKER_SINK (sink);
  gpointer writer = gst_mini_object_get_qdata (GST_MINI_OBJECT (buffer), writer_quark ());
  GString *text = self->unfinished;
  const gsize n_earlier = text->len;
  g_autoptr (GError) error = NULL;
  GstFlowReturn flow = GST_FLOW_OK;
  const gchar *line, *end;

  if (self->has_failed)
    return GST_FLOW_FLUSHING;
  g_string_set_size (text, n_earlier + gst_buffer_get_size (buffer));
  gst_buffer_extract (buffer, 0, text->str + n_earlier, text->len - n_earlier);
  line = text->str;
  for (const gchar *rest = line + n_earlier;
       flow == GST_FLOW_OK && (end = memchr (rest, '\n', text->str + text->len - rest));
       rest = line = end + 1)
    flow = publish_line (self, line, end - line, writer);
  g_string_erase (text, 0, flow == GST_FLOW_OK ? line - text->str : -1);
  post_warnings (self);
  if (text->len <= (gsize)LONGEST_LINE_MEBIBYTES << 20)
    return flow;
  gdl_fail (&error, GST_DLPACK_ERROR_UNSUPPORTED,
            "A line is longer than %d MiB. Put dlpackjson before this element.",
            LONGEST_LINE_MEBIBYTES);
  return fail (self, error);
}

/* EOS is passed on after an error too, which comes first on the bus. */
static GstFlowReturn
wait_event (GstBaseSink *sink, GstEvent *event)
{
  GstDLPackBrokerSink *self = GST_DLPACK_BROKER_SINK (sink);
  GstFlowReturn flow =
      GST_BASE_SINK_CLASS (gst_dlpack_broker_sink_parent_class)->wait_event (sink, event);

  if (flow != GST_FLOW_OK || GST_EVENT_TYPE (event) != GST_EVENT_EOS || self->has_failed)
    return flow;
  flow = publish_line (self, self->unfinished->str, self->unfinished->len, NULL);
  g_string_truncate (self->unfinished, 0);
  if (flow == GST_FLOW_OK)
    flow = wait_for (self, gst_dlpack_publisher_flush);
  gst_element_post_message (
      GST_ELEMENT (self), gst_message_new_element (
                              GST_OBJECT (self), gst_dlpack_publisher_get_stats (self->publisher)));
  return self->has_failed ? GST_FLOW_OK : flow;
}

static gboolean
unlock (GstBaseSink *sink)
{
  g_atomic_int_set (&GST_DLPACK_BROKER_SINK (sink)->is_unlocked, TRUE);
  return TRUE;
}

static gboolean
unlock_stop (GstBaseSink *sink)
{
  g_atomic_int_set (&GST_DLPACK_BROKER_SINK (sink)->is_unlocked, FALSE);
  return TRUE;
}

static gboolean
open_publisher (GstDLPackBrokerSink *self, GError **error)
{
  g_autofree gchar *uri = NULL;
  GstDLPackPublisher *publisher;

  GST_OBJECT_LOCK (self);
  uri = g_strdup (self->uri);
  GST_OBJECT_UNLOCK (self);
  if (!uri)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "No broker is named. Set uri, such as to mqtt://localhost/events.");
  if (!(publisher = gst_dlpack_publisher_new (uri, error)))
    return FALSE;
  GST_OBJECT_LOCK (self);
  self->publisher = publisher;
  GST_OBJECT_UNLOCK (self);
  self->has_failed = FALSE;
  post_warnings (self);
  return TRUE;
}

static void
warn_of_undelivered (GstDLPackBrokerSink *self, const GstStructure *stats)
{
  guint64 published = 0, delivered = 0;
  g_autofree gchar *text = NULL;

  gst_structure_get (stats, "published", G_TYPE_UINT64, &published, "delivered", G_TYPE_UINT64,
                     &delivered, NULL);
  if (self->has_failed || delivered == published)
    return;
  text = g_strdup_printf ("%" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT " messages had not reached "
                          "the broker when the sink was stopped. End a stream with EOS to wait for "
                          "them.",
                          published - delivered, published);
  gdl_report_warning (GST_ELEMENT (self), text);
}

/* The names are freed first, for a stream that takes this one's place at once. */
static void
close_publisher (GstDLPackBrokerSink *self)
{
  g_autoptr (GstDLPackPublisher) publisher = self->publisher;
  g_autoptr (GList) names = g_hash_table_get_keys (self->writers);
  GstStructure *stats;

  if (!publisher)
    return;
  for (GList *name = names; name; name = name->next)
    gst_dlpack_publisher_remove (publisher, name->data);
  g_hash_table_remove_all (self->writers);
  g_string_truncate (self->unfinished, 0);
  gst_dlpack_publisher_flush (publisher, STOP_WAIT, NULL);
  stats = gst_dlpack_publisher_get_stats (publisher);
  warn_of_undelivered (self, stats);
  GST_OBJECT_LOCK (self);
  self->publisher = NULL;
  gst_structure_take (&self->last_stats, stats);
  GST_OBJECT_UNLOCK (self);
}

/* Not in start(), after whose failure the base class posts a second, vaguer error. */
static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  GstDLPackBrokerSink *self = GST_DLPACK_BROKER_SINK (element);
  g_autoptr (GError) error = NULL;
  GstStateChangeReturn result;

  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !open_publisher (self, &error)) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  result =
      GST_ELEMENT_CLASS (gst_dlpack_broker_sink_parent_class)->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY)
    close_publisher (self);
  return result;
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackBrokerSink *self = GST_DLPACK_BROKER_SINK (object);

  if (id != PROP_STATS) {
    gdl_field_get (object, id, value, spec);
    return;
  }
  GST_OBJECT_LOCK (self);
  if (self->publisher)
    g_value_take_boxed (value, gst_dlpack_publisher_get_stats (self->publisher));
  else
    g_value_set_boxed (value, self->last_stats);
  GST_OBJECT_UNLOCK (self);
}

static void
finalize (GObject *object)
{
  GstDLPackBrokerSink *self = GST_DLPACK_BROKER_SINK (object);

  gdl_object_free_fields (object);
  g_clear_object (&self->publisher);
  gst_structure_free (self->last_stats);
  g_hash_table_unref (self->writers);
  g_string_free (self->unfinished, TRUE);
  g_string_free (self->name, TRUE);
  G_OBJECT_CLASS (gst_dlpack_broker_sink_parent_class)->finalize (object);
}

static void
install_properties (GObjectClass *klass)
{
  static const GEnumValue choices[] = {
      {GDL_CHOICE_AUTO, "Only for a live source", "auto"},
      {GDL_CHOICE_YES, "The oldest messages are dropped", "yes"},
      {GDL_CHOICE_NO, "Upstream waits", "no"},
      {0},
  };

  klass->set_property = gdl_field_set;
  klass->get_property = get_property;
  /* It cannot be read, so that no log and no graph of the pipeline shows its secrets. */
  gdl_class_add_field (
      klass, offsetof (GstDLPackBrokerSink, uri),
      g_param_spec_string ("uri", "URI",
                           "mqtt://HOST/TOPIC, or mqtts, kafka or kafkas, with any USER:PASSWORD@ "
                           "and port. In an MQTT topic, {stream} is the stream's name. The query "
                           "takes ca-file, cert-file, key-file, key-password, client-id, "
                           "queue-size (MiB), timeout (s), and MQTT's status-topic and version or "
                           "librdkafka's keys",
                           NULL, GDL_PARAM_READY & ~G_PARAM_READABLE));
  gdl_class_add_field (klass, offsetof (GstDLPackBrokerSink, leaky),
                       gdl_param_spec_enum ("leaky", "GstDLPackBrokerSinkLeaky", choices,
                                            "Whether a full queue drops messages",
                                            GDL_PARAM_READY));
  g_object_class_install_property (
      klass, PROP_STATS,
      g_param_spec_boxed ("stats", "Statistics",
                          "Messages published, delivered, queued, dropped and refused in the "
                          "latest run, and the connection's state",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
}

static void
gst_dlpack_broker_sink_class_init (GstDLPackBrokerSinkClass *klass)
{
  static GstStaticPadTemplate template = GST_STATIC_PAD_TEMPLATE (
      "sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS ("application/x-ndjson"));
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstBaseSinkClass *sink_class = GST_BASE_SINK_CLASS (klass);

  G_OBJECT_CLASS (klass)->finalize = finalize;
  install_properties (G_OBJECT_CLASS (klass));
  gst_element_class_set_static_metadata (
      element_class, "Broker sink", "Sink/Network",
      "Publishes each line of JSON to an MQTT or Kafka broker, at least once and in order",
      "The gst-dlpack authors");
  gst_element_class_add_static_pad_template (element_class, &template);
  element_class->change_state = change_state;
  sink_class->render = render;
  sink_class->wait_event = wait_event;
  sink_class->unlock = unlock;
  sink_class->unlock_stop = unlock_stop;
}

/* Lines may be hours apart, and are wanted as soon as they are there. */
static void
gst_dlpack_broker_sink_init (GstDLPackBrokerSink *self)
{
  gst_base_sink_set_sync (&self->parent, FALSE);
  gst_base_sink_set_async_enabled (&self->parent, FALSE);
  gst_base_sink_set_last_sample_enabled (&self->parent, FALSE);
  self->last_stats = gst_structure_new_empty ("dlpack-broker-stats");
  self->writers = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, NULL);
  self->unfinished = g_string_new (NULL);
  self->name = g_string_new (NULL);
}
