/* Which parts of a stream's frames are blurred.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "draw/display-list.h"

#include <gst/video/video.h>

/* What is known of the detectors that a stream's frames have passed. */
typedef struct {
  guint n_detectors;    /* a frame that has passed fewer is blurred whole */
  gboolean has_others;  /* some are not ours, so nobody has checked the labels */
  gboolean has_numbers; /* one has classes that go by number, and does not say how many */
} GdlBlurSources;

/* For one thread at a time. */
typedef struct {
  GdlCopyCounter *counter; /* for warnings; borrowed */
  GStrv labels;
  GHashTable *seen; /* interned labels, of any object or class map */
  GdlBlurSources sources;

  /* Of the frame in hand. */
  GdlDisplayList *list;
  gint cell_width;
} GdlBlur;

/* Adds the blurs of @buffer, whose results are @annotations, to @list, which is empty. */
void gdl_blur_draw (GdlBlur *blur, GstBuffer *buffer, const GdlAnnotations *annotations,
                    const GstVideoFormatInfo *format, GdlDisplayList *list);

/* Warns of labels that could not be checked and were never found, which may be misspelt. */
void gdl_blur_finish (GdlBlur *blur);
