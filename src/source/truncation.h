/* Whether a file ends before its container says that it does.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* For MP4, MOV, Matroska, WebM, AVI and MPEG-TS; FALSE for anything else, and in doubt. */
gboolean gdl_file_is_cut_short (const gchar *path);
