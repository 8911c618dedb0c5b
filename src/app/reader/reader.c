/* GstDLPackReader: the properties, and the start and the end of a reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/options.h"
#include "app/reader/schedule.h"
#include "common/property.h"

#define SETTINGS (GDL_SETTINGS_DEVICE | GDL_SETTINGS_PREPROCESS)

/* Enough to keep the seven decoders of the largest GPUs busy while some files open and close. */
#define AUTOMATIC_MAX_OPEN 16

enum {
  PROP_SOURCES = GDL_READER_N_OPTIONS,
  PROP_STATS,
  PROP_FIRST_SETTING,
};

struct _GstDLPackReader {
  GObject parent;
  GAsyncQueue *warnings;

  GMutex lock;                          /* guards what follows */
  GValue options[GDL_READER_N_OPTIONS]; /* by property id */
  GdlSettings *settings;
  GdlSourceList sources; /* this and the next are constant once there is a schedule */
  GdlReading reading;
  GdlSchedule *schedule;
  gboolean ended;
  gint failed_source;
};

G_DEFINE_FINAL_TYPE (GstDLPackReader, gst_dlpack_reader, G_TYPE_OBJECT)

GstDLPackReader *
gst_dlpack_reader_new (const gchar *const *sources)
{
  return g_object_new (GST_TYPE_DLPACK_READER, "sources", sources, NULL);
}

gboolean
gst_dlpack_reader_check_process (GstDLPackReader *self, GError **error)
{
  g_return_val_if_fail (GST_IS_DLPACK_READER (self), FALSE);
  return gdl_reading_check_process (&self->reading, error);
}

/* NULL in a forked child. */
static GMutexLocker *
lock (GstDLPackReader *self, GError **error)
{
  return gdl_reading_check_process (&self->reading, error) ? g_mutex_locker_new (&self->lock)
                                                           : NULL;
}

/* Called with the lock. */
static gboolean
check_not_started (GstDLPackReader *self, const gchar *name, GError **error)
{
  return !self->schedule ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "%s cannot change once the reader has started. Set it before the start.", name);
}

/* Called with the lock. */
static void
store_property (GstDLPackReader *self, GParamSpec *spec, const GValue *value)
{
  const guint id = spec->param_id;

  if (id < PROP_SOURCES) {
    g_value_unset (&self->options[id]);
    g_value_copy (value, g_value_init (&self->options[id], spec->value_type));
  } else if (id == PROP_SOURCES) {
    self->sources.locations = g_value_dup_boxed (value);
  } else {
    gdl_settings_set_value (self->settings, spec->name, value);
  }
}

gboolean
gst_dlpack_reader_configure (GstDLPackReader *self, const gchar *name, const gchar *text,
                             GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  g_auto (GValue) value = G_VALUE_INIT;
  GParamSpec *spec;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self) && name && text, FALSE);
  locker = lock (self, error);
  if (!locker || !check_not_started (self, name, error))
    return FALSE;
  spec = g_object_class_find_property (G_OBJECT_GET_CLASS (self), name);
  if (!spec || spec->param_id >= PROP_SOURCES)
    return gdl_settings_set_text (self->settings, SETTINGS, name, text, error);
  if (!gdl_property_parse (spec, text, &value, error))
    return FALSE;
  store_property (self, spec, &value);
  return TRUE;
}

gboolean
gst_dlpack_reader_set_stream (GstDLPackReader *self, guint source, GInputStream *stream,
                              GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self) && G_IS_INPUT_STREAM (stream), FALSE);
  locker = lock (self, error);
  if (!locker || !check_not_started (self, "A source", error))
    return FALSE;
  g_hash_table_insert (self->sources.streams, GUINT_TO_POINTER (source), g_object_ref (stream));
  return TRUE;
}

static gboolean
check_can_start (GstDLPackReader *self, GError **error)
{
  if (self->schedule || self->ended)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "A reader starts only once. Make a new one.");
  if (!self->sources.locations || !self->sources.locations[0])
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The list of sources is empty. Give at least one path or URI.");
  return TRUE;
}

