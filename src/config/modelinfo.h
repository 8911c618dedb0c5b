/* Upstream's .modelinfo file, with our settings as further keys.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/config.h"

typedef struct {
  const gchar *text, *origin; /* both NULL where the key is absent */
} GdlModelinfoValue;

/* Upstream's keys. Those before GDL_KEY_VERSION describe a tensor. */
typedef enum {
  GDL_KEY_DIR,
  GDL_KEY_TYPE,
  GDL_KEY_DIMS,
  GDL_KEY_DIMS_ORDER,
  GDL_KEY_ID,
  GDL_KEY_RANGES,
  GDL_KEY_CAPS,
  GDL_KEY_VERSION,
  GDL_KEY_GROUP_ID,
  GDL_N_KEYS,
} GdlModelinfoKey;

typedef struct {
  const gchar *name, *origin;
  GdlModelinfoValue values[GDL_N_KEYS];

  /* From the values. */
  GdlTensorInfo tensor; /* without a name */
  gboolean is_input, is_output, is_column_major;
} GdlModelinfoSection;

typedef struct {
  GdlConfig *stated;        /* our keys; also has the file's errors and warnings */
  GdlConfig *implied;       /* what follows from upstream's keys */
  GPtrArray *sections;      /* of tensors */
  GStringChunk *strings;    /* owns the text of sections and values */
  GdlModelinfoSection head; /* version and group-id */
} GdlModelinfo;

GdlModelinfo *gdl_modelinfo_load (const gchar *path, GError **error);
void gdl_modelinfo_free (GdlModelinfo *info);

/* NULL for an absent key, and for the placeholder that upstream's generator leaves. */
const gchar *gdl_modelinfo_get (const GdlModelinfoSection *section, GdlModelinfoKey key);

/* modelinfo-tensors.c */

/* Reads upstream's values into the sections and the implied config. */
void gdl_modelinfo_interpret (GdlModelinfo *info);

/* Finds each tensor's section as upstream does, and refuses one that contradicts its tensor.
 * @outputs gets the section of each of @model's outputs, or NULL. */
gboolean gdl_modelinfo_match (GdlModelinfo *info, const GdlModelInfo *model,
                              const GdlModelinfoSection **outputs, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlModelinfo, gdl_modelinfo_free)
