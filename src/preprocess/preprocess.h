/* Frames to model input in one pass: colour, crop, resize, pad, normalise, layout and type.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "buffer/transfer.h"
#include "video/geometry.h"

typedef enum {
  GDL_INTERPOLATION_BILINEAR,
  GDL_INTERPOLATION_NEAREST,
  GDL_INTERPOLATION_ANTIALIAS,
  GDL_INTERPOLATION_BICUBIC,
  GDL_INTERPOLATION_ANTIALIAS_8BIT,
  GDL_INTERPOLATION_BICUBIC_8BIT,
} GdlInterpolation;

typedef enum {
  GDL_CHANNELS_RGB,
  GDL_CHANNELS_BGR,
  GDL_CHANNELS_GRAY,
} GdlChannels;

typedef enum {
  GDL_LAYOUT_NCHW,
  GDL_LAYOUT_NHWC,
} GdlLayout;

/* value = (pixel * scale - mean) / std, with pixel in 0 to 255. */
typedef struct {
  GdlFraming framing;
  GdlInterpolation interpolation;
  GdlChannels channels;
  GdlLayout layout;
  DLDataType dtype; /* float32, float16, bfloat16 or uint8 */
  gdouble scale;
  gdouble mean[3], std[3]; /* in tensor channel order */
  gdouble pad_value;       /* in pixel units */
  gboolean tone_map, deinterlace;
} GdlPreprocessConfig;

/* One picture of a batch. Items of a batch may differ in every field. */
typedef struct {
  const GdlFrame *frame;
  GstVideoColorMatrix matrix;
  gboolean full_range;
  GdlGeometry geometry;
  const GdlPreprocessConfig *config;
  gpointer output;                   /* on the frame's device: one compact image */
  GstVideoTransferFunction transfer; /* PQ and HLG are tone-mapped */
  GstVideoColorPrimaries primaries;  /* for those two; not unknown */
  GdlField field;                    /* the rows that are read */
} GdlPreprocessItem;

/* The name, type and shape, with a batch of 1, of the tensor for @geometry. */
GdlTensorInfo gdl_preprocess_config_describe (const GdlPreprocessConfig *config,
                                              const GdlGeometry *geometry);

/* For one thread at a time. */
typedef struct GdlPreprocessor GdlPreprocessor;

GdlPreprocessor *gdl_preprocessor_new (GdlDevice *device);
void gdl_preprocessor_free (GdlPreprocessor *preprocessor);

/* Makes @stream wait for each frame and queues the batch behind that; it does not block on the GPU,
 * and may be called again at once. @items is not needed after the call; the frames are, until the
 * work has finished. */
gboolean gdl_preprocessor_run (GdlPreprocessor *preprocessor, GdlStream stream,
                               const GdlPreprocessItem *items, guint n_items, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlPreprocessor, gdl_preprocessor_free)