static guint
get_count (const GstDLPackReader *self, GdlReaderOption option)
{
  return g_value_get_uint (&self->options[option]);
}

/* Even an empty share has a worker, which ends the reading. */
static guint
settle_max_open (GstDLPackReader *self)
{
  guint max_open = get_count (self, GDL_READER_MAX_OPEN);

  if (max_open == 0)
    max_open = gdl_device_is_cuda (self->reading.device)
                   ? AUTOMATIC_MAX_OPEN
                   : MIN (g_get_num_processors (), AUTOMATIC_MAX_OPEN);
  return MIN (max_open, MAX (self->sources.order->len, 1));
}

static void
keep_warning (gpointer self, const gchar *text)
{
  g_async_queue_push (GST_DLPACK_READER (self)->warnings, g_strdup (text));
}

gboolean
gst_dlpack_reader_start (GstDLPackReader *self, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  GdlReading *reading;
  guint max_open, rows, depth;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), FALSE);
  locker = lock (self, error);
  reading = &self->reading;
  if (!locker || !check_can_start (self, error) ||
      !gdl_reader_options_settle (self->options, reading, error))
    return FALSE;
  g_clear_pointer (&self->sources.order, g_array_unref);
  self->sources.order = gdl_reader_options_order (self->options, reading,
                                                  g_strv_length (self->sources.locations), error);
  if (!self->sources.order ||
      !gdl_reading_open (reading, self->settings, "The reader", keep_warning, self, error))
    return FALSE;

  max_open = settle_max_open (self);
  rows = get_count (self, GDL_READER_BATCH);
  /* A source that is writing a clip occupies a row, and all open sources should have one. */
  depth = get_count (self, GDL_READER_PREFETCH) + (reading->clip ? (max_open - 1) / rows : 0);
  reading->skips_broken &= self->sources.order->len > 1;
  reading->batcher = gdl_batcher_new (reading->device, rows, reading->clip, depth);
  self->schedule = gdl_schedule_new (reading, &self->sources, max_open);
  return TRUE;
}

static GdlSchedule *
get_schedule (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = lock (self, NULL);

  return locker ? self->schedule : NULL;
}

GstDLPackBatch *
gst_dlpack_reader_next (GstDLPackReader *self, GstClockTime timeout, GError **error)
{
  GError *failure = NULL;
  GstDLPackBatch *batch;
  gboolean ended;

  if (!gst_dlpack_reader_check_process (self, error))
    return NULL;
  g_return_val_if_fail (get_schedule (self), NULL);
  batch = gdl_batcher_pop (self->reading.batcher, timeout, &ended, &failure);
  if (!ended)
    return batch;

  g_mutex_lock (&self->lock);
  if (failure)
    g_propagate_error (error, failure);
  else if (!self->ended)
    self->failed_source = gdl_schedule_get_failure (self->schedule, error);
  self->ended = TRUE;
  g_mutex_unlock (&self->lock);
  return NULL;
}

gboolean
gst_dlpack_reader_has_ended (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), TRUE);
  locker = lock (self, NULL);
  return !locker || self->ended;
}

gint
gst_dlpack_reader_get_failed_source (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), -1);
  locker = lock (self, NULL);
  return locker ? self->failed_source : -1;
}

gchar *
gst_dlpack_reader_pop_warning (GstDLPackReader *self)
{
  return gst_dlpack_reader_check_process (self, NULL) ? g_async_queue_try_pop (self->warnings)
                                                      : NULL;
}

GstStructure *
gst_dlpack_reader_pop_report (GstDLPackReader *self)
{
  GdlSchedule *schedule;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), NULL);
  schedule = get_schedule (self);
  return schedule ? gdl_schedule_pop_report (schedule) : NULL;
}

