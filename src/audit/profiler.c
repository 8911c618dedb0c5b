/* Hearing from CUPTI of every copy that the driver makes.
 *
 * Activity records say what was copied, but arrive late and in another thread. API callbacks run in
 * the thread that asks for a copy or launches a graph. The correlation id joins the two.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/profiler.h"

#include "device/device.h"

#include <cupti_activity.h>
#include <dlfcn.h>
#include <string.h>

#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13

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

/* clang-format off */
#define CUPTI_FUNCTIONS(X) \
  X (cuptiGetResultString) X (cuptiSubscribe) X (cuptiUnsubscribe) X (cuptiGetCallbackName) \
  X (cuptiEnableCallback) X (cuptiActivityRegisterCallbacks) X (cuptiActivityEnable) \
  X (cuptiActivityDisable) X (cuptiActivityFlushAll) X (cuptiActivityGetNextRecord) \
  X (cuptiActivityGetNumDroppedRecords)
/* clang-format on */

typedef struct {
  CUPTI_FUNCTIONS (GDL_FUNCTION_FIELD)
} Cupti;

static Cupti cupti;
static CUpti_SubscriberHandle subscriber;
static const GdlCopyListener *listener;

/* Never held across a call into CUPTI. */
static GMutex lock;
static GHashTable *calls[2]; /* correlation id to GdlCopyOrigin: the newest, and those before */
static guint64 n_calls;      /* this and the next count from the start */
static guint64 n_records;

/* The newest major version of CUDA that the driver runs, or 0. */
static gint
start_driver (GError **error)
{
  gpointer driver = dlopen ("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  __typeof__ (cuInit) *init = driver ? dlsym (driver, "cuInit") : NULL;
  __typeof__ (cuDriverGetVersion) *get_version =
      driver ? dlsym (driver, "cuDriverGetVersion") : NULL;
  gint version = 0;

  if (!init || !get_version)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "Copies cannot be audited: the CUDA driver is not installed. Run this on a "
                     "machine with an NVIDIA GPU.");
  CUresult result = init (0);
  if (result != CUDA_SUCCESS || get_version (&version) != CUDA_SUCCESS || version < 1000)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "Copies cannot be audited: the CUDA driver did not start (error %d). Check "
                     "nvidia-smi and CUDA_VISIBLE_DEVICES.",
                     result);
  return version / 1000;
}

static gpointer
open_library (gint driver_major, GError **error)
{
  const gchar *named = g_getenv ("GST_DLPACK_CUPTI");
  gpointer library = NULL;

  if (named && *named) {
    if (!(library = dlopen (named, RTLD_NOW | RTLD_LOCAL)))
      gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                "Copies cannot be audited: %s. Set GST_DLPACK_CUPTI to the path of libcupti.so.",
                dlerror ());
    return library;
  }

  /* Two copies of CUPTI in one process get in each other's way, so one already loaded wins. */
  for (gint pass = 0; pass < 2; pass++) {
    for (gint major = MIN (driver_major, NEWEST_MAJOR); major >= OLDEST_MAJOR; major--) {
      g_autofree gchar *name = g_strdup_printf ("libcupti.so.%d", major);

      if ((library =
               pass ? gdl_toolkit_open_library (name) : dlopen (name, RTLD_NOW | RTLD_NOLOAD)))
        return library;
    }
  }
  gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
            "Copies cannot be audited: no CUPTI was found for this driver, which runs CUDA %d. "
            "Install the CUDA Toolkit (12 or 13) or the nvidia-cuda-cupti wheel, or set "
            "GST_DLPACK_CUPTI to the path of libcupti.so.",
            driver_major);
  return NULL;
}

/* Initialises the driver, without making a context, and loads a CUPTI that suits it, for good. */
static gboolean
load_cupti (GError **error)
{
  gint driver_major = start_driver (error);
  gpointer library = driver_major ? open_library (driver_major, error) : NULL;
  Cupti loaded;
  static const gchar *const names[] = {CUPTI_FUNCTIONS (GDL_FUNCTION_NAME) NULL};
  const gchar *missing;

  if (!library)
    return FALSE;
  if ((missing = gdl_library_find_functions (library, names, &loaded)))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "Copies cannot be audited: the library taken for CUPTI lacks %s. Set "
                     "GST_DLPACK_CUPTI to the path of libcupti.so from CUDA 12 or 13.",
                     missing);
  cupti = loaded;
  return TRUE;
}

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

  if (cupti.cuptiActivityGetNumDroppedRecords (NULL, 0, &dropped) == CUPTI_SUCCESS && dropped)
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

  while (used &&
         (result = cupti.cuptiActivityGetNextRecord (buffer, used, &record)) == CUPTI_SUCCESS) {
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
  cupti.cuptiGetResultString (result, &name);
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

    if (cupti.cuptiGetCallbackName (domain, id, &name) != CUPTI_SUCCESS || !name)
      continue;
    if (g_str_has_prefix (name, "cuMemcpy") || g_str_has_prefix (name, "cudaMemcpy") ||
        strstr (name, "GraphLaunch"))
      cupti.cuptiEnableCallback (TRUE, subscriber, domain, id);
  }
}

gboolean
gdl_profiler_start (const GdlCopyListener *copy_listener, GError **error)
{
  if (!cupti.cuptiSubscribe && !load_cupti (error))
    return FALSE;
  /* Subscribing comes first: it is how CUPTI's clients find out about each other. */
  if (!check (cupti.cuptiSubscribe (&subscriber, on_call, NULL), error))
    return FALSE;

  listener = copy_listener;
  watch_calls (CUPTI_CB_DOMAIN_DRIVER_API);
  watch_calls (CUPTI_CB_DOMAIN_RUNTIME_API);
  gboolean started = check (cupti.cuptiActivityRegisterCallbacks (give_buffer, take_buffer), error);
  for (gsize i = 0; i < G_N_ELEMENTS (activities) && started; i++)
    started = check (cupti.cuptiActivityEnable (activities[i]), error);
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

  if (cupti.cuptiActivityFlushAll (CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != CUPTI_SUCCESS)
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
    cupti.cuptiActivityDisable (activities[i]);
  /* Nothing of ours may be left for the next client's callbacks to receive. */
  cupti.cuptiActivityFlushAll (CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cupti.cuptiUnsubscribe (subscriber);

  g_mutex_lock (&lock);
  g_clear_pointer (&calls[0], g_hash_table_unref);
  g_clear_pointer (&calls[1], g_hash_table_unref);
  n_calls = n_records = 0;
  g_mutex_unlock (&lock);
}
