/* NVIDIA's decoding library, loaded at run time, and the process's pool of its decoders.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/cuda-driver.h"
#include "device/device.h"

#include <ffnvcodec/dynlink_nvcuvid.h>
#include <gst/cuda/gstcuda.h>

#define GDL_MOST_DECODE_SURFACES 32

/* clang-format off */
#define GDL_CUVID_FUNCTIONS(X) \
  X (cuvidGetDecoderCaps) X (cuvidCreateDecoder) X (cuvidDestroyDecoder) X (cuvidDecodePicture) \
  X (cuvidGetDecodeStatus) X (cuvidMapVideoFrame64) X (cuvidUnmapVideoFrame64) \
  X (cuvidCreateVideoParser) X (cuvidParseVideoData) X (cuvidDestroyVideoParser)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define GDL_CUVID_FIELD(name) t##name *name;

typedef struct {
  GDL_CUVID_FUNCTIONS (GDL_CUVID_FIELD)
} GdlCuvid;

/* Filled once gdl_cuvid_load() has succeeded. Its functions need the device to be entered. */
extern GdlCuvid gdl_cuvid;

gboolean gdl_cuvid_load (void);

/* The answer is kept, since asking takes milliseconds. */
CUVIDDECODECAPS gdl_cuvid_get_caps (GdlDevice *device, cudaVideoCodec codec,
                                    cudaVideoChromaFormat chroma, guint depth);

/* All that a decoder is made for. Zero it first, since it is compared whole. */
typedef struct {
  GdlDevice *device;
  CUVIDDECODECREATEINFO info;
  gboolean is_progressive;
} GdlCuvidSetup;

/* Whether such a decoder can go from one source to another. */
gboolean gdl_cuvid_can_share (const GdlCuvidSetup *setup);

/* One user has it at a time. Its frames stay valid after it has gone back to the pool. */
typedef struct GdlCuvidDecoder GdlCuvidDecoder;

/* It has @n_surfaces free output surfaces, and holds no picture of any source but @owner. */
GdlCuvidDecoder *gdl_cuvid_decoder_acquire (const GdlCuvidSetup *setup, guint n_surfaces,
                                            guint64 owner, GError **error);
void gdl_cuvid_decoder_release (GdlCuvidDecoder *decoder);

/* The rest is for the one user, with the device entered. */

const GdlCuvidSetup *gdl_cuvid_decoder_get_setup (const GdlCuvidDecoder *decoder);
CUresult gdl_cuvid_decoder_decode (GdlCuvidDecoder *decoder, CUVIDPICPARAMS *picture);

/* Only once the picture is finished, as it is after mapping it. Not every codec ever says so. */
gboolean gdl_cuvid_decoder_saw_damage (GdlCuvidDecoder *decoder, gint picture);

/* The output surfaces that no frame holds. */
guint gdl_cuvid_decoder_count_free (GdlCuvidDecoder *decoder);

/* Waits for the picture, and gives its output surface. @info has the format and the size, and gets
 * the layout. */
GstMemory *gdl_cuvid_decoder_map (GdlCuvidDecoder *decoder, const CUVIDPARSERDISPINFO *picture,
                                  GstVideoInfo *info, GError **error);
