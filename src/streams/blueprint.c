/* Building each stream's pipeline, and keeping its models loaded.
 *
 * An engine lives while any element uses it. So one copy of each element that joins an engine is
 * kept started, with no input. The rest of the description never starts here: a filesink would
 * empty its file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "streams/blueprint.h"

#define FRAMES_QUEUED 2

struct GdlBlueprint {
  gchar *description;  /* NULL for no elements */
  GstElement *keeper;  /* a bin that stays in NULL, around the elements that are started */
  GPtrArray *started;  /* those elements */
  GstContext *context; /* the CUDA context that they chose, if any */
};

static GstElement *
parse (const gchar *description, GError **error)
{
  g_autoptr (GError) failure = NULL;
  GstElement *bin = gst_parse_bin_from_description_full (description, TRUE, NULL,
                                                         GST_PARSE_FLAG_FATAL_ERRORS, &failure);

  if (!bin)
    gdl_fail (error, GST_DLPACK_ERROR_INVALID, "The description is wrong: %s.",
              failure ? failure->message : "it has no elements");
  return bin;
}

static gboolean
is_made_by (GstElement *element, const gchar *name)
{
  GstElementFactory *factory = gst_element_get_factory (element);

  return factory && g_str_equal (GST_OBJECT_NAME (factory), name);
}

static gboolean
fail_as_posted (GstElement *element, GError **error)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (element);
  g_autoptr (GstMessage) message = gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR);
  g_autoptr (GError) posted = NULL;

  if (message)
    gst_message_parse_error (message, &posted, NULL);
  return gdl_fail (error, GST_DLPACK_ERROR_MODEL, "%s: %s", GST_OBJECT_NAME (element),
                   posted ? posted->message : "It did not start.");
}

static gboolean
keep_started (GdlBlueprint *blueprint, GstElement *element, GError **error)
{
  g_autoptr (GstPad) pad = gst_element_get_static_pad (element, "sink");
  g_autoptr (GstBus) bus = gst_bus_new ();

  /* The bin has no bus to pass an error on to. */
  gst_element_set_bus (element, bus);
  g_ptr_array_add (blueprint->started, element);
  if (gst_element_set_state (element, GST_STATE_PAUSED) == GST_STATE_CHANGE_FAILURE)
    return fail_as_posted (element, error);
  gst_bus_set_flushing (bus, TRUE);
  /* Otherwise, with max-wait, each batch would wait for this element's frames. */
  gst_pad_send_event (pad, gst_event_new_stream_start ("none"));
  gst_pad_send_event (pad, gst_event_new_eos ());
  if (!blueprint->context)
    blueprint->context = gst_element_get_context (element, "gst.cuda.context");
  return TRUE;
}

