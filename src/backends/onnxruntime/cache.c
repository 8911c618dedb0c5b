/* Prepared models on disk, under XDG_CACHE_HOME.
 *
 * An entry is NAME.onnx and the small NAME.approved, which has the checksums of both. Each is
 * renamed into place, the second last, so a reader has a whole entry or can tell that it has not.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "cache.h"

#include <glib/gstdio.h>
#include <string.h>
#include <utime.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MOST_BYTES ((gint64)2 << 30)
#define LEAST_BYTES_OF_A_FILE (1 << 20) /* as counted, which also limits their number */
#define SECONDS_OF_A_LEFTOVER 3600
#define WAIT_AT_CLOSE (250 * G_TIME_SPAN_MILLISECOND)

typedef struct {
  guint64 model_checksum; /* 0 where the file is used as given */
  guint64 rows;
  guint64 checksum; /* of the above, and of the entry's name */
} Record;

struct GdlOrtCacheEntry {
  gchar *stem;  /* the path without its ending */
  Record found; /* at opening */
  guint users;  /* under the lock of the table; a writer is one */

  GMutex making;
  GMutex lock; /* for the rest */
  GCond idle;
  GBytes *unwritten;
  Record record;
  gboolean is_writing, is_changed, is_unwritable;
  gint64 patience; /* until when closing waits for this write; 0 before the first has begun to */
};

static GMutex table_lock;
static GHashTable *table;

static void
append_digest (GString *text, gconstpointer data, gsize size)
{
  const XXH128_hash_t digest = XXH3_128bits (data, size);

  g_string_append_printf (text, "%016" G_GINT64_MODIFIER "x%016" G_GINT64_MODIFIER "x",
                          digest.high64, digest.low64);
}

gboolean
gdl_ort_cache_append_digest (GString *text, const gchar *path)
{
  g_autoptr (GMappedFile) file = g_mapped_file_new (path, FALSE, NULL);

  if (file)
    append_digest (text, g_mapped_file_get_contents (file), g_mapped_file_get_length (file));
  return file != NULL;
}

static guint64
checksum_of_model (GBytes *model)
{
  return XXH3_64bits (g_bytes_get_data (model, NULL), g_bytes_get_size (model));
}

static guint64
checksum_of_record (const GdlOrtCacheEntry *entry, const Record *record)
{
  return XXH3_64bits_withSeed (record, G_STRUCT_OFFSET (Record, checksum),
                               g_str_hash (strrchr (entry->stem, G_DIR_SEPARATOR)));
}

/* Marks the file as used. */
static GBytes *
read_part (const GdlOrtCacheEntry *entry, const gchar *ending)
{
  g_autofree gchar *path = g_strconcat (entry->stem, ending, NULL);
  g_autoptr (GMappedFile) file = NULL;

  if (g_file_test (path, G_FILE_TEST_IS_REGULAR))
    file = g_mapped_file_new (path, FALSE, NULL);
  if (!file)
    return NULL;
  g_utime (path, NULL);
  return g_mapped_file_get_bytes (file);
}

static gboolean
write_part (const GdlOrtCacheEntry *entry, const gchar *ending, gconstpointer data, gsize size)
{
  g_autofree gchar *path = g_strconcat (entry->stem, ending, NULL);

  /* The checksums stand in for a flush to the disk, which GLib leaves out for a new file. */
  g_unlink (path);
  return g_file_set_contents_full (
      path, data, (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
      0600, NULL);
}

static void
read_record (GdlOrtCacheEntry *entry)
{
  g_autoptr (GBytes) bytes = read_part (entry, ".approved");
  const Record *record = NULL;

  if (bytes && g_bytes_get_size (bytes) == sizeof *record)
    record = g_bytes_get_data (bytes, NULL);
  if (record && record->checksum == checksum_of_record (entry, record))
    entry->found = entry->record = *record;
}

GdlOrtCacheEntry *
gdl_ort_cache_open (const gchar *key)
{
  G_GNUC_UNUSED g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&table_lock);
  g_autoptr (GString) name = g_string_new (NULL);
  g_autofree gchar *stem = NULL;
  GdlOrtCacheEntry *entry;

  append_digest (name, key, strlen (key));
  stem = g_build_filename (g_get_user_cache_dir (), "gst-dlpack", "models", name->str, NULL);
  if (!table)
    table = g_hash_table_new (g_str_hash, g_str_equal);
  entry = g_hash_table_lookup (table, stem);
  if (!entry) {
    entry = g_new0 (GdlOrtCacheEntry, 1);
    entry->stem = g_steal_pointer (&stem);
    g_mutex_init (&entry->making);
    g_mutex_init (&entry->lock);
    g_cond_init (&entry->idle);
    read_record (entry);
    g_hash_table_insert (table, entry->stem, entry);
  }
  entry->users++;
  return entry;
}

static void
release (GdlOrtCacheEntry *entry)
{
  G_GNUC_UNUSED g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&table_lock);

  if (--entry->users > 0)
    return;
  g_hash_table_remove (table, entry->stem);
  g_mutex_clear (&entry->making);
  g_mutex_clear (&entry->lock);
  g_cond_clear (&entry->idle);
  g_bytes_unref (entry->unwritten);
  g_free (entry->stem);
  g_free (entry);
}

void
gdl_ort_cache_close (GdlOrtCacheEntry *entry)
{
  const gint64 deadline = g_get_monotonic_time () + WAIT_AT_CLOSE;

  g_mutex_lock (&entry->lock);
  /* The instances of one model close one after the other, and share the wait. */
  if (entry->patience == 0)
    entry->patience = deadline;
  while (entry->is_writing && g_cond_wait_until (&entry->idle, &entry->lock, entry->patience))
    ;
  if (!entry->is_writing)
    entry->patience = 0;
  g_mutex_unlock (&entry->lock);
  release (entry);
}

