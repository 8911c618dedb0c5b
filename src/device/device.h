/* Devices, streams and events: one interface for the host and for CUDA.
 *
 * Every function is thread-safe, works in the device's primary context and leaves the calling
 * thread's current context as it was. On the host, work is done when the call returns: streams are
 * NULL, and so are events.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Devices live as long as the process, so that borrowed tensors can too. */
typedef struct GdlDevice GdlDevice;

/* A CUstream. NULL is the legacy default stream. */
typedef gpointer GdlStream;

/* A point in a stream's work; reference counted. NULL is an event that has happened. */
typedef struct GdlEvent GdlEvent;

typedef enum {
  GDL_SPACE_DEVICE, /* the device's own memory */
  GDL_SPACE_PINNED, /* host memory that kernels can address, through the same pointer */
} GdlSpace;

#define GDL_CUDA_AFTER_FORK \
  "CUDA cannot be used after a fork, where the parent has used it. Start workers with spawn."

GdlDevice *gdl_device_get_host (void);
GdlDevice *gdl_device_get_cuda (gint index, GError **error);
GdlDevice *gdl_device_from_dl (DLDevice device, GError **error);

/* @choice is `auto`, `cpu`, `cuda` or `cuda:N`. @reason (optional) says why, for `auto`. */
GdlDevice *gdl_device_choose (const gchar *choice, gchar **reason, GError **error);

gboolean gdl_device_is_cuda (const GdlDevice *device);
DLDevice gdl_device_to_dl (const GdlDevice *device);

/* `cpu` or `cuda:N`. */
const gchar *gdl_device_get_name (const GdlDevice *device);

/* Such as `NVIDIA H200`; empty for the host. */
const gchar *gdl_device_get_product (const GdlDevice *device);

/* Both are G_MAXSIZE on the host. */
void gdl_device_get_memory (GdlDevice *device, gsize *free_bytes, gsize *total_bytes);

/* The GstCudaContext around the primary context, the same object each time; NULL on the host. */
GstObject *gdl_device_get_gst_context (const GdlDevice *device);

/* Shares that context with stock elements; nothing on the host. Call it on the way from NULL to
 * READY. A decoder inside decodebin3 takes its context before it is linked, so only a context that
 * the bins remember can reach it. */
void gdl_context_offer (GstElement *element, GdlDevice *device);

/* TRUE where @query asked for the CUDA context and now has it. @device may be NULL. */
gboolean gdl_context_answer (GstElement *element, GdlDevice *device, GstQuery *query);

/* Brackets foreign code that needs, or may change, the current context. */
void gdl_device_enter (GdlDevice *device);
void gdl_device_leave (GdlDevice *device);

/* The same for a scope: g_autoptr (GdlEntered) entered = gdl_entered (device); */
typedef GdlDevice GdlEntered;
G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlEntered, gdl_device_leave)

static inline GdlEntered *
gdl_entered (GdlDevice *device)
{
  gdl_device_enter (device);
  return device;
}

/* Aligned to 256 bytes. Both can synchronise the device: in the steady state use a GdlPool. */
gpointer gdl_device_alloc (GdlDevice *device, GdlSpace space, gsize size, GError **error);
void gdl_device_free (GdlDevice *device, GdlSpace space, gpointer data);

/* Checks that @size bytes at @data, a foreign pointer, are memory that @device can address. */
gboolean gdl_device_check_pointer (GdlDevice *device, gconstpointer data, gsize size,
                                   GError **error);

/* The stream does not synchronise with the legacy default stream. Freed streams are kept for the
 * next caller, because frameworks and tensors that a model holds go on using their handles. */
gboolean gdl_stream_new (GdlDevice *device, GdlStream *stream, GError **error);
void gdl_stream_free (GdlDevice *device, GdlStream stream);

/* A stream for explicit copies, which lives as long as the device. */
GdlStream gdl_stream_get_shared (GdlDevice *device);

/* Whether work queued on @stream now would go into a graph and not run. */
gboolean gdl_stream_is_capturing (GdlDevice *device, GdlStream stream);

gboolean gdl_stream_wait (GdlDevice *device, GdlStream stream, GdlEvent *event, GError **error);

/* Sleeps until the work queued so far is done. */
gboolean gdl_stream_synchronize (GdlDevice *device, GdlStream stream, GError **error);

/* Queues a copy between any two address spaces. Frames and tensors go through a GdlCopyCounter
 * first. */
gboolean gdl_stream_copy (GdlDevice *device, GdlStream stream, gpointer to, gconstpointer from,
                          gsize size, GError **error);
gboolean gdl_stream_zero (GdlDevice *device, GdlStream stream, gpointer data, gsize size,
                          GError **error);

gboolean gdl_event_record (GdlDevice *device, GdlStream stream, GdlEvent **event, GError **error);

/* Costs an interrupt, and in return gdl_event_synchronize() wakes at once and does not poll. */
gboolean gdl_event_record_waking (GdlDevice *device, GdlStream stream, GdlEvent **event,
                                  GError **error);

GdlEvent *gdl_event_ref (GdlEvent *event);
void gdl_event_unref (GdlEvent *event);

/* An event on a failed device counts as done: nothing will run there any more. */
gboolean gdl_event_is_done (GdlEvent *event);

/* Sleeps; it does not spin. */
gboolean gdl_event_synchronize (GdlEvent *event, GError **error);

/* Calls @release (@data) once all @events have happened: at once where they have, and otherwise on
 * a thread of ours, so that the caller never blocks. Takes references of its own to the events. */
void gdl_release_after (GdlEvent *const *events, guint n_events, GDestroyNotify release,
                        gpointer data);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlEvent, gdl_event_unref)

/* As dlopen(), and then in Python's environment and in the CUDA Toolkit's usual places. */
gpointer gdl_toolkit_open_library (const gchar *name);

/* Fills @functions, a structure with a pointer for each of @names, which end with NULL. Gives the
 * first name that @library lacks, or NULL. The macros make the two from a list of functions. */
const gchar *gdl_library_find_functions (gpointer library, const gchar *const *names,
                                         gpointer functions);
#define GDL_FUNCTION_NAME(name) G_STRINGIFY (name),
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define GDL_FUNCTION_FIELD(name) __typeof__ (name) *name;
