/* NVIDIA's JPEG library, loaded at run time, and the process's pool of its decoders.
 *
 * The few functions that are used are declared here, so that building needs no nvjpeg.h.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/nvjpeg.h"

#include "device/device.h"

#include <dlfcn.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

/* While one decoder's batch is on the engines, the others prepare theirs. */
#define MOST_DECODERS 4

enum {
  NVJPEG_STATUS_SUCCESS = 0,
  NVJPEG_BACKEND_HARDWARE = 3,
  NVJPEG_CSS_444 = 0,
  NVJPEG_OUTPUT_YUV = 1,
  NVJPEG_OUTPUT_RGBI = 5,
};

typedef struct {
  gint (*CreateEx) (gint backend, gpointer device_allocator, gpointer pinned_allocator, guint flags,
                    gpointer *handle);
  gint (*Destroy) (gpointer handle);
  gint (*JpegStateCreate) (gpointer handle, gpointer *state);
  gint (*JpegStateDestroy) (gpointer state);
  gint (*JpegStreamCreate) (gpointer handle, gpointer *header);
  gint (*JpegStreamParseHeader) (gpointer handle, const guint8 *data, gsize size, gpointer header);
  gint (*DecodeBatchedSupported) (gpointer handle, gpointer header, gint *refusal);
  gint (*DecodeBatchedPreAllocate) (gpointer handle, gpointer state, gint count, gint width,
                                    gint height, gint sampling, gint format);
  gint (*DecodeBatchedInitialize) (gpointer handle, gpointer state, gint count, gint n_threads,
                                   gint format);
  gint (*DecodeBatched) (gpointer handle, gpointer state, const guint8 *const *data,
                         const gsize *sizes, GdlNvjpegImage *images, GdlStream stream);
} Api;

/* Never freed: the library may be gone before the last reader is. */
typedef struct {
  gpointer handle, state, header;
} Decoder;

struct GdlNvjpeg {
  GdlDevice *device;
  Api api;
  GAsyncQueue *idle; /* of Decoder */
  gint n_unmade;     /* atomic */
};

#define FIND(library, api, name) ((api)->name = dlsym (library, "nvjpeg" #name))

static gboolean
find_functions (gpointer library, Api *api)
{
  return FIND (library, api, CreateEx) && FIND (library, api, Destroy) &&
         FIND (library, api, JpegStateCreate) && FIND (library, api, JpegStateDestroy) &&
         FIND (library, api, JpegStreamCreate) && FIND (library, api, JpegStreamParseHeader) &&
         FIND (library, api, DecodeBatchedSupported) &&
         FIND (library, api, DecodeBatchedPreAllocate) &&
         FIND (library, api, DecodeBatchedInitialize) && FIND (library, api, DecodeBatched);
}

static Decoder *
decoder_new (const GdlNvjpeg *self)
{
  g_autoptr (GdlEntered) entered = gdl_entered (self->device);
  const Api *api = &self->api;
  Decoder made = {0};
  const gint status = api->CreateEx (NVJPEG_BACKEND_HARDWARE, NULL, NULL, 0, &made.handle);

  GST_DEBUG ("nvJPEG starts with status %d", status);
  if (status != NVJPEG_STATUS_SUCCESS)
    return NULL;
  if (api->JpegStateCreate (made.handle, &made.state) != NVJPEG_STATUS_SUCCESS ||
      api->JpegStreamCreate (made.handle, &made.header) != NVJPEG_STATUS_SUCCESS) {
    g_clear_pointer (&made.state, api->JpegStateDestroy);
    api->Destroy (made.handle);
    return NULL;
  }
  /* Whatever the size, this makes it keep its memory from one batch to the next. */
  api->DecodeBatchedPreAllocate (made.handle, made.state, 1, 1, 1, NVJPEG_CSS_444,
                                 NVJPEG_OUTPUT_RGBI);
  return g_memdup2 (&made, sizeof made);
}

