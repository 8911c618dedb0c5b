/* GstDLPackMemory: a DLPack tensor as GstMemory, and its import and export.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack-core.h>

G_BEGIN_DECLS

/**
 * SECTION:dlpack-memory
 *
 * Every function here is thread-safe and leaves the thread's current CUDA context as it was.
 *
 * A `stream` is a `CUstream` or `cudaStream_t` of the device's primary context; %NULL is the legacy
 * default stream. It is ignored for host memory. A stream named at export, or given to
 * gst_dlpack_memory_record_stream(), must exist until the tensor is released.
 */

/**
 * GST_DLPACK_NO_STREAM: (skip)
 *
 * In place of a stream. On import: the data is complete already. On export: order nothing; the
 * caller does that with gst_dlpack_memory_wait() and gst_dlpack_memory_record_stream().
 */
#define GST_DLPACK_NO_STREAM ((gpointer)G_MAXSIZE)

/**
 * gst_is_dlpack_memory:
 * @memory: any memory
 *
 * Returns: whether @memory is a tensor of this library
 */
GST_DLPACK_API gboolean gst_is_dlpack_memory (GstMemory *memory);

/**
 * gst_dlpack_memory_get_tensor: (skip)
 * @memory: a DLPack memory
 *
 * Describes the tensor. Strides are always filled and `byte_offset` is 0. Nothing is ordered: to
 * use the data, export it.
 *
 * Returns: (transfer none): valid for as long as @memory
 */
GST_DLPACK_API const DLTensor *gst_dlpack_memory_get_tensor (GstMemory *memory);

/**
 * gst_dlpack_memory_new_wrapped: (skip)
 * @tensor: the pointer, device, type, shape and strides (%NULL for compact); the struct is copied
 * @flags: %GST_MEMORY_FLAG_READONLY or 0
 * @stream: the stream whose queued work produces the data
 * @owner: passed to @release
 * @release: (nullable): called exactly once, on any thread, when no queued work uses the data any
 *   more; also on failure
 * @error: return location for an error
 *
 * Returns: (transfer full) (nullable): memory over the caller's pointer, with no copy
 */
GST_DLPACK_API GstMemory *gst_dlpack_memory_new_wrapped (const DLTensor *tensor,
                                                         GstMemoryFlags flags, gpointer stream,
                                                         gpointer owner, GDestroyNotify release,
                                                         GError **error);

/**
 * gst_dlpack_memory_import: (skip)
 * @managed: (transfer full): its deleter runs exactly once, also on failure
 * @stream: the stream whose queued work produces the data
 * @error: return location for an error
 *
 * Returns: (transfer full) (nullable): memory over the foreign tensor, with no copy
 */
GST_DLPACK_API GstMemory *gst_dlpack_memory_import (DLManagedTensorVersioned *managed,
                                                    gpointer stream, GError **error);

/**
 * gst_dlpack_memory_import_legacy: (skip)
 * @managed: (transfer full): its deleter runs exactly once, also on failure
 * @stream: the stream whose queued work produces the data
 * @error: return location for an error
 *
 * Returns: (transfer full) (nullable): memory over the foreign tensor, with no copy
 */
GST_DLPACK_API GstMemory *gst_dlpack_memory_import_legacy (DLManagedTensor *managed,
                                                           gpointer stream, GError **error);

/**
 * gst_dlpack_memory_export: (skip)
 * @memory: a DLPack memory
 * @stream: the consumer's stream
 * @error: return location for an error
 *
 * Lends the tensor. @stream is made to wait for the producer. The tensor stays valid until its
 * deleter is called, even after the pipeline is gone, and its memory is reused only after the work
 * queued on @stream up to that call.
 *
 * Returns: (transfer full) (nullable): release it with its `deleter`, on any thread
 */
GST_DLPACK_API DLManagedTensorVersioned *gst_dlpack_memory_export (GstMemory *memory,
                                                                   gpointer stream, GError **error);

