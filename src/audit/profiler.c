/* Hearing from CUPTI of every copy that the driver makes.
 *
 * Activity records say what was copied, but arrive late and in another thread. API callbacks run in
 * the thread that asks for a copy or launches a graph. The correlation id joins the two.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/profiler.h"

#include "audit/cupti-library.h"

#include <string.h>

enum {
  BUFFER_SIZE = 1 << 20,
  CALLS_KEPT = 1 << 17,   /* at the least: far more than the records in undelivered buffers */
  MAX_CALLBACK_ID = 2048, /* the loaded CUPTI may know more functions than our headers do */
};

static const CUpti_ActivityKind activities[] = {
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
};

static GdlCupti cupti;
static CUpti_SubscriberHandle subscriber;
static const GdlCopyListener *listener;

/* Never held across a call into CUPTI. */
static GMutex lock;
static GHashTable *calls[2]; /* correlation id to GdlCopyOrigin: the newest, and those before */
static guint64 n_calls;      /* this and the next count from the start */
static guint64 n_records;

static void CUPTIAPI
on_call (void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
  const CUpti_CallbackData *call = data;

  if ((domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) ||
      call->callbackSite != CUPTI_API_ENTER)
    return;

  GdlCopyOrigin origin = gdl_origin_get ();
  g_mutex_lock (&lock);
  if (!calls[0] || g_hash_table_size (calls[0]) >= CALLS_KEPT) {
    g_clear_pointer (&calls[1], g_hash_table_unref);
    calls[1] = calls[0];
    calls[0] = g_hash_table_new_full (NULL, NULL, NULL, g_free);
  }
  g_hash_table_insert (calls[0], GUINT_TO_POINTER (call->correlationId),
                       g_memdup2 (&origin, sizeof origin));
  n_calls++;
  g_mutex_unlock (&lock);
}

static gboolean
find_origin (guint32 correlation, GdlCopyOrigin *origin)
{
  const GdlCopyOrigin *found = NULL;

  g_mutex_lock (&lock);
  for (gsize i = 0; i < G_N_ELEMENTS (calls) && calls[i] && !found; i++)
    found = g_hash_table_lookup (calls[i], GUINT_TO_POINTER (correlation));
  if (found)
    *origin = *found;
  g_mutex_unlock (&lock);
  return found != NULL;
}

static GdlDirection
get_direction (guint8 kind)
{
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return GDL_DIRECTION_UPLOAD;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return GDL_DIRECTION_DOWNLOAD;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA:
      return GDL_DIRECTION_DEVICE;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return GDL_DIRECTION_HOST;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return GDL_DIRECTION_PEER;
    default:
      return GDL_DIRECTION_UNKNOWN;
  }
}

/* Records are read as CUDA 12.0 lays them out: later versions only add fields at the end. */
static void
read_record (const CUpti_Activity *record)
{
  /* A copy of unknown origin is not excused as start-up. */
  GdlDriverCopy copy = {.origin = {.name = g_intern_static_string ("unknown"), .running = TRUE}};

  if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const CUpti_ActivityMemcpy5 *local = (gconstpointer)record;

    copy.direction = get_direction (local->copyKind);
    copy.size = local->bytes;
    copy.in_graph = local->graphId != 0;
    if (!find_origin (local->correlationId, &copy.origin))
      find_origin (local->runtimeCorrelationId, &copy.origin);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    const CUpti_ActivityMemcpyPtoP4 *peer = (gconstpointer)record;

    copy.direction = GDL_DIRECTION_PEER;
    copy.size = peer->bytes;
    copy.in_graph = peer->graphId != 0;
    find_origin (peer->correlationId, &copy.origin);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const CUpti_ActivityKernel9 *kernel = (gconstpointer)record;

    /* The driver may run a graph's copy as a kernel of its own, such as `memcpy32_post`. */
    if (!kernel->graphId || !kernel->name || !g_str_has_prefix (kernel->name, "memcpy"))
      return;
    copy.direction = GDL_DIRECTION_DEVICE;
    copy.in_graph = TRUE;
    find_origin (kernel->correlationId, &copy.origin);
  } else {
    return;
  }
  listener->copied (&copy);
}

static void
report_dropped (void)
{
  size_t dropped = 0;

  if (cupti.get_dropped_records (NULL, 0, &dropped) == CUPTI_SUCCESS && dropped)
    listener->lost (dropped);
}

