/* The list of settings, for settings.c.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/settings.h"

typedef struct {
  GdlSettingsGroup group;
  GParamSpec *spec;
} GdlSetting;

/* Ends with an entry whose spec is NULL. The specs are new each time, because a class owns those
 * that it installs. */
GdlSetting *gdl_settings_table_new (void);
