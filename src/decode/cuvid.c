/* NVIDIA's decoding library, loaded at run time, and the process's pool of its decoders.
 *
 * The driver makes one decoder at a time, and takes longer for that than for a short file. A
 * decoder conceals damage with whatever its surfaces hold, often without a word. So before it
 * serves another source, a gray picture is decoded into each of them, and where we have none it is
 * not reused.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/cuvid.h"

#include "decode/gray-frame.h"
#include "device/capture-lock.h"

#include <dlfcn.h>
#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

#define MOST_IDLE 32
#define IDLE_MICROSECONDS (2 * G_TIME_SPAN_SECOND)

GdlCuvid gdl_cuvid;

struct GdlCuvidDecoder {
  GdlCuvidSetup setup;
  CUvideodecoder handle;
  GstCudaStream *stream;
  gatomicrefcount references; /* the user's or the pool's, and each mapped frame's */

  /* The user's, or the pool's while it is idle. */
  guint64 owner;
  guint32 written;            /* a bit for each decode surface that may hold the owner's picture */
  CUVIDPICPARAMS *gray_frame; /* NULL until it is needed */
  GdlEvent *read[GDL_MOST_DECODE_SURFACES]; /* where the latest mapping of each has read it */
  gboolean has_failed;
  guint n_mapped;
  gint64 idle_since;

  GMutex lock;      /* guards what follows */
  GArray *returned; /* of CUdeviceptr: surfaces that the user has yet to unmap */
};

/* Guards what follows. */
static GMutex pool_lock;
static GCond pool_changed;
static GQueue idle; /* the latest first */
static gboolean is_reaping, is_exiting;
static guint n_closing;
static pid_t process;

/* The driver must not be in use while the process unloads it. */
static void
wait_at_exit (void)
{
  if (getpid () != process)
    return;
  g_mutex_lock (&pool_lock);
  is_exiting = TRUE;
  while (n_closing > 0)
    g_cond_wait (&pool_changed, &pool_lock);
  g_mutex_unlock (&pool_lock);
}

static gboolean
load (void)
{
  static const gchar *const names[] = {GDL_CUVID_FUNCTIONS (GDL_FUNCTION_NAME) NULL};
  gpointer library = dlopen ("libnvcuvid.so.1", RTLD_NOW);

  process = getpid ();
  return library && !gdl_library_find_functions (library, names, &gdl_cuvid) &&
         atexit (wait_at_exit) == 0;
}

gboolean
gdl_cuvid_load (void)
{
  static gsize outcome;

  if (g_once_init_enter (&outcome))
    g_once_init_leave (&outcome, 1 + load ());
  return outcome == 2;
}

CUVIDDECODECAPS
gdl_cuvid_get_caps (GdlDevice *device, cudaVideoCodec codec, cudaVideoChromaFormat chroma,
                    guint depth)
{
  static GMutex lock;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  g_autofree gchar *key = g_strdup_printf ("dlpack-cuvid-%d-%d-%u", codec, chroma, depth);
  GObject *context = G_OBJECT (gdl_device_get_gst_context (device));
  CUVIDDECODECAPS *caps = g_object_get_data (context, key);

  if (!caps) {
    g_autoptr (GdlEntered) entered = gdl_entered (device);
    CUVIDDECODECAPS asked = {
        .eCodecType = codec, .eChromaFormat = chroma, .nBitDepthMinus8 = depth - 8};

    if (gdl_cuvid.cuvidGetDecoderCaps (&asked) != CUDA_SUCCESS)
      return (CUVIDDECODECAPS){0};
    caps = g_memdup2 (&asked, sizeof asked);
    g_object_set_data_full (context, key, caps, g_free);
  }
  return *caps;
}

guint
gdl_cuvid_decoder_count_free (GdlCuvidDecoder *self)
{
  CUdeviceptr returned[64];
  guint count;

  g_mutex_lock (&self->lock);
  count = MIN (self->returned->len, G_N_ELEMENTS (returned));
  memcpy (returned, self->returned->data, count * sizeof *returned);
  g_array_remove_range (self->returned, 0, count);
  g_mutex_unlock (&self->lock);
  for (guint i = 0; i < count; i++)
    gdl_cuvid.cuvidUnmapVideoFrame64 (self->handle, returned[i]);
  self->n_mapped -= count;
  return (guint)self->setup.info.ulNumOutputSurfaces - self->n_mapped;
}

