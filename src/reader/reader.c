/* GstDLPackReader: the properties, and the start and the end of a reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/recipe.h"
#include "reader/schedule.h"

#include <math.h>

#define SETTINGS (GDL_SETTINGS_DEVICE | GDL_SETTINGS_PREPROCESS)
#define MAX_FRAMES_IN_BATCH 65536
#define MAX_OPEN 1024
#define MAX_PREFETCH 1024
#define MAX_FPS 1000

/* Enough to keep the seven decoders of the largest GPUs busy while some files open and close. */
#define AUTOMATIC_MAX_OPEN 16

enum {
  PROP_BATCH = 1,
  PROP_CLIP,
  PROP_EVERY,
  PROP_MAX_OPEN,
  PROP_PREFETCH,
  PROP_SOURCES, /* the first that is not a count */
  PROP_ON_ERROR,
  PROP_MAX_FPS,
  PROP_KEYFRAMES_ONLY,
  PROP_STATS,
  PROP_FIRST_SETTING,
};

typedef enum {
  ON_ERROR_SKIP,
  ON_ERROR_FAIL,
} OnError;

struct _GstDLPackReader {
  GObject parent;
  GstElement *herald; /* the ledger posts its warnings on an element's bus */

  GMutex lock; /* guards what follows */
  gchar **sources;
  guint counts[PROP_SOURCES]; /* by property id */
  OnError on_error;
  gdouble max_fps;
  gboolean keyframes_only;
  GdlSettings *settings;
  GdlReading reading; /* constant once there is a schedule */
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

  if (id < PROP_SOURCES)
    self->counts[id] = g_value_get_uint (value);
  else if (id == PROP_SOURCES)
    self->sources = g_value_dup_boxed (value);
  else if (id == PROP_ON_ERROR)
    self->on_error = g_value_get_enum (value);
  else if (id == PROP_MAX_FPS)
    self->max_fps = g_value_get_double (value);
  else if (id == PROP_KEYFRAMES_ONLY)
    self->keyframes_only = g_value_get_boolean (value);
  else
    gdl_settings_set_value (self->settings, spec->name, value);
}

static gboolean
configure_policy (GstDLPackReader *self, GParamSpec *spec, const gchar *text, GError **error)
{
  g_auto (GValue) value = G_VALUE_INIT;
  const gchar *allowed = G_IS_PARAM_SPEC_ENUM (spec)      ? "skip or fail"
                         : G_IS_PARAM_SPEC_BOOLEAN (spec) ? "true or false"
                                                          : "frames a second, or 0 for all";

  if (!gst_value_deserialize (g_value_init (&value, spec->value_type), text) ||
      g_param_value_validate (spec, &value) ||
      (G_VALUE_HOLDS_DOUBLE (&value) && isnan (g_value_get_double (&value))))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "'%s' is not a value of %s. Give %s.", text,
                     spec->name, allowed);
  store_property (self, spec, &value);
  return TRUE;
}

gboolean
gst_dlpack_reader_configure (GstDLPackReader *self, const gchar *name, const gchar *text,
                             GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  g_auto (GValue) value = G_VALUE_INIT;
  GParamSpec *spec;
  guint64 count;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self) && name && text, FALSE);
  locker = g_mutex_locker_new (&self->lock);
  if (!check_not_started (self, name, error))
    return FALSE;
  spec = g_object_class_find_property (G_OBJECT_GET_CLASS (self), name);
  if (spec && spec->param_id >= PROP_ON_ERROR && spec->param_id <= PROP_KEYFRAMES_ONLY)
    return configure_policy (self, spec, text, error);
  if (!G_IS_PARAM_SPEC_UINT (spec))
    return gdl_settings_set_text (self->settings, SETTINGS, name, text, error);
  if (!g_ascii_string_to_unsigned (text, 10, G_PARAM_SPEC_UINT (spec)->minimum,
                                   G_PARAM_SPEC_UINT (spec)->maximum, &count, NULL))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "'%s' is not a value of %s. Give a whole number from 1 to %u.", text, name,
                     G_PARAM_SPEC_UINT (spec)->maximum);
  g_value_set_uint (g_value_init (&value, G_TYPE_UINT), (guint)count);
  store_property (self, spec, &value);
  return TRUE;
}

/* It would otherwise be blamed on the first source. */
static gboolean
check_colorimetry (const gchar *colorimetry, GError **error)
{
  g_autoptr (GstCaps) caps = gst_caps_from_string ("video/x-raw,format=NV12,width=2,height=2");
  GdlVideo video = {0};

  return gdl_video_set_caps (&video, caps, colorimetry, error);
}