typedef struct {
  gchar *path;
  gint64 size, used;
} File;

static void
file_clear (gpointer file)
{
  g_free (((File *)file)->path);
}

static gint
compare_last_use (gconstpointer a, gconstpointer b)
{
  const gint64 first = ((const File *)a)->used, second = ((const File *)b)->used;

  return (first < second) - (first > second);
}

/* Removes what a killed writer has left, and what was used longest ago until @size bytes fit. */
static void
make_room (const gchar *folder, gint64 size)
{
  g_autoptr (GDir) listing = g_dir_open (folder, 0, NULL);
  g_autoptr (GArray) files = g_array_new (FALSE, FALSE, sizeof (File));
  const gint64 now = g_get_real_time () / G_USEC_PER_SEC;

  g_array_set_clear_func (files, file_clear);
  for (const gchar *name; listing && (name = g_dir_read_name (listing));) {
    g_autofree gchar *path = g_build_filename (folder, name, NULL);
    const gboolean is_whole =
        g_str_has_suffix (name, ".onnx") || g_str_has_suffix (name, ".approved");
    GStatBuf status;

    if (g_lstat (path, &status) != 0)
      continue;
    if (!is_whole && now - status.st_mtime > SECONDS_OF_A_LEFTOVER) {
      g_unlink (path);
    } else {
      const File file = {g_steal_pointer (&path), status.st_size, status.st_mtime};

      g_array_append_val (files, file);
    }
  }
  g_array_sort (files, compare_last_use);
  for (guint i = 0; i < files->len; i++) {
    const File *file = &g_array_index (files, File, i);

    size += MAX (file->size, LEAST_BYTES_OF_A_FILE);
    if (size > MOST_BYTES)
      g_unlink (file->path);
  }
}

/* @model is NULL where only the record has changed. */
static gboolean
write_files (const GdlOrtCacheEntry *entry, GBytes *model, Record *record)
{
  g_autofree gchar *folder = g_path_get_dirname (entry->stem);
  const gsize size = model ? g_bytes_get_size (model) : 0;

  if (g_mkdir_with_parents (folder, 0700) != 0)
    return FALSE;
  make_room (folder, (gint64)size + LEAST_BYTES_OF_A_FILE);
  if (model && !write_part (entry, ".onnx", g_bytes_get_data (model, NULL), size))
    return FALSE;
  if (model)
    record->model_checksum = checksum_of_model (model);
  record->checksum = checksum_of_record (entry, record);
  return write_part (entry, ".approved", record, sizeof *record);
}

static gpointer
write_entry (gpointer data)
{
  GdlOrtCacheEntry *entry = data;

  g_mutex_lock (&entry->lock);
  while (entry->is_changed) {
    /* Nobody else replaces it while it is there. */
    GBytes *model = entry->unwritten;
    Record record = entry->record;
    gboolean is_written;

    entry->is_changed = FALSE;
    g_mutex_unlock (&entry->lock);
    is_written = write_files (entry, model, &record);
    g_mutex_lock (&entry->lock);
    if (is_written)
      entry->record.model_checksum = record.model_checksum;
    if (model)
      g_clear_pointer (&entry->unwritten, g_bytes_unref);
    entry->is_unwritable |= !is_written;
    entry->is_changed &= is_written;
  }
  entry->is_writing = FALSE;
  g_cond_broadcast (&entry->idle);
  g_mutex_unlock (&entry->lock);
  release (entry);
  return NULL;
}

/* With the entry's lock. */
static void
start_writing (GdlOrtCacheEntry *entry)
{
  entry->is_changed = !entry->is_unwritable;
  if (entry->is_writing || !entry->is_changed)
    return;
  entry->is_writing = TRUE;
  g_mutex_lock (&table_lock);
  entry->users++;
  g_mutex_unlock (&table_lock);
  g_thread_unref (g_thread_new ("dlpack-cache", write_entry, entry));
}

GBytes *
gdl_ort_cache_get_model (GdlOrtCacheEntry *entry,
                         GBytes *(*make) (gpointer user_data, GError **error), gpointer user_data,
                         GError **error)
{
  G_GNUC_UNUSED g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&entry->making);
  GBytes *model;
  guint64 checksum;
  gboolean is_approved;

  g_mutex_lock (&entry->lock);
  model = entry->unwritten ? g_bytes_ref (entry->unwritten) : NULL;
  checksum = entry->record.model_checksum;
  g_mutex_unlock (&entry->lock);
  if (model)
    return model;
  model = checksum ? read_part (entry, ".onnx") : NULL;
  if (model && checksum_of_model (model) == checksum)
    return model;
  g_bytes_unref (model);

  model = make (user_data, error);
  if (!model)
    return NULL;
  is_approved = checksum && checksum_of_model (model) == checksum;
  g_mutex_lock (&entry->lock);
  entry->unwritten = g_bytes_ref (model);
  /* The file was damaged or has been removed. Its approval holds for the very same model. */
  if (is_approved)
    start_writing (entry);
  else
    entry->found = entry->record = (Record){0};
  g_mutex_unlock (&entry->lock);
  return model;
}

guint
gdl_ort_cache_get_rows (const GdlOrtCacheEntry *entry)
{
  return (guint)entry->found.rows;
}

void
gdl_ort_cache_approve (GdlOrtCacheEntry *entry, guint rows)
{
  G_GNUC_UNUSED g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&entry->lock);

  if (rows <= entry->record.rows)
    return;
  entry->record.rows = rows;
  start_writing (entry);
}