void
gst_dlpack_reader_stop (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_if_fail (GST_IS_DLPACK_READER (self));
  locker = lock (self, NULL);
  if (!locker)
    return;
  self->ended = TRUE;
  if (self->schedule)
    gdl_schedule_stop (self->schedule);
  g_clear_pointer (&self->reading.transfer, gdl_transfer_free);
}

static GstStructure *
make_stats (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = lock (self, NULL);
  GstStructure *stats = gst_structure_new_empty ("dlpack-stats");

  if (!locker || !self->schedule)
    return stats;
  gdl_copy_counter_describe (self->reading.counter, stats);
  gdl_schedule_describe (self->schedule, stats);
  gdl_batcher_describe (self->reading.batcher, stats);
  gst_structure_set (stats, "device", G_TYPE_STRING, gdl_device_get_name (self->reading.device),
                     NULL);
  return stats;
}

static void
gst_dlpack_reader_set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackReader *self = GST_DLPACK_READER (object);
  g_autoptr (GError) error = NULL;
  GMutexLocker *locker = lock (self, &error);

  if (locker && check_not_started (self, spec->name, &error))
    store_property (self, spec, value);
  g_clear_pointer (&locker, g_mutex_locker_free);
  if (error)
    g_warning ("%s", error->message);
}

static void
gst_dlpack_reader_get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackReader *self = GST_DLPACK_READER (object);
  /* A forked child may read the others with no lock: they are constant once it has started. */
  g_autoptr (GMutexLocker) locker = id == PROP_STATS ? NULL : lock (self, NULL);

  if (id < PROP_SOURCES)
    g_value_copy (&self->options[id], value);
  else if (id == PROP_SOURCES)
    g_value_set_boxed (value, self->sources.locations);
  else if (id == PROP_STATS)
    g_value_take_boxed (value, make_stats (self));
  else
    gdl_settings_get_value (self->settings, spec->name, value);
}

static void
clear (GstDLPackReader *self)
{
  g_clear_pointer (&self->schedule, gdl_schedule_free);
  gdl_reading_clear (&self->reading);
  g_async_queue_unref (self->warnings);
  gdl_settings_free (self->settings);
  for (guint id = 0; id < GDL_READER_N_OPTIONS; id++)
    g_value_unset (&self->options[id]);
  g_strfreev (self->sources.locations);
  g_hash_table_unref (self->sources.streams);
  g_clear_pointer (&self->sources.order, g_array_unref);
  g_mutex_clear (&self->lock);
}

static void
gst_dlpack_reader_finalize (GObject *object)
{
  if (gst_dlpack_reader_check_process (GST_DLPACK_READER (object), NULL))
    clear (GST_DLPACK_READER (object));
  G_OBJECT_CLASS (gst_dlpack_reader_parent_class)->finalize (object);
}

static void
gst_dlpack_reader_class_init (GstDLPackReaderClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);

  object_class->set_property = gst_dlpack_reader_set_property;
  object_class->get_property = gst_dlpack_reader_get_property;
  object_class->finalize = gst_dlpack_reader_finalize;

  gdl_reader_options_install (object_class);
  g_object_class_install_property (
      object_class, PROP_SOURCES,
      g_param_spec_boxed ("sources", NULL, "The paths or URIs to read", G_TYPE_STRV,
                          G_PARAM_READWRITE | G_PARAM_CONSTRUCT_ONLY | G_PARAM_STATIC_STRINGS));
  g_object_class_install_property (
      object_class, PROP_STATS,
      g_param_spec_boxed ("stats", NULL, "Frames, batches, sources and copies, once it has started",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
  gdl_settings_install (object_class, SETTINGS, PROP_FIRST_SETTING);
}

static void
gst_dlpack_reader_init (GstDLPackReader *self)
{
  self->warnings = g_async_queue_new_full (g_free);
  self->sources.streams = g_hash_table_new_full (NULL, NULL, NULL, g_object_unref);
  self->settings = gdl_settings_new ();
  self->failed_source = -1;
  g_mutex_init (&self->lock);
}