static gboolean
check_can_start (GstDLPackReader *self, GError **error)
{
  g_autoptr (GstElementFactory) source = gst_element_factory_find ("dlpackurisrc");

  if (self->schedule || self->ended)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "A reader starts only once. Make a new one.");
  if (!source)
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "dlpackurisrc is not registered. Call gst_dlpack_register() first.");
  if (!self->sources || !self->sources[0])
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The list of sources is empty. Give at least one path or URI.");
  if ((guint64)self->counts[PROP_BATCH] * self->counts[PROP_CLIP] > MAX_FRAMES_IN_BATCH)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "A batch holds at most %d frames. Lower batch or clip.", MAX_FRAMES_IN_BATCH);
  return check_colorimetry (gdl_settings_get_string (self->settings, "colorimetry"), error);
}

static guint
settle_max_open (GstDLPackReader *self)
{
  guint max_open = self->counts[PROP_MAX_OPEN];

  if (max_open == 0)
    max_open = gdl_device_is_cuda (self->reading.device)
                   ? AUTOMATIC_MAX_OPEN
                   : MIN (g_get_num_processors (), AUTOMATIC_MAX_OPEN);
  return MIN (max_open, g_strv_length (self->sources));
}

gboolean
gst_dlpack_reader_start (GstDLPackReader *self, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  g_autofree gchar *reason = NULL;
  GdlReading *reading;
  guint max_open, depth;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), FALSE);
  locker = g_mutex_locker_new (&self->lock);
  reading = &self->reading;
  if (!check_can_start (self, error) ||
      !gdl_recipe_settle (&reading->recipe, self->settings, NULL, error) ||
      !gdl_roi_settle (&reading->roi, self->settings, error))
    return FALSE;
  reading->device =
      gdl_device_choose (gdl_settings_get_string (self->settings, "device"), &reason, error);
  if (!reading->device)
    return FALSE;
  GST_INFO ("reading on %s. %s", gdl_device_get_name (reading->device), reason ? reason : "");

  max_open = settle_max_open (self);
  /* A source that is writing a clip occupies a row, and all open sources should have one. */
  depth = self->counts[PROP_PREFETCH] +
          (self->counts[PROP_CLIP] ? (max_open - 1) / self->counts[PROP_BATCH] : 0);
  reading->zero_copy = gdl_settings_get_enum (self->settings, "zero-copy");
  reading->colorimetry = g_strdup (gdl_settings_get_string (self->settings, "colorimetry"));
  reading->every = self->counts[PROP_EVERY];
  reading->max_fps = self->max_fps;
  reading->keyframes_only = self->keyframes_only;
  reading->skips_broken = self->on_error == ON_ERROR_SKIP && self->sources[1];
  reading->ledger = gdl_ledger_new (self->herald, reading->zero_copy);
  reading->transfer = gdl_transfer_new (reading->device, reading->ledger);
  reading->batcher =
      gdl_batcher_new (reading->device, self->counts[PROP_BATCH], self->counts[PROP_CLIP], depth);
  self->schedule = gdl_schedule_new (reading, self->sources, max_open);
  return TRUE;
}

static GdlSchedule *
get_schedule (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return self->schedule;
}

GstDLPackBatch *
gst_dlpack_reader_next (GstDLPackReader *self, GstClockTime timeout, GError **error)
{
  GError *failure = NULL;
  GstDLPackBatch *batch;
  gboolean ended;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self) && get_schedule (self), NULL);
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
  locker = g_mutex_locker_new (&self->lock);
  return self->ended;
}

gint
gst_dlpack_reader_get_failed_source (GstDLPackReader *self)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), -1);
  locker = g_mutex_locker_new (&self->lock);
  return self->failed_source;
}

gchar *
gst_dlpack_reader_pop_warning (GstDLPackReader *self)
{
  g_autoptr (GstMessage) message = NULL;
  g_autoptr (GError) warning = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_READER (self), NULL);
  message = gst_bus_pop_filtered (GST_ELEMENT_BUS (self->herald), GST_MESSAGE_WARNING);
  if (!message)
    return NULL;
  gst_message_parse_warning (message, &warning, NULL);
  return g_strdup (warning->message);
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
  locker = g_mutex_locker_new (&self->lock);
  self->ended = TRUE;
  if (self->schedule)
    gdl_schedule_stop (self->schedule);
  g_clear_pointer (&self->reading.transfer, gdl_transfer_free);
}

/* Called with the lock. */
static GstStructure *
make_stats (GstDLPackReader *self)
{
  GstStructure *stats = gst_structure_new_empty ("dlpack-stats");

  if (!self->schedule)
    return stats;
  gdl_ledger_describe (self->reading.ledger, stats);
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

  g_mutex_lock (&self->lock);
  if (check_not_started (self, spec->name, &error))
    store_property (self, spec, value);
  g_mutex_unlock (&self->lock);
  if (error)
    g_warning ("%s", error->message);
}