/* Mapping reads a decode surface on a stream, which the engines do not follow. */
static void
wait_until_read (GdlCuvidDecoder *self, gint surface)
{
  g_autoptr (GdlEvent) event = g_steal_pointer (&self->read[surface]);

  if (event)
    gdl_event_synchronize (event, NULL);
}

static void
destroy (GdlCuvidDecoder *self)
{
  g_autoptr (GdlEntered) entered = gdl_entered (self->setup.device);

  for (gint i = 0; i < GDL_MOST_DECODE_SURFACES; i++)
    wait_until_read (self, i);
  gdl_cuvid_decoder_count_free (self);
  if (self->handle) {
    g_autoptr (GdlCaptureLock) locker = gdl_capture_lock_exclude ();

    gdl_cuvid.cuvidDestroyDecoder (self->handle);
  }
  gst_clear_cuda_stream (&self->stream);
  if (self->gray_frame) {
    g_free ((gpointer)self->gray_frame->pBitstreamData);
    g_free ((gpointer)self->gray_frame->pSliceDataOffsets);
  }
  g_free (self->gray_frame);
  g_array_unref (self->returned);
  g_mutex_clear (&self->lock);
  g_free (self);
}

static void
unref (GdlCuvidDecoder *self)
{
  if (g_atomic_ref_count_dec (&self->references))
    destroy (self);
}

/* Called with the pool's lock, which it drops meanwhile. */
static void
destroy_oldest (void)
{
  GdlCuvidDecoder *oldest = g_queue_pop_tail (&idle);

  n_closing++;
  g_mutex_unlock (&pool_lock);
  unref (oldest);
  g_mutex_lock (&pool_lock);
  n_closing--;
  g_cond_broadcast (&pool_changed);
}

static gpointer
reap (gpointer unused)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool_lock);

  while (idle.length > 0 && !is_exiting) {
    const GdlCuvidDecoder *oldest = g_queue_peek_tail (&idle);
    const gint64 deadline = oldest->idle_since + IDLE_MICROSECONDS;

    if (idle.length > MOST_IDLE || oldest->has_failed || deadline <= g_get_monotonic_time ())
      destroy_oldest ();
    else
      g_cond_wait_until (&pool_changed, &pool_lock, deadline);
  }
  is_reaping = FALSE;
  return NULL;
}

void
gdl_cuvid_decoder_release (GdlCuvidDecoder *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool_lock);

  self->idle_since = g_get_monotonic_time ();
  if (self->has_failed)
    g_queue_push_tail (&idle, self);
  else
    g_queue_push_head (&idle, self);
  if (!is_reaping && !is_exiting) {
    is_reaping = TRUE;
    g_thread_unref (g_thread_new ("dlpack-decoders", reap, NULL));
  } else if (self->has_failed || idle.length > MOST_IDLE) {
    g_cond_broadcast (&pool_changed);
  }
}

gboolean
gdl_cuvid_can_share (const GdlCuvidSetup *setup)
{
  const CUVIDDECODECREATEINFO *info = &setup->info;
  const guint block = info->CodecType == cudaVideoCodec_H264 ? 16 : 8;

  return (info->CodecType == cudaVideoCodec_HEVC ||
          (info->CodecType == cudaVideoCodec_H264 && info->bitDepthMinus8 == 0)) &&
         setup->is_progressive && info->ChromaFormat == cudaVideoChromaFormat_420 &&
         info->ulWidth % block == 0 && info->ulHeight % block == 0;
}

static int
accept_sequence (void *self, CUVIDEOFORMAT *format)
{
  return 1;
}

static int
keep_gray_frame (void *user_data, CUVIDPICPARAMS *picture)
{
  GdlCuvidDecoder *self = user_data;

  self->gray_frame = g_memdup2 (picture, sizeof *picture);
  self->gray_frame->pBitstreamData =
      g_memdup2 (picture->pBitstreamData, picture->nBitstreamDataLen);
  self->gray_frame->pSliceDataOffsets =
      g_memdup2 (picture->pSliceDataOffsets, picture->nNumSlices * sizeof (guint));
  return 1;
}