/* malloc aligns to more than the 8 bytes that CUPTI needs. */
static void CUPTIAPI
give_buffer (uint8_t **buffer, size_t *size, size_t *max_records)
{
  *buffer = g_malloc0 (BUFFER_SIZE);
  *size = BUFFER_SIZE;
  *max_records = 0;
}

static void CUPTIAPI
take_buffer (CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
  CUpti_Activity *record = NULL;
  CUptiResult result = CUPTI_ERROR_MAX_LIMIT_REACHED;
  guint64 count = 0;

  while (used && (result = cupti.get_next_record (buffer, used, &record)) == CUPTI_SUCCESS) {
    read_record (record);
    count++;
  }
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED)
    listener->lost (1);
  report_dropped ();
  g_free (buffer);

  g_mutex_lock (&lock);
  n_records += count;
  g_mutex_unlock (&lock);
}

static gboolean
check (CUptiResult result, GError **error)
{
  const gchar *name = NULL;

  if (result == CUPTI_SUCCESS)
    return TRUE;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return gdl_fail (error, GST_DLPACK_ERROR_DEVICE,
                     "Copies cannot be audited: another profiler holds CUPTI. Run without Nsight, "
                     "compute-sanitizer, cuda-gdb or a framework's profiler.");
  cupti.get_result_string (result, &name);
  return gdl_fail (error, GST_DLPACK_ERROR_DEVICE,
                   "Copies cannot be audited: CUPTI reported %s. Check that this user may profile "
                   "the GPU, or set GST_DLPACK_CUPTI to a libcupti.so that suits the driver.",
                   name ? name : "an unknown error");
}

/* By name, since there are dozens of these functions and each release adds some. */
static void
watch_calls (CUpti_CallbackDomain domain)
{
  for (guint32 id = 1; id < MAX_CALLBACK_ID; id++) {
    const gchar *name = NULL;

    if (cupti.get_callback_name (domain, id, &name) != CUPTI_SUCCESS || !name)
      continue;
    if (g_str_has_prefix (name, "cuMemcpy") || g_str_has_prefix (name, "cudaMemcpy") ||
        strstr (name, "GraphLaunch"))
      cupti.enable_callback (TRUE, subscriber, domain, id);
  }
}

gboolean
gdl_profiler_start (const GdlCopyListener *copy_listener, GError **error)
{
  if (!cupti.subscribe && !gdl_cupti_load (&cupti, error))
    return FALSE;
  /* Subscribing comes first: it is how CUPTI's clients find out about each other. */
  if (!check (cupti.subscribe (&subscriber, on_call, NULL), error))
    return FALSE;

  listener = copy_listener;
  watch_calls (CUPTI_CB_DOMAIN_DRIVER_API);
  watch_calls (CUPTI_CB_DOMAIN_RUNTIME_API);
  gboolean started = check (cupti.register_callbacks (give_buffer, take_buffer), error);
  for (gsize i = 0; i < G_N_ELEMENTS (activities) && started; i++)
    started = check (cupti.enable (activities[i]), error);
  if (!started)
    gdl_profiler_stop ();
  return started;
}

/* It is forced, since only timestamps can be missing from a record and we need none. Waiting for
 * the device instead would break any graph that another thread is capturing. */
void
gdl_profiler_flush (void)
{
  g_mutex_lock (&lock);
  guint64 asked = n_calls;
  g_mutex_unlock (&lock);

  if (cupti.flush_all (CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != CUPTI_SUCCESS)
    listener->lost (1);
  report_dropped ();

  /* A CUPTI that does not suit the driver can accept everything and record nothing. */
  g_mutex_lock (&lock);
  gboolean silent = asked > 0 && n_records == 0;
  g_mutex_unlock (&lock);
  if (silent)
    listener->lost (asked);
}

void
gdl_profiler_stop (void)
{
  for (gsize i = 0; i < G_N_ELEMENTS (activities); i++)
    cupti.disable (activities[i]);
  /* Nothing of ours may be left for the next client's callbacks to receive. */
  cupti.flush_all (CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cupti.unsubscribe (subscriber);

  g_mutex_lock (&lock);
  g_clear_pointer (&calls[0], g_hash_table_unref);
  g_clear_pointer (&calls[1], g_hash_table_unref);
  n_calls = n_records = 0;
  g_mutex_unlock (&lock);
}
