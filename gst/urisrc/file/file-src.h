/* The part of dlpackurisrc that reads a file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"
#include "urisrc/source.h"

/* An element message, posted in place of any data where the address is a camera's or a playlist's.
 */
#define GDL_TURNS_OUT_NO_FILE "gdl-turns-out-no-file"

/* An element with the pad `src`, played once and thrown away. Failures go to its source. */
#define GDL_TYPE_FILE_SRC (gdl_file_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlFileSrc, gdl_file_src, GDL, FILE_SRC, GstElement)

/* Floating. Takes @input. */
GstElement *gdl_file_src_new (GdlSource *source, GdlInput *input);