static void
parse_gray_frame (GdlCuvidDecoder *self)
{
  const CUVIDDECODECREATEINFO *info = &self->setup.info;
  g_autoptr (GBytes) stream =
      info->CodecType == cudaVideoCodec_H264
          ? gdl_gray_frame_h264 (info->ulWidth, info->ulHeight)
          : gdl_gray_frame_hevc (info->ulWidth, info->ulHeight, info->bitDepthMinus8 + 8);
  CUVIDSOURCEDATAPACKET packet = {.flags = CUVID_PKT_ENDOFPICTURE | CUVID_PKT_ENDOFSTREAM,
                                  .payload_size = g_bytes_get_size (stream),
                                  .payload = g_bytes_get_data (stream, NULL)};
  CUVIDPARSERPARAMS parameters = {.CodecType = info->CodecType,
                                  .ulMaxNumDecodeSurfaces = (guint)info->ulNumDecodeSurfaces,
                                  .pUserData = self,
                                  .pfnSequenceCallback = accept_sequence,
                                  .pfnDecodePicture = keep_gray_frame};
  CUvideoparser parser;

  if (gdl_cuvid.cuvidCreateVideoParser (&parser, &parameters) != CUDA_SUCCESS)
    return;
  gdl_cuvid.cuvidParseVideoData (parser, &packet);
  gdl_cuvid.cuvidDestroyVideoParser (parser);
}

/* It does not wait: a decoder takes its pictures in order. */
static gboolean
clear_surfaces (GdlCuvidDecoder *self)
{
  if (!self->gray_frame)
    parse_gray_frame (self);
  for (gint i; self->gray_frame && (i = g_bit_nth_lsf (self->written, -1)) >= 0;) {
    wait_until_read (self, i);
    self->gray_frame->CurrPicIdx = i;
    if (gdl_cuvid.cuvidDecodePicture (self->handle, self->gray_frame) != CUDA_SUCCESS)
      break;
    self->written &= ~(1U << i);
  }
  return self->written == 0;
}

static gboolean
has_room (GdlCuvidDecoder *self, guint n_surfaces)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return self->n_mapped - self->returned->len + n_surfaces <= self->setup.info.ulNumOutputSurfaces;
}

/* The owner's own comes first, since it needs no clearing. */
static GdlCuvidDecoder *
take_idle (const GdlCuvidSetup *setup, guint n_surfaces, guint64 owner)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool_lock);
  GdlCuvidDecoder *best = NULL;

  for (GList *link = idle.head; link; link = link->next) {
    GdlCuvidDecoder *decoder = link->data;

    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zeroed. */
    if (!decoder->has_failed && memcmp (&decoder->setup, setup, sizeof *setup) == 0 &&
        (decoder->owner == owner || (!best && gdl_cuvid_can_share (setup))) &&
        has_room (decoder, n_surfaces))
      best = decoder;
  }
  g_queue_remove (&idle, best);
  return best;
}

static gboolean
destroy_all_idle (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool_lock);
  const gboolean had_any = idle.length > 0 || n_closing > 0;

  while (idle.length > 0)
    destroy_oldest ();
  while (n_closing > 0)
    g_cond_wait (&pool_changed, &pool_lock);
  return had_any;
}

/* Many sources can open decoders faster than one thread closes those that they have left. */
static void
destroy_surplus (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool_lock);

  if (idle.length > MOST_IDLE && !is_exiting)
    destroy_oldest ();
}

static CUresult
open_handle (GdlCuvidDecoder *self, CUVIDDECODECREATEINFO info)
{
  g_autoptr (GdlCaptureLock) locker = gdl_capture_lock_exclude ();

  return gdl_cuvid.cuvidCreateDecoder (&self->handle, &info);
}

static GdlCuvidDecoder *
create (const GdlCuvidSetup *setup, GError **error)
{
  GdlCuvidDecoder *self = g_new0 (GdlCuvidDecoder, 1);
  CUresult result = open_handle (self, setup->info);

  memcpy (&self->setup, setup, sizeof *setup);
  g_atomic_ref_count_init (&self->references);
  g_mutex_init (&self->lock);
  self->returned = g_array_sized_new (FALSE, FALSE, sizeof (CUdeviceptr), 64);
  if (result != CUDA_SUCCESS && destroy_all_idle ())
    result = open_handle (self, setup->info);
  if (result == CUDA_SUCCESS)
    self->stream =
        gst_cuda_stream_new (GST_CUDA_CONTEXT (gdl_device_get_gst_context (setup->device)));
  else
    self->handle = NULL;
  if (self->stream)
    return self;
  destroy (self);
  gdl_fail (error, GST_DLPACK_ERROR_DEVICE,
            "its decoder did not open (CUDA error %d): the GPU may be out of memory, or of room "
            "for decoders. Open fewer streams, or try device=cpu.",
            (gint)result);
  return NULL;
}

