/* Frames that say which stream and which frame they are, a model that repeats what it sees, and an
 * element that checks the two against each other. With them any mix-up, loss or stale result shows.
 *
 *   stampsrc id=7 ! STAMP_MODEL ! stampcheck id=7
 *
 * Link with --wrap=gdl_runtime_find, which puts the model behind every `model` property.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "support.h"

#define STAMP_FRAME_TIME (GST_SECOND / 1000)

#define STAMP_PREPROCESSING "width=4 height=4 channels=gray interpolation=nearest mean=0 std=1"

/* The stamp comes back as a raw tensor, or as the scores of classes. */
#define STAMP_MODEL "dlpackinfer model=stamps " STAMP_PREPROCESSING
#define STAMP_RAW "postprocess=none"
#define STAMP_DECODED "postprocess=classify activation=none threshold=0 top-k=16"

/* Another model, which finds the same two boxes in every picture. */
#define STAMP_DETECTOR "dlpackinfer model=boxes postprocess=yolo " STAMP_PREPROCESSING

/* Registers stampsrc (`id`, `frames`, `live`) and stampcheck (`id`, `lossy`, and the count
 * `checked`). A wrong result ends the program. */
void stamps_register (void);

/* A new Motion JPEG file of stampsrc's frames. The caller deletes it. */
gchar *stamps_write_clip (guint id, guint frames);

/* The stream that the results on @buffer are of. */
guint stamps_read_id (GstBuffer *buffer);

/* Where it is set, the model asks this before it opens and before each run, and fails with it. */
extern gboolean (*stamps_model_may_go_on) (GError **error);

/* How often the model has been opened, and how many copies are open. */
guint stamps_count_loads (void);
guint stamps_count_open (void);

/* As test_main(), and it also fails where GStreamer's leak tracer finds anything at the end. */
int stamps_main (int argc, char **argv, TestDevices devices, TestAddFunc add_tests);
