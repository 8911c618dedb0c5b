/* Times every frame from the sink pad to the source pad of each element that is named "infer".
 *
 * The element's own `stats` cannot leave out the warm-up, nor pool the frames of many streams.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include <gst/gst.h>

/* More than an element holds. */
#define N_ARRIVALS 128

typedef struct {
  guint count;
  GstClockTime pts[N_ARRIVALS], times[N_ARRIVALS];
} Arrivals;

void stopwatch_install (void);
guint stopwatch_take (GstClockTime *nanoseconds, guint room);

static GMutex lock; /* guards the latencies, and every Arrivals */
static GArray *latencies;

static GstPadProbeReturn
on_arrival (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  const GstClockTime now = gst_util_get_timestamp ();
  Arrivals *arrivals = user_data;

  g_mutex_lock (&lock);
  arrivals->pts[arrivals->count % N_ARRIVALS] = GST_BUFFER_PTS (info->data);
  arrivals->times[arrivals->count++ % N_ARRIVALS] = now;
  g_mutex_unlock (&lock);
  return GST_PAD_PROBE_OK;
}

static GstPadProbeReturn
on_departure (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  const GstClockTime now = gst_util_get_timestamp ();
  const Arrivals *arrivals = user_data;

  g_mutex_lock (&lock);
  for (guint age = 1; age <= MIN (arrivals->count, N_ARRIVALS); age++) {
    const guint index = (arrivals->count - age) % N_ARRIVALS;

    if (arrivals->pts[index] == GST_BUFFER_PTS (info->data)) {
      const GstClockTime latency = now - arrivals->times[index];

      g_array_append_val (latencies, latency);
      break;
    }
  }
  g_mutex_unlock (&lock);
  return GST_PAD_PROBE_OK;
}

static gboolean
on_element_added (GSignalInvocationHint *hint, guint n_values, const GValue *values,
                  gpointer unused)
{
  GstElement *element = g_value_get_object (&values[1]);

  if (g_str_equal (GST_OBJECT_NAME (element), "infer")) {
    g_autoptr (GstPad) sink = gst_element_get_static_pad (element, "sink");
    g_autoptr (GstPad) src = gst_element_get_static_pad (element, "src");
    Arrivals *arrivals = g_new0 (Arrivals, 1);

    gst_pad_add_probe (sink, GST_PAD_PROBE_TYPE_BUFFER, on_arrival, arrivals, NULL);
    gst_pad_add_probe (src, GST_PAD_PROBE_TYPE_BUFFER, on_departure, arrivals, g_free);
  }
  return TRUE;
}

/* Call it once, after gst_init() and before any pipeline is made. */
void
stopwatch_install (void)
{
  latencies = g_array_new (FALSE, FALSE, sizeof (GstClockTime));
  g_type_class_ref (GST_TYPE_BIN);
  g_signal_add_emission_hook (g_signal_lookup ("element-added", GST_TYPE_BIN), 0, on_element_added,
                              NULL, NULL);
}

/* Returns how many latencies it wrote, of those since the last call. */
guint
stopwatch_take (GstClockTime *nanoseconds, guint room)
{
  g_mutex_lock (&lock);
  const guint count = MIN (latencies->len, room);
  for (guint i = 0; i < count; i++)
    nanoseconds[i] = g_array_index (latencies, GstClockTime, i);
  g_array_set_size (latencies, 0);
  g_mutex_unlock (&lock);
  return count;
}
