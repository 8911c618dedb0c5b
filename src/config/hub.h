/* The configuration in a Hugging Face folder: transformers' and timm's.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/config.h"

#include <json-glib/json-glib.h>

void gdl_hub_read (GdlConfig *config, const gchar *folder);

/* The rest is shared by hub*.c. A getter gives its fallback for what is absent or null, and for a
 * value of the wrong kind, which also fails the config. */
typedef struct {
  GdlConfig *config;
  gchar *shown, *text;
  JsonParser *parser;
  JsonObject *root;
  gsize start; /* of @root in @text */
  GPtrArray *origins;
} GdlHubFile;

/* NULL where there is no such file, or it has failed @config. */
GdlHubFile *gdl_hub_file_load (GdlConfig *config, const gchar *folder, const gchar *name);
void gdl_hub_file_free (GdlHubFile *file);

/* Makes the object under @key the root. FALSE where there is none. */
gboolean gdl_hub_file_enter (GdlHubFile *file, const gchar *key);

/* `FILE:LINE` of @key's first mention, or else `FILE`. It lasts as long as @file. */
const gchar *gdl_hub_origin (GdlHubFile *file, const gchar *key);

/* @object is nullable in all of these. */
JsonNode *gdl_hub_get (JsonObject *object, const gchar *key);
JsonObject *gdl_hub_get_object (JsonObject *object, const gchar *key);
const gchar *gdl_hub_get_string (GdlHubFile *file, JsonObject *object, const gchar *key,
                                 const gchar *fallback);
gboolean gdl_hub_get_flag (GdlHubFile *file, JsonObject *object, const gchar *key,
                           gboolean fallback);
gdouble gdl_hub_get_number (GdlHubFile *file, JsonObject *object, const gchar *key,
                            gdouble fallback);

/* A number, or a list of one to three. Gives the count, and leaves @numbers alone for 0. */
guint gdl_hub_get_numbers (GdlHubFile *file, JsonObject *object, const gchar *key,
                           gdouble numbers[3]);

/* NULL unless @node, which is nullable, is a string. */
const gchar *gdl_hub_as_string (JsonNode *node);

/* hub-processor.c: an image processor. @model_type (nullable) is config.json's. */
void gdl_hub_read_processor (GdlHubFile *file, const gchar *model_type);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlHubFile, gdl_hub_file_free)
