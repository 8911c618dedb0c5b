/* An application with a changing set of cameras, on one model that is loaded once.
 *
 *   cameras "dlpackinfer model=yolo.onnx ! dlpacktrack"
 *
 * It takes commands on standard input, and prints a line whenever what a camera sees changes:
 *
 *   add door rtsp://camera/live
 *   remove door
 *
 * It exits when the input has ended and no stream is left, with status 1 if anything failed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "example.h"

#include <stdio.h>

typedef struct {
  GstDLPackStreams *streams;
  gint input_has_ended, has_failed; /* atomic */
  GHashTable *last_seen;            /* a stream's name to its labels; the main thread's */
} App;

static void
complain (App *app, const gchar *subject, const gchar *text)
{
  g_printerr ("%s: %s\n", subject, text);
  g_atomic_int_set (&app->has_failed, TRUE);
}

static void
obey (App *app, const gchar *line)
{
  g_auto (GStrv) words = g_strsplit (line, " ", 3);
  g_autoptr (GError) error = NULL;

  if (g_strv_length (words) == 3 && g_str_equal (words[0], "add")) {
    if (!gst_dlpack_streams_add (app->streams, words[1], words[2], NULL, &error))
      complain (app, words[1], error->message);
  } else if (g_strv_length (words) == 2 && g_str_equal (words[0], "remove")) {
    g_print ("%s: %s\n", words[1],
             gst_dlpack_streams_remove (app->streams, words[1]) ? "removed" : "not present");
  } else if (*line) {
    complain (app, "usage", "add NAME URI, or remove NAME");
  }
}

/* Streams may be added and removed by any thread, while another takes their frames. */
static gpointer
read_commands (gpointer data)
{
  App *app = data;
  gchar *line = NULL;
  size_t size = 0;

  while (getline (&line, &size, stdin) >= 0)
    obey (app, g_strstrip (line));
  free (line);
  g_atomic_int_set (&app->input_has_ended, TRUE);
  return NULL;
}

static void
show_changes (App *app, const gchar *name, GstBuffer *frame)
{
  g_autoptr (GstStructure) results = gst_dlpack_buffer_get_results (frame);
  const GValue *objects = gst_structure_get_value (results, "objects");
  g_autoptr (GString) labels = g_string_new (NULL);

  for (guint i = 0; i < gst_value_array_get_size (objects); i++) {
    const GstStructure *object = gst_value_get_structure (gst_value_array_get_value (objects, i));

    g_string_append_printf (labels, "%s%s", i ? ", " : "",
                            gst_structure_get_string (object, "label"));
  }
  if (g_strcmp0 (labels->str, g_hash_table_lookup (app->last_seen, name)) == 0)
    return;
  g_print ("%s: %s\n", name, labels->len ? labels->str : "nothing");
  g_hash_table_insert (app->last_seen, g_strdup (name), g_strdup (labels->str));
}

static void
handle (App *app, GstDLPackItem *item)
{
  const gchar *name = gst_dlpack_item_get_stream (item);
  GstMessage *message = gst_dlpack_item_get_message (item);
  g_autoptr (GError) error = NULL;

  switch (gst_dlpack_item_get_kind (item)) {
    case GST_DLPACK_ITEM_FRAME:
      show_changes (app, name, gst_dlpack_item_get_buffer (item, NULL));
      break;
    case GST_DLPACK_ITEM_MESSAGE:
      /* Such as a camera that was lost. Its source connects again by itself. */
      if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING) {
        gst_message_parse_warning (message, &error, NULL);
        g_printerr ("%s: %s\n", name, error->message);
      }
      break;
    case GST_DLPACK_ITEM_END:
      g_hash_table_remove (app->last_seen, name);
      if (message) {
        gst_message_parse_error (message, &error, NULL);
        complain (app, name, error->message);
      } else {
        g_print ("%s: ended\n", name);
      }
      break;
  }
}

int
main (int argc, char **argv)
{
  g_autoptr (GError) error = NULL;
  GThread *commands;
  App app = {0};

  gst_init (&argc, &argv);
  if (argc != 2)
    example_fail ("give the elements that follow each camera, as one argument");
  app.streams = gst_dlpack_streams_new (argv[1], &error);
  example_check (error);
  app.last_seen = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  commands = g_thread_new ("commands", read_commands, &app);

  while (!g_atomic_int_get (&app.input_has_ended) || gst_dlpack_streams_get_count (app.streams)) {
    g_autoptr (GstDLPackItem) item = gst_dlpack_streams_next (app.streams, 200 * GST_MSECOND);

    if (item)
      handle (&app, item);
  }
  g_thread_join (commands);
  g_object_unref (app.streams);
  g_hash_table_unref (app.last_seen);
  return app.has_failed;
}
