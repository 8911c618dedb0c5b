/* The inside of GstDLPackMemory. Its public functions are in <gst/dlpack/dlpack-memory.h>.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "device/device.h"
#include "tensor/shape.h"

/* A tensor and its name, which is interned. */
typedef struct {
  const gchar *name;
  GstMemory *memory;
} GdlNamedTensor;

/* Wraps a tensor that is known to be sound. @release (@owner) runs once the last reference is gone
 * and all work on the tensor has finished. */
GstMemory *gdl_memory_new (GdlDevice *device, const DLTensor *tensor, GstMemoryFlags flags,
                           gpointer owner, GDestroyNotify release);

/* Rows @first to @first + @count of the first dimension, in place. The slice keeps @parent alive.
 */
GstMemory *gdl_memory_slice (GstMemory *parent, gint64 first, gint64 count);

/* Compact @parts, one after the other along their first dimension. Neighbouring slices are joined
 * in place; other parts are copied, which the first one's counter admits for @cause. */
GstMemory *gdl_memory_join (GstMemory *const *parts, guint n_parts, const gchar *cause,
                            GError **error);

/* The memory that @memory is a slice of, or NULL. */
GstMemory *gdl_memory_get_whole (GstMemory *memory);

/* The bytes from the first element to the end of the last. FALSE where that overflows. */
gboolean gdl_tensor_get_span (const DLTensor *tensor, gsize *span);

/* A compact copy on @device, admitted by @counter for @cause. */
GstMemory *gdl_memory_copy_to (GstMemory *memory, GdlDevice *device, GdlCopyCounter *counter,
                               const gchar *cause, GError **error);

GdlDevice *gdl_memory_get_device (GstMemory *memory);

/* Later readers, and the reuse of the memory, wait for @event. */
void gdl_memory_add_event (GstMemory *memory, GdlEvent *event);

/* The same for the work queued on @stream so far. */
gboolean gdl_memory_add_work (GstMemory *memory, GdlStream stream, GError **error);

/* The counter that admits the download when the memory is mapped for the CPU. Set it before the
 * memory is shared. */
void gdl_memory_set_copy_counter (GstMemory *memory, GdlCopyCounter *counter);
GdlCopyCounter *gdl_memory_get_copy_counter (GstMemory *memory);

/* For an owner that shares its bytes with others, such as a frame: @notify gets the event behind
 * the work of each borrower that releases the tensor. Set it before the memory is shared. */
void gdl_memory_set_return_notify (GstMemory *memory,
                                   void (*notify) (gpointer owner, GdlEvent *event));

/* A borrower on @stream is finished with the tensor, apart from the work that it has queued. */
void gdl_memory_return (GstMemory *memory, GdlStream stream);
