/* Inside the preprocessor: from items to kernel parameters, and the two ways to run them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/params.h"
#include "preprocess/preprocess.h"

/* Leaves the fields that are for kernels at 0. */
GdlPreprocessParams gdl_item_get_params (const GdlPreprocessItem *item);
GdlStyle gdl_item_get_style (const GdlPreprocessItem *item);
GdlTone gdl_item_get_tone (const GdlPreprocessItem *item);
GdlFilter gdl_item_get_filter (const GdlPreprocessItem *item);

/* Red, green, blue and an unused lane: one tap is one vector operation. */
typedef gfloat GdlHostPixel __attribute__ ((vector_size (16)));

/* From the HDR signal to that of BT.709, both in 0 to 255. */
void gdl_host_tone_map (GdlTone tone, GdlHostPixel *pixels, gint count);

/* The C path, with its working memory, which only grows. */
typedef struct GdlHostPath GdlHostPath;

GdlHostPath *gdl_host_path_new (void);
void gdl_host_path_free (GdlHostPath *path);
void gdl_host_path_run (GdlHostPath *path, const GdlPreprocessItem *item);

/* The CUDA path. */
gboolean gdl_launch_items (GdlDevice *device, GdlStream stream, const GdlPreprocessItem *items,
                           guint n_items, GError **error);