/* A library that is newer than the driver loads, and then makes no decoder. Nor does a GPU without
 * JPEG engines: nvJPEG's kernels would take more CPU time than libavcodec does. */
static GdlNvjpeg *
load (GdlDevice *device)
{
  static const gchar *const names[] = {"libnvjpeg.so.13", "libnvjpeg.so.12"};
  GdlNvjpeg self = {device, .n_unmade = MOST_DECODERS - 1};
  Decoder *first = NULL;

  for (gsize i = 0; !first && i < G_N_ELEMENTS (names); i++) {
    gpointer library = gdl_toolkit_open_library (names[i]);

    if (!library || !find_functions (library, &self.api))
      continue;
    first = decoder_new (&self);
  }
  if (!first)
    return NULL;
  self.idle = g_async_queue_new ();
  g_async_queue_push (self.idle, first);
  return g_memdup2 (&self, sizeof self);
}

GdlNvjpeg *
gdl_nvjpeg_get (GdlDevice *device)
{
  static GMutex lock;
  static GHashTable *known;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  if (!known)
    known = g_hash_table_new (NULL, NULL);
  if (!g_hash_table_contains (known, device))
    g_hash_table_insert (known, device, load (device));
  return g_hash_table_lookup (known, device);
}

static Decoder *
acquire (GdlNvjpeg *self)
{
  Decoder *decoder = g_async_queue_try_pop (self->idle);

  if (!decoder && g_atomic_int_get (&self->n_unmade) > 0 &&
      g_atomic_int_add (&self->n_unmade, -1) > 0)
    decoder = decoder_new (self);
  return decoder ? decoder : g_async_queue_pop (self->idle);
}

static gboolean
takes (const Api *api, const Decoder *decoder, const GdlNvjpegJob *job)
{
  gint refusal = -1;

  return api->JpegStreamParseHeader (decoder->handle, job->data, job->size, decoder->header) ==
             NVJPEG_STATUS_SUCCESS &&
         api->DecodeBatchedSupported (decoder->handle, decoder->header, &refusal) ==
             NVJPEG_STATUS_SUCCESS &&
         refusal == 0;
}

void
gdl_nvjpeg_decode (GdlNvjpeg *self, GdlStream stream, GdlNvjpegJob *const *jobs, guint n_jobs)
{
  g_autofree const guint8 **data = g_new (const guint8 *, n_jobs);
  g_autofree gsize *sizes = g_new (gsize, n_jobs);
  g_autofree GdlNvjpegImage *images = g_new (GdlNvjpegImage, n_jobs);
  const Api *api = &self->api;
  Decoder *decoder = acquire (self);
  gint count = 0, status = NVJPEG_STATUS_SUCCESS;
  gboolean is_done;

  gdl_device_enter (self->device);
  for (guint i = 0; i < n_jobs; i++) {
    if (!(jobs[i]->is_decoded = takes (api, decoder, jobs[i])))
      continue;
    data[count] = jobs[i]->data;
    sizes[count] = jobs[i]->size;
    images[count++] = jobs[i]->image;
  }
  /* This also resets the decoder after a batch that failed. */
  if (count > 0)
    status =
        api->DecodeBatchedInitialize (decoder->handle, decoder->state, count, 1, NVJPEG_OUTPUT_YUV);
  if (count > 0 && status == NVJPEG_STATUS_SUCCESS)
    status = api->DecodeBatched (decoder->handle, decoder->state, data, sizes, images, stream);
  gdl_device_leave (self->device);

  /* The next batch would overwrite the decoder's buffers. */
  is_done = gdl_stream_synchronize (self->device, stream, NULL);
  g_async_queue_push (self->idle, decoder);
  if (status != NVJPEG_STATUS_SUCCESS || count < (gint)n_jobs)
    GST_INFO ("nvJPEG took %d of %u pictures, with status %d", count, n_jobs, status);
  for (guint i = 0; i < n_jobs; i++)
    jobs[i]->is_decoded &= is_done && status == NVJPEG_STATUS_SUCCESS;
}
