/* GstDLPackMemory: a tensor, its owner, and the events that order its use.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/memory.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmemory", "Tensors and their memory")

#define MEMORY_TYPE "DLPackMemory"

/* CU_STREAM_PER_THREAD. */
#define PER_THREAD_STREAM ((GdlStream)2)

typedef struct {
  GstMemory parent;
  GdlDevice *device;
  DLTensor tensor;
  gint64 shape[GDL_MAX_DIMS], strides[GDL_MAX_DIMS];
  gpointer owner;
  GDestroyNotify release;
  void (*return_notify) (gpointer owner, GdlEvent *event);
  GdlCopyCounter *counter;
  GstMemory *whole; /* for a slice; the same as its owner */

  GMutex lock;        /* guards the next three */
  GPtrArray *events;  /* work that uses the tensor */
  GPtrArray *streams; /* from record_stream */
  gboolean download_is_stale;

  GMutex download_lock; /* guards download; taken before lock */
  guint8 *download;
} GstDLPackMemory;

#define GST_TYPE_DLPACK_ALLOCATOR (gst_dlpack_allocator_get_type ())
G_DECLARE_FINAL_TYPE (GstDLPackAllocator, gst_dlpack_allocator, GST, DLPACK_ALLOCATOR, GstAllocator)

struct _GstDLPackAllocator {
  GstAllocator parent;
};

G_DEFINE_FINAL_TYPE (GstDLPackAllocator, gst_dlpack_allocator, GST_TYPE_ALLOCATOR)

static gboolean
download (GstDLPackMemory *self, GError **error)
{
  const gsize size = self->parent.maxsize;
  GdlStream stream = gdl_stream_get_shared (self->device);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->download_lock);
  g_autofree guint8 *fresh = NULL;
  gboolean is_stale;

  g_mutex_lock (&self->lock);
  is_stale = self->download_is_stale;
  self->download_is_stale = FALSE;
  g_mutex_unlock (&self->lock);
  if (!is_stale && self->download)
    return TRUE;
  if (!gdl_copy_counter_admit (
          self->counter, GDL_COPY_DOWNLOAD, size,
          "A tensor is downloaded because something downstream reads it on the CPU. "
          "Decode it with the postprocess property, or take it through DLPack.",
          error))
    return FALSE;
  if (!self->download) {
    fresh = gdl_device_alloc (gdl_device_get_host (), GDL_SPACE_DEVICE, size, error);
    if (!fresh)
      return FALSE;
  }
  /* The wait is on the host, so that a slow producer does not block the shared stream. */
  if (!gst_dlpack_memory_wait (&self->parent, GST_DLPACK_NO_STREAM, error) ||
      !gdl_stream_copy (self->device, stream, fresh ? fresh : self->download, self->tensor.data,
                        size, error) ||
      !gdl_stream_synchronize (self->device, stream, error))
    return FALSE;
  if (fresh)
    self->download = g_steal_pointer (&fresh);
  return TRUE;
}

static gpointer
memory_map (GstMemory *memory, gsize size, GstMapFlags flags)
{
  static guint8 nothing;
  GstDLPackMemory *self = (GstDLPackMemory *)memory;
  g_autoptr (GError) error = NULL;

  if (memory->maxsize == 0)
    return &nothing;
  if (!gdl_device_is_cuda (self->device))
    return self->tensor.data;
  /* Writes to the downloaded copy would be lost. gst_buffer_map() makes a copy of its own then. */
  if (flags & GST_MAP_WRITE)
    return NULL;
  if (!download (self, &error)) {
    gdl_copy_counter_report (self->counter, error);
    return NULL;
  }
  return self->download;
}

static void
memory_unmap (GstMemory *memory)
{
}

/* A range of bytes is not a tensor; GStreamer copies it instead. */
static GstMemory *
memory_share (GstMemory *memory, gssize offset, gssize size)
{
  return NULL;
}

static void
memory_free (GstAllocator *allocator, GstMemory *memory)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;

  for (guint i = 0; i < self->streams->len; i++)
    gdl_memory_return (memory, self->streams->pdata[i]);
  if (self->release)
    gdl_release_after ((GdlEvent **)self->events->pdata, self->events->len, self->release,
                       self->owner);
  g_ptr_array_unref (self->events);
  g_ptr_array_unref (self->streams);
  g_clear_pointer (&self->counter, gdl_copy_counter_unref);
  g_free (self->download);
  g_mutex_clear (&self->lock);
  g_mutex_clear (&self->download_lock);
  g_free (self);
}

static void
gst_dlpack_allocator_class_init (GstDLPackAllocatorClass *klass)
{
  GST_ALLOCATOR_CLASS (klass)->free = memory_free;
}

