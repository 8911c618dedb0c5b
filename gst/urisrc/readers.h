/* The elements that read for dlpackurisrc. Each is floating and has the pad `src`, is played once
 * and thrown away, and reports to its source.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"
#include "urisrc/source.h"

/* Element messages, posted in place of any data: by a file's reader where the address is a camera's
 * or a playlist's, and by that of a stream with an end where it is a camera's. */
#define GDL_TURNS_OUT_NO_FILE "gdl-turns-out-no-file"
#define GDL_TURNS_OUT_LIVE "gdl-turns-out-live"

/* For a file, here or on a server. Takes @input. */
GstElement *gdl_file_src_new (GdlSource *source, GdlInput *input);

/* For any other stream that is read to its end. */
GstElement *gdl_on_demand_src_new (GdlSource *source, GError **error);

/* For a camera, which is watched for as long as the pipeline plays. */
GstElement *gdl_live_src_new (GdlSource *source);