GdlCuvidDecoder *
gdl_cuvid_decoder_acquire (const GdlCuvidSetup *setup, guint n_surfaces, guint64 owner,
                           GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (setup->device);
  GdlCuvidDecoder *self = take_idle (setup, n_surfaces, owner);

  if (self && self->owner != owner && !clear_surfaces (self))
    g_clear_pointer (&self, unref);
  GST_DEBUG ("%s a decoder of %lux%lu with %lu and %lu surfaces: %s", self ? "reusing" : "creating",
             setup->info.ulWidth, setup->info.ulHeight, setup->info.ulNumDecodeSurfaces,
             setup->info.ulNumOutputSurfaces,
             self ? (self->owner == owner ? "it is this source's own" : "it has been cleared")
             : gdl_cuvid_can_share (setup) ? "none such is idle"
                                           : "no other source's can be cleared");
  if (!self)
    destroy_surplus ();
  if (!self && !(self = create (setup, error)))
    return NULL;
  self->owner = owner;
  return self;
}

const GdlCuvidSetup *
gdl_cuvid_decoder_get_setup (const GdlCuvidDecoder *self)
{
  return &self->setup;
}

CUresult
gdl_cuvid_decoder_decode (GdlCuvidDecoder *self, CUVIDPICPARAMS *picture)
{
  CUresult result;

  wait_until_read (self, picture->CurrPicIdx);
  result = gdl_cuvid.cuvidDecodePicture (self->handle, picture);
  self->written |= 1U << picture->CurrPicIdx;
  self->has_failed |= result != CUDA_SUCCESS;
  return result;
}

gboolean
gdl_cuvid_decoder_saw_damage (GdlCuvidDecoder *self, gint picture)
{
  CUVIDGETDECODESTATUS status = {0};

  return gdl_cuvid.cuvidGetDecodeStatus (self->handle, picture, &status) == CUDA_SUCCESS &&
         (status.decodeStatus == cuvidDecodeStatus_Error ||
          status.decodeStatus == cuvidDecodeStatus_Error_Concealed);
}

typedef struct {
  GdlCuvidDecoder *decoder;
  CUdeviceptr surface;
} Mapping;

/* Unmapping would wait for the user, who may be waiting for a picture, so it is left to them. */
static void
return_surface (gpointer data)
{
  g_autofree Mapping *mapping = data;

  g_mutex_lock (&mapping->decoder->lock);
  g_array_append_val (mapping->decoder->returned, mapping->surface);
  g_mutex_unlock (&mapping->decoder->lock);
  unref (mapping->decoder);
}

GstMemory *
gdl_cuvid_decoder_map (GdlCuvidDecoder *self, const CUVIDPARSERDISPINFO *picture,
                       GstVideoInfo *info, GError **error)
{
  CUVIDPROCPARAMS parameters = {.progressive_frame = TRUE,
                                .top_field_first = picture->top_field_first,
                                .output_stream = gst_cuda_stream_get_handle (self->stream)};
  Mapping mapping = {self};
  GstMemory *memory;
  guint pitch;

  if (!gdl_cuda_check (gdl_cuvid.cuvidMapVideoFrame64 (self->handle, picture->picture_index,
                                                       &mapping.surface, &pitch, &parameters),
                       "give a decoded frame", error)) {
    self->has_failed = TRUE;
    return NULL;
  }
  self->n_mapped++;
  g_atomic_ref_count_inc (&self->references);
  info->size = 0;
  for (guint plane = 0; plane < GST_VIDEO_INFO_N_PLANES (info); plane++) {
    info->stride[plane] = (gint)pitch;
    info->offset[plane] = info->size;
    info->size += (gsize)pitch * GST_VIDEO_INFO_COMP_HEIGHT (info, plane);
  }
  memory = gst_cuda_allocator_alloc_wrapped (
      NULL, GST_CUDA_CONTEXT (gdl_device_get_gst_context (self->setup.device)), self->stream, info,
      mapping.surface, g_memdup2 (&mapping, sizeof mapping), return_surface);
  GST_MINI_OBJECT_FLAG_SET (memory, GST_CUDA_MEMORY_TRANSFER_NEED_SYNC |
                                        GST_CUDA_MEMORY_TRANSFER_NEED_DOWNLOAD);
  g_clear_pointer (&self->read[picture->picture_index], gdl_event_unref);
  if (!gdl_event_record (self->setup.device, parameters.output_stream,
                         &self->read[picture->picture_index], error))
    g_clear_pointer (&memory, gst_memory_unref);
  return memory;
}