static void
gst_dlpack_allocator_init (GstDLPackAllocator *self)
{
  GstAllocator *allocator = GST_ALLOCATOR (self);

  allocator->mem_type = MEMORY_TYPE;
  allocator->mem_map = memory_map;
  allocator->mem_unmap = memory_unmap;
  allocator->mem_share = memory_share;
  GST_OBJECT_FLAG_SET (self, GST_ALLOCATOR_FLAG_CUSTOM_ALLOC | GST_OBJECT_FLAG_MAY_BE_LEAKED);
}

static GstAllocator *
get_allocator (void)
{
  static GstAllocator *allocator;

  if (g_once_init_enter_pointer (&allocator))
    g_once_init_leave_pointer (
        &allocator, gst_object_ref_sink (g_object_new (GST_TYPE_DLPACK_ALLOCATOR, NULL)));
  return allocator;
}

gboolean
gdl_tensor_get_span (const DLTensor *tensor, gsize *span)
{
  gint64 compact = (gint64)gdl_dtype_size (tensor->dtype), reach = compact;
  gboolean empty = FALSE;

  for (gint i = tensor->ndim - 1; i >= 0; i--) {
    const gint64 length = MAX (tensor->shape[i], 1);
    gint64 step = compact, whole;

    empty |= tensor->shape[i] == 0;
    if (tensor->strides && length > 1 &&
        __builtin_mul_overflow (tensor->strides[i], (gint64)gdl_dtype_size (tensor->dtype), &step))
      return FALSE;
    if (__builtin_mul_overflow (step, length, &whole) ||
        __builtin_add_overflow (reach, whole - step, &reach) ||
        __builtin_mul_overflow (compact, length, &compact))
      return FALSE;
  }
  *span = empty ? 0 : (gsize)reach;
  return TRUE;
}

GstMemory *
gdl_memory_new (GdlDevice *device, const DLTensor *tensor, GstMemoryFlags flags, gpointer owner,
                GDestroyNotify release)
{
  GstDLPackMemory *self = g_new0 (GstDLPackMemory, 1);
  gint64 step = 1;
  gsize span = 0;

  for (gint i = tensor->ndim - 1; i >= 0; i--) {
    self->shape[i] = tensor->shape[i];
    /* The stride of a dimension of one means nothing, and MXNet refuses any but the compact one. */
    self->strides[i] = tensor->strides && tensor->shape[i] > 1 ? tensor->strides[i] : step;
    step = self->strides[i] * MAX (self->shape[i], 1);
  }
  gdl_tensor_get_span (tensor, &span);
  self->tensor = (DLTensor){
      .data = span ? (guint8 *)tensor->data + tensor->byte_offset : NULL,
      .device = gdl_device_to_dl (device),
      .ndim = tensor->ndim,
      .dtype = tensor->dtype,
      .shape = self->shape,
      .strides = self->strides,
  };
  self->device = device;
  self->owner = owner;
  self->release = release;
  self->events = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_event_unref);
  self->streams = g_ptr_array_new ();
  g_mutex_init (&self->lock);
  g_mutex_init (&self->download_lock);
  gst_memory_init (&self->parent, flags & GST_MEMORY_FLAG_READONLY, get_allocator (), NULL, span, 0,
                   0, span);
  return &self->parent;
}

static GPtrArray *
copy_events (GstDLPackMemory *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  GPtrArray *events = g_ptr_array_new_full (self->events->len, (GDestroyNotify)gdl_event_unref);

  for (guint i = 0; i < self->events->len; i++)
    g_ptr_array_add (events, gdl_event_ref (self->events->pdata[i]));
  return events;
}

/* With @n_dropped 1, @count is 1 and the first dimension goes. */
static GstDLPackMemory *
view_rows (GstMemory *parent, gint64 first, gint64 count, gint n_dropped)
{
  GstDLPackMemory *whole = (GstDLPackMemory *)parent, *self;
  DLTensor tensor = whole->tensor;
  gint64 shape[GDL_MAX_DIMS];

  memcpy (shape, whole->shape, sizeof shape);
  shape[0] = count;
  tensor.ndim -= n_dropped;
  tensor.shape = shape + n_dropped;
  tensor.strides += n_dropped;
  tensor.byte_offset = first * whole->strides[0] * gdl_dtype_size (tensor.dtype);
  self =
      (GstDLPackMemory *)gdl_memory_new (whole->device, &tensor, GST_MEMORY_FLAGS (parent),
                                         gst_memory_ref (parent), (GDestroyNotify)gst_memory_unref);
  g_ptr_array_extend_and_steal (self->events, copy_events (whole));
  return self;
}

