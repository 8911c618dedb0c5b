/* Choosing a device, and the calls that are the same on all of them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device-private.h"
#include "device/toolkit.h"

#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdevice", "Devices, streams and copies")

#define MAX_DEVICES 64
#define POLL_MICROSECONDS 100

struct GdlEvent {
  gatomicrefcount references;
  GdlDevice *device;
  gpointer handle;
  gboolean waking;
  gint done; /* atomic; spares the driver a second question */
  GdlEvent *next_spare;
};

GdlDevice *
gdl_device_get_cuda (gint index, GError **error)
{
  static GMutex lock;
  static GdlDevice *devices[MAX_DEVICES];
  static pid_t opener;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  if (index < 0 || index >= MAX_DEVICES) {
    gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
              "There is no CUDA device %d. Devices count from 0.", index);
    return NULL;
  }
  if (opener && opener != getpid ()) {
    gdl_fail (error, GST_DLPACK_ERROR_INVALID, GDL_CUDA_AFTER_FORK);
    return NULL;
  }
  if (!devices[index])
    devices[index] = gdl_cuda_open (index, error);
  if (devices[index])
    opener = getpid ();
  return devices[index];
}

GdlDevice *
gdl_device_from_dl (DLDevice device, GError **error)
{
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return gdl_device_get_host ();
    case kDLCUDA:
    case kDLCUDAManaged:
      return gdl_device_get_cuda (device.device_id, error);
    default:
      gdl_fail (
          error, GST_DLPACK_ERROR_UNSUPPORTED,
          "The tensor is on a device of DLPack type %d. Move it to the CPU or to a CUDA device.",
          (gint)device.device_type);
      return NULL;
  }
}

static GdlDevice *
choose_automatically (gchar **reason, GError **refusal)
{
  g_autoptr (GError) error = NULL;
  GdlDevice *device = gdl_device_get_cuda (0, &error);

  /* There is a GPU, and its user would not expect workers to go without it. */
  if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID)) {
    gdl_fail (refusal, GST_DLPACK_ERROR_INVALID, "%s To run without a GPU, set device=cpu.",
              error->message);
    return NULL;
  }
  GST_INFO ("device=auto chose %s: %s", device ? device->name : "cpu",
            device ? device->product : error->message);
  if (!device)
    gdl_toolkit_warn_of_unused_gpu (error->message);
  if (reason)
    *reason = device ? g_strdup_printf ("It is the first GPU: %s.", device->product)
                     : g_strdup (error->message);
  return device ? device : gdl_device_get_host ();
}

GdlDevice *
gdl_device_choose (const gchar *choice, gchar **reason, GError **error)
{
  guint64 index = 0;
  GdlDevice *device;
  g_autoptr (GError) cause = NULL;

  if (!choice || g_str_equal (choice, "auto"))
    return choose_automatically (reason, error);
  /* Those that ask for no reason copy a tensor, perhaps for each frame. */
  GST_CAT_LEVEL_LOG (GST_CAT_DEFAULT, reason ? GST_LEVEL_INFO : GST_LEVEL_LOG, NULL,
                     "device=%s was asked for", choice);
  if (g_str_equal (choice, "cpu"))
    return gdl_device_get_host ();
  if (!g_str_equal (choice, "cuda") &&
      !(g_str_has_prefix (choice, "cuda:") &&
        g_ascii_string_to_unsigned (choice + 5, 10, 0, G_MAXINT, &index, NULL))) {
    gdl_fail (error, GST_DLPACK_ERROR_INVALID,
              "'%s' is not a device. Set device to auto, cpu, cuda or cuda:N.", choice);
    return NULL;
  }
  device = gdl_device_get_cuda ((gint)index, &cause);
  if (!device)
    gdl_fail (error, cause->code, "Cannot use device=%s. %s To run without a GPU, set device=cpu.",
              choice, cause->message);
  return device;
}

gboolean
gdl_device_is_cuda (const GdlDevice *device)
{
  return device->dl.device_type == kDLCUDA;
}

DLDevice
gdl_device_to_dl (const GdlDevice *device)
{
  return device->dl;
}

const gchar *
gdl_device_get_name (const GdlDevice *device)
{
  return device->name;
}

GstObject *
gdl_device_get_gst_context (const GdlDevice *device)
{
  return device->gst_context;
}

void
gdl_device_enter (GdlDevice *device)
{
  if (device->ops->enter)
    device->ops->enter (device);
}

void
gdl_device_leave (GdlDevice *device)
{
  if (device->ops->leave)
    device->ops->leave ();
}

const gchar *
gdl_device_get_product (const GdlDevice *device)
{
  return device->product;
}

void
gdl_device_get_memory (GdlDevice *device, gsize *free_bytes, gsize *total_bytes)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  *free_bytes = *total_bytes = G_MAXSIZE;
  if (device->ops->get_memory)
    device->ops->get_memory (free_bytes, total_bytes);
}

gpointer
gdl_device_alloc (GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  return device->ops->alloc (device, space, MAX (size, 1), error);
}

void
gdl_device_free (GdlDevice *device, GdlSpace space, gpointer data)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  if (data)
    device->ops->free (space, data);
}

