/* Looking at an MP4's header before libavformat does.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

/* Fails where a track claims far more frames than the file can hold. It reads no further than
 * @reach, and leaves @io at its start. */
gboolean gdl_mp4_check_counts (AVIOContext *io, gint64 reach, GError **error);