GstMemory *
gdl_memory_slice (GstMemory *parent, gint64 first, gint64 count)
{
  GstDLPackMemory *self = view_rows (parent, first, count, 0);

  self->whole = parent;
  return &self->parent;
}

GstMemory *
gst_dlpack_memory_get_row (GstMemory *memory, guint row)
{
  const DLTensor *tensor;

  g_return_val_if_fail (gst_is_dlpack_memory (memory), NULL);
  tensor = gst_dlpack_memory_get_tensor (memory);
  return tensor->ndim > 0 && row < tensor->shape[0] ? &view_rows (memory, row, 1, 1)->parent : NULL;
}

GstMemory *
gdl_memory_get_whole (GstMemory *memory)
{
  return ((GstDLPackMemory *)memory)->whole;
}

gboolean
gst_is_dlpack_memory (GstMemory *memory)
{
  return memory && memory->allocator && GST_IS_DLPACK_ALLOCATOR (memory->allocator);
}

const DLTensor *
gst_dlpack_memory_get_tensor (GstMemory *memory)
{
  g_return_val_if_fail (gst_is_dlpack_memory (memory), NULL);
  return &((GstDLPackMemory *)memory)->tensor;
}

GdlDevice *
gdl_memory_get_device (GstMemory *memory)
{
  return ((GstDLPackMemory *)memory)->device;
}

void
gdl_memory_add_event (GstMemory *memory, GdlEvent *event)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  self->download_is_stale = TRUE;
  if (!event)
    return;
  /* A tensor that is lent again and again must not collect events without end. */
  while (self->events->len > 0 && gdl_event_is_done (self->events->pdata[0]))
    g_ptr_array_remove_index (self->events, 0);
  g_ptr_array_add (self->events, gdl_event_ref (event));
}

gboolean
gdl_memory_add_work (GstMemory *memory, GdlStream stream, GError **error)
{
  g_autoptr (GdlEvent) event = NULL;

  if (!gdl_event_record (gdl_memory_get_device (memory), stream, &event, error))
    return FALSE;
  gdl_memory_add_event (memory, event);
  return TRUE;
}

gboolean
gst_dlpack_memory_wait (GstMemory *memory, gpointer stream, GError **error)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;
  g_autoptr (GPtrArray) events = NULL;

  g_return_val_if_fail (gst_is_dlpack_memory (memory), FALSE);
  events = copy_events (self);
  for (guint i = 0; i < events->len; i++)
    if (stream == GST_DLPACK_NO_STREAM
            ? !gdl_event_synchronize (events->pdata[i], error)
            : !gdl_stream_wait (self->device, stream, events->pdata[i], error))
      return FALSE;
  return TRUE;
}

void
gst_dlpack_memory_record_stream (GstMemory *memory, gpointer stream)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;

  g_return_if_fail (gst_is_dlpack_memory (memory));
  g_mutex_lock (&self->lock);
  if (!g_ptr_array_find (self->streams, stream, NULL))
    g_ptr_array_add (self->streams, stream);
  g_mutex_unlock (&self->lock);
}

void
gdl_memory_return (GstMemory *memory, GdlStream stream)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;
  g_autoptr (GdlEvent) event = NULL;
  g_autoptr (GError) error = NULL;

  /* This may not be the borrower's thread. The legacy stream waits for every thread's own. */
  if (stream == PER_THREAD_STREAM)
    stream = NULL;
  /* An event would become part of the borrower's graph, and never happen. */
  if (stream != GST_DLPACK_NO_STREAM && !gdl_stream_is_capturing (self->device, stream) &&
      !gdl_event_record (self->device, stream, &event, &error))
    GST_WARNING ("a borrower's work cannot be waited for: %s", error->message);
  gdl_memory_add_event (memory, event);
  if (self->return_notify)
    self->return_notify (self->owner, event);
}

void
gdl_memory_set_copy_counter (GstMemory *memory, GdlCopyCounter *counter)
{
  GstDLPackMemory *self = (GstDLPackMemory *)memory;

  g_clear_pointer (&self->counter, gdl_copy_counter_unref);
  self->counter = gdl_copy_counter_ref (counter);
}

GdlCopyCounter *
gdl_memory_get_copy_counter (GstMemory *memory)
{
  return ((GstDLPackMemory *)memory)->counter;
}

void
gdl_memory_set_return_notify (GstMemory *memory, void (*notify) (gpointer owner, GdlEvent *event))
{
  ((GstDLPackMemory *)memory)->return_notify = notify;
}
