/* NVIDIA's JPEG library, loaded at run time, and the process's pool of its decoders.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* As nvjpegImage_t. */
typedef struct {
  guint8 *planes[4];
  gsize pitches[4];
} GdlNvjpegImage;

typedef struct {
  const guint8 *data;
  gsize size;
  GdlNvjpegImage image; /* Y, Cb and Cr in device memory, sampled as in the file */
  gboolean is_decoded;
} GdlNvjpegJob;

/* Thread-safe. It lives as long as its device. */
typedef struct GdlNvjpeg GdlNvjpeg;

/* NULL where no library that works is installed. The first call takes a while. */
GdlNvjpeg *gdl_nvjpeg_get (GdlDevice *device);

/* Decodes those of @jobs that the GPU takes, as one batch, and waits for them. No work may be
 * pending on their planes. */
void gdl_nvjpeg_decode (GdlNvjpeg *nvjpeg, GdlStream stream, GdlNvjpegJob *const *jobs,
                        guint n_jobs);