/**
 * gst_dlpack_memory_export_legacy: (skip)
 * @memory: a DLPack memory
 * @stream: the consumer's stream
 * @error: return location for an error
 *
 * As gst_dlpack_memory_export(), for consumers older than DLPack 1.0. This form cannot carry the
 * read-only flag.
 *
 * Returns: (transfer full) (nullable): release it with its `deleter`, on any thread
 */
GST_DLPACK_API DLManagedTensor *gst_dlpack_memory_export_legacy (GstMemory *memory, gpointer stream,
                                                                 GError **error);

/**
 * gst_dlpack_memory_wait:
 * @memory: a DLPack memory
 * @stream: (nullable): the stream that shall wait, or %GST_DLPACK_NO_STREAM to block the caller
 * @error: return location for an error
 *
 * Waits for the producer, and for borrowers that have released the tensor.
 *
 * Returns: whether the wait succeeded
 */
GST_DLPACK_API gboolean gst_dlpack_memory_wait (GstMemory *memory, gpointer stream, GError **error);

/**
 * gst_dlpack_memory_record_stream:
 * @memory: a DLPack memory
 * @stream: (nullable): a stream that uses the data
 *
 * Delays the reuse of @memory, after its last reference is gone, until the work queued on @stream
 * by then has finished. For streams other than the one named at export.
 */
GST_DLPACK_API void gst_dlpack_memory_record_stream (GstMemory *memory, gpointer stream);

/**
 * gst_dlpack_memory_get_row:
 * @memory: a DLPack memory
 * @row: a place in its first dimension
 *
 * Returns: (transfer full) (nullable): that row in place, without the first dimension, or %NULL
 *   where there is no such row. It keeps @memory alive.
 */
GST_DLPACK_API GstMemory *gst_dlpack_memory_get_row (GstMemory *memory, guint row);

/**
 * gst_dlpack_memory_copy:
 * @memory: a DLPack memory
 * @device: (nullable): where the copy goes, `cpu` or `cuda:N`; %NULL for where @memory is
 * @error: return location for an error
 *
 * An explicit, counted copy, for a consumer that cannot take pitched rows or is on another device.
 *
 * Returns: (transfer full) (nullable): a compact, writable tensor
 */
GST_DLPACK_API GstMemory *gst_dlpack_memory_copy (GstMemory *memory, const gchar *device,
                                                  GError **error);

/**
 * gst_dlpack_buffer_add_tensor:
 * @buffer: a writable buffer
 * @name: the tensor's id in `GstTensorMeta`
 * @memory: (transfer full): a compact DLPack memory; released on failure too
 * @error: return location for an error
 *
 * Returns: whether the tensor was attached
 */
GST_DLPACK_API gboolean gst_dlpack_buffer_add_tensor (GstBuffer *buffer, const gchar *name,
                                                      GstMemory *memory, GError **error);

/**
 * gst_dlpack_buffer_get_tensor:
 * @buffer: a buffer
 * @name: a tensor's name, or `element.name` to choose among tensors of one name; otherwise the one
 *   attached last is taken
 * @error: return location for an error
 *
 * Tensors that stock elements attached, in system memory, are found too. Where only the frame's
 * objects have such tensors, as after `regions`, they are joined along their first dimension: in
 * place if they ran in one batch, and otherwise as a counted copy.
 *
 * Returns: (transfer full) (nullable): a DLPack memory, which does not keep the frame alive
 */
GST_DLPACK_API GstMemory *gst_dlpack_buffer_get_tensor (GstBuffer *buffer, const gchar *name,
                                                        GError **error);

/**
 * gst_dlpack_buffer_list_tensors:
 * @buffer: a buffer
 *
 * Returns: (transfer full): a name for each tensor, in the order of attachment. A tensor whose name
 *   a later one took is listed as `element.name`.
 */
GST_DLPACK_API gchar **gst_dlpack_buffer_list_tensors (GstBuffer *buffer);

G_END_DECLS