static void
gst_dlpack_reader_get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackReader *self = GST_DLPACK_READER (object);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  if (id < PROP_SOURCES)
    g_value_set_uint (value, self->counts[id]);
  else if (id == PROP_SOURCES)
    g_value_set_boxed (value, self->sources);
  else if (id == PROP_ON_ERROR)
    g_value_set_enum (value, self->on_error);
  else if (id == PROP_MAX_FPS)
    g_value_set_double (value, self->max_fps);
  else if (id == PROP_KEYFRAMES_ONLY)
    g_value_set_boolean (value, self->keyframes_only);
  else if (id == PROP_STATS)
    g_value_take_boxed (value, make_stats (self));
  else
    gdl_settings_get_value (self->settings, spec->name, value);
}

static void
gst_dlpack_reader_finalize (GObject *object)
{
  GstDLPackReader *self = GST_DLPACK_READER (object);

  g_clear_pointer (&self->schedule, gdl_schedule_free);
  g_clear_pointer (&self->reading.batcher, gdl_batcher_unref);
  g_clear_pointer (&self->reading.transfer, gdl_transfer_free);
  g_clear_pointer (&self->reading.ledger, gdl_ledger_unref);
  g_free (self->reading.colorimetry);
  /* Unread warnings hold the element, which holds their bus. */
  gst_bus_set_flushing (GST_ELEMENT_BUS (self->herald), TRUE);
  gst_object_unref (self->herald);
  gdl_settings_free (self->settings);
  g_strfreev (self->sources);
  g_mutex_clear (&self->lock);
  G_OBJECT_CLASS (gst_dlpack_reader_parent_class)->finalize (object);
}

static void
install_count (GObjectClass *klass, guint id, const gchar *name, guint most, guint fallback,
               const gchar *blurb)
{
  g_object_class_install_property (
      klass, id,
      g_param_spec_uint (name, NULL, blurb, MIN (fallback, 1), most, fallback,
                         G_PARAM_READWRITE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS));
}

static void
install_policies (GObjectClass *klass)
{
  static const GEnumValue on_error[] = {
      {ON_ERROR_SKIP, "Warn, and read the other sources", "skip"},
      {ON_ERROR_FAIL, "End with an error", "fail"},
      {0},
  };
  const GParamFlags flags = G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS;

  g_object_class_install_property (
      klass, PROP_ON_ERROR,
      g_param_spec_enum ("on-error", NULL, "What a broken source does to the reading",
                         g_enum_register_static ("GstDLPackReaderOnError", on_error), ON_ERROR_SKIP,
                         flags));
  g_object_class_install_property (
      klass, PROP_MAX_FPS,
      g_param_spec_double ("max-fps", NULL, "The most frames a second of each source; 0 is all", 0,
                           MAX_FPS, 0, flags));
  g_object_class_install_property (
      klass, PROP_KEYFRAMES_ONLY,
      g_param_spec_boolean ("keyframes-only", NULL, "Decode only key frames", FALSE, flags));
}

static void
gst_dlpack_reader_class_init (GstDLPackReaderClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);

  gdl_init ();
  object_class->set_property = gst_dlpack_reader_set_property;
  object_class->get_property = gst_dlpack_reader_get_property;
  object_class->finalize = gst_dlpack_reader_finalize;

  install_count (object_class, PROP_BATCH, "batch", MAX_FRAMES_IN_BATCH, 1,
                 "The frames, or the clips, in a batch");
  install_count (object_class, PROP_CLIP, "clip", MAX_FRAMES_IN_BATCH, 0,
                 "The frames in a row, consecutive and from one source; 0 is no clips");
  install_count (object_class, PROP_EVERY, "every", G_MAXINT, 1,
                 "Take every Nth frame of each source");
  install_count (object_class, PROP_MAX_OPEN, "max-open", MAX_OPEN, 0,
                 "The most files that are read at once; 0 is 16, or on the CPU one for each core");
  install_count (object_class, PROP_PREFETCH, "prefetch", MAX_PREFETCH, 3,
                 "The batches that are made ahead of the consumer");
  install_policies (object_class);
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
  g_autoptr (GstBus) bus = gst_bus_new ();

  self->herald = gst_object_ref_sink (gst_bin_new ("The reader"));
  gst_element_set_bus (self->herald, bus);
  self->settings = gdl_settings_new ();
  self->failed_source = -1;
  g_mutex_init (&self->lock);
}