gboolean
gdl_device_check_pointer (GdlDevice *device, gconstpointer data, gsize size, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  if (size == 0 || !device->ops->check_pointer)
    return TRUE;
  return device->ops->check_pointer (device, data, error) &&
         device->ops->check_pointer (device, (const guint8 *)data + size - 1, error);
}

gboolean
gdl_stream_new (GdlDevice *device, GdlStream *stream, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  g_mutex_lock (&device->lock);
  *stream = g_queue_pop_head (&device->spare_streams);
  g_mutex_unlock (&device->lock);
  return *stream || !device->ops->stream_new || device->ops->stream_new (stream, error);
}

void
gdl_stream_free (GdlDevice *device, GdlStream stream)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&device->lock);

  if (stream)
    g_queue_push_tail (&device->spare_streams, stream);
}

GdlStream
gdl_stream_get_shared (GdlDevice *device)
{
  return device->shared_stream;
}

gboolean
gdl_stream_is_capturing (GdlDevice *device, GdlStream stream)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  return device->ops->stream_is_capturing && device->ops->stream_is_capturing (stream);
}

gboolean
gdl_stream_wait (GdlDevice *device, GdlStream stream, GdlEvent *event, GError **error)
{
  g_autoptr (GdlEntered) entered = NULL;

  if (!event || g_atomic_int_get (&event->done))
    return TRUE;
  if (!device->ops->stream_wait)
    return gdl_event_synchronize (event, error);
  entered = gdl_entered (device);
  return device->ops->stream_wait (stream, event->handle, error);
}

gboolean
gdl_stream_synchronize (GdlDevice *device, GdlStream stream, GError **error)
{
  g_autoptr (GdlEvent) event = NULL;

  return gdl_event_record_waking (device, stream, &event, error) &&
         gdl_event_synchronize (event, error);
}

gboolean
gdl_stream_copy (GdlDevice *device, GdlStream stream, gpointer to, gconstpointer from, gsize size,
                 GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  return size == 0 || device->ops->copy (stream, to, from, size, error);
}

gboolean
gdl_stream_zero (GdlDevice *device, GdlStream stream, gpointer data, gsize size, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);

  return size == 0 || device->ops->zero (stream, data, size, error);
}

static GdlEvent *
acquire_event (GdlDevice *device, gboolean waking, GError **error)
{
  GdlEvent *event;

  g_mutex_lock (&device->lock);
  event = device->spare_events[waking];
  if (event)
    device->spare_events[waking] = event->next_spare;
  g_mutex_unlock (&device->lock);

  if (!event) {
    gpointer handle = device->ops->event_new (waking, error);

    if (!handle)
      return NULL;
    event = g_new (GdlEvent, 1);
    *event = (GdlEvent){.device = device, .handle = handle, .waking = waking};
  }
  g_atomic_ref_count_init (&event->references);
  g_atomic_int_set (&event->done, FALSE);
  return event;
}

static gboolean
record (GdlDevice *device, GdlStream stream, gboolean waking, GdlEvent **event, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);
  g_autoptr (GdlEvent) recorded = NULL;

  *event = NULL;
  if (!device->ops->event_new)
    return TRUE;
  recorded = acquire_event (device, waking, error);
  if (!recorded || !device->ops->event_record (recorded->handle, stream, error))
    return FALSE;
  *event = g_steal_pointer (&recorded);
  return TRUE;
}

gboolean
gdl_event_record (GdlDevice *device, GdlStream stream, GdlEvent **event, GError **error)
{
  return record (device, stream, FALSE, event, error);
}

gboolean
gdl_event_record_waking (GdlDevice *device, GdlStream stream, GdlEvent **event, GError **error)
{
  return record (device, stream, TRUE, event, error);
}

GdlEvent *
gdl_event_ref (GdlEvent *event)
{
  if (event)
    g_atomic_ref_count_inc (&event->references);
  return event;
}

/* Recording an event again does not disturb streams that already wait for it. */
void
gdl_event_unref (GdlEvent *event)
{
  GdlDevice *device;

  if (!event || !g_atomic_ref_count_dec (&event->references))
    return;
  device = event->device;
  g_mutex_lock (&device->lock);
  event->next_spare = device->spare_events[event->waking];
  device->spare_events[event->waking] = event;
  g_mutex_unlock (&device->lock);
}

gboolean
gdl_event_is_done (GdlEvent *event)
{
  g_autoptr (GdlEntered) entered = NULL;

  if (!event || g_atomic_int_get (&event->done))
    return TRUE;
  entered = gdl_entered (event->device);
  if (!event->device->ops->event_is_done (event->handle))
    return FALSE;
  g_atomic_int_set (&event->done, TRUE);
  return TRUE;
}

gboolean
gdl_event_synchronize (GdlEvent *event, GError **error)
{
  g_autoptr (GdlEntered) entered = NULL;

  if (!event)
    return TRUE;
  /* The driver would spin on an event that cannot wake it. */
  while (!event->waking && !gdl_event_is_done (event))
    g_usleep (POLL_MICROSECONDS);
  entered = gdl_entered (event->device);
  if (!event->device->ops->event_synchronize (event->handle, error))
    return FALSE;
  g_atomic_int_set (&event->done, TRUE);
  return TRUE;
}