/* Looks inside the description's own bins, but not inside elements that happen to be bins. */
static gboolean
load_models (GdlBlueprint *blueprint, GstElement *element, GError **error)
{
  if (is_made_by (element, "dlpackinfer") || is_made_by (element, "dlpackconvert"))
    return keep_started (blueprint, element, error);
  if (is_made_by (element, "appsink"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Nothing would read the description's appsink. Leave it out: what leaves the "
                     "last element is delivered.");
  if (G_OBJECT_TYPE (element) != GST_TYPE_BIN)
    return TRUE;
  for (GList *child = GST_BIN_CHILDREN (element); child; child = child->next)
    if (!load_models (blueprint, child->data, error))
      return FALSE;
  return TRUE;
}

GdlBlueprint *
gdl_blueprint_new (const gchar *description, GError **error)
{
  g_autoptr (GdlBlueprint) blueprint = g_atomic_rc_box_new0 (GdlBlueprint);
  g_autofree gchar *text = g_strstrip (g_strdup (description ? description : ""));
  GstElement *elements;

  blueprint->started = g_ptr_array_new ();
  if (!*text)
    return g_steal_pointer (&blueprint);
  elements = parse (text, error);
  if (!elements)
    return NULL;
  blueprint->description = g_steal_pointer (&text);
  blueprint->keeper = gst_object_ref_sink (elements);
  if (elements->numsinkpads == 0) {
    gdl_fail (error, GST_DLPACK_ERROR_INVALID,
              "The description takes no input. Leave out its source: each stream brings its own.");
    return NULL;
  }
  return load_models (blueprint, elements, error) ? g_steal_pointer (&blueprint) : NULL;
}

static void
blueprint_clear (gpointer data)
{
  GdlBlueprint *blueprint = data;

  for (guint i = 0; i < blueprint->started->len; i++)
    gst_element_set_state (blueprint->started->pdata[i], GST_STATE_NULL);
  g_ptr_array_unref (blueprint->started);
  gst_clear_object (&blueprint->keeper);
  gst_clear_context (&blueprint->context);
  g_free (blueprint->description);
}

GdlBlueprint *
gdl_blueprint_ref (GdlBlueprint *blueprint)
{
  return g_atomic_rc_box_acquire (blueprint);
}

void
gdl_blueprint_unref (GdlBlueprint *blueprint)
{
  g_atomic_rc_box_release_full (blueprint, blueprint_clear);
}

static gboolean
apply_setting (GstElement *pipeline, GstElement *source, const gchar *setting, GError **error)
{
  g_auto (GStrv) sides = g_strsplit (setting, "=", 2);
  g_autoptr (GstElement) element = NULL;
  gchar *dot;

  /* The text is not repeated, because it could be a URI with a password. */
  if (g_strv_length (sides) != 2 || strchr (sides[0], '/'))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Each setting must be property=value or element.property=value.");
  dot = strrchr (sides[0], '.');
  if (!dot)
    return gst_dlpack_element_set_property (source, sides[0], sides[1], error);
  *dot = '\0';
  element = gst_bin_get_by_name (GST_BIN (pipeline), sides[0]);
  if (!element)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "No element is called '%s'. Give it name=%s in the description.", sides[0],
                     sides[0]);
  return gst_dlpack_element_set_property (element, dot + 1, sides[1], error);
}

/* Adds @next behind @last, which becomes it. */
static gboolean
append (GstElement *pipeline, GstElement **last, GstElement *next, GError **error)
{
  gst_bin_add (GST_BIN (pipeline), next);
  if (!gst_element_link_pads (*last, "src", next, "sink"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s cannot be linked to the description. It needs an always pad `src`, and "
                     "the description must begin with an element that takes its frames.",
                     GST_OBJECT_NAME (*last));
  *last = next;
  return TRUE;
}

static GstElement *
make_sink (void)
{
  GstElement *sink = gst_element_factory_make ("appsink", NULL);

  g_object_set (sink, "sync", FALSE, "async", FALSE, "enable-last-sample", FALSE, "max-buffers",
                FRAMES_QUEUED, NULL);
  gst_dlpack_app_sink_prepare (sink);
  return sink;
}

GstElement *
gdl_blueprint_build (const GdlBlueprint *blueprint, GstElement *source,
                     const gchar *const *settings, GstElement **sink, GError **error)
{
  g_autoptr (GstElement) pipeline = gst_object_ref_sink (gst_pipeline_new (NULL));
  GstElement *last = source;

  /* A stock CUDA element behind ours starts first, and would make a context of its own. */
  if (blueprint->context)
    gst_element_set_context (pipeline, blueprint->context);
  gst_bin_add (GST_BIN (pipeline), source);
  if (blueprint->description) {
    GstElement *elements = parse (blueprint->description, error);

    if (!elements || !append (pipeline, &last, elements, error))
      return NULL;
  }
  *sink = last == source || last->numsrcpads > 0 ? make_sink () : NULL;
  if (*sink && !append (pipeline, &last, *sink, error))
    return NULL;
  for (guint i = 0; settings && settings[i]; i++)
    if (!apply_setting (pipeline, source, settings[i], error))
      return NULL;
  return g_steal_pointer (&pipeline);
}
