/* What dlpacktovideo does to each buffer: an image-like tensor becomes a frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/to-video-math.h"
#include "preprocess/preprocess.h"

/* For @layout and @channels. */
#define GDL_PICTURE_AUTO (-1)

/* The strings are as users type them, and nullable. */
typedef struct {
  gchar *tensor;
  gint layout;   /* a GdlLayout */
  gint channels; /* a GdlChannels */
  gint channel;  /* the only one to show, or -1 */
  gchar *range;
  gdouble scale; /* 0 suits the tensor's type */
  gchar *mean, *std;
} GdlPictureOptions;

/* What the video's caps depend on. It has no padding bytes, so that memcmp() can compare two. */
typedef struct {
  gint width, height;
  gboolean is_gray;
  gboolean is_on_gpu, has_gpu; /* the element fills these two: of the tensor, and of itself */
} GdlPictureKind;

/* A tensor, understood as a picture. */
typedef struct {
  GstMemory *tensor;
  GdlPictureKind kind;
  GdlPictureParams params; /* as far as the tensor settles it */
} GdlPicture;

void gdl_picture_clear (GdlPicture *picture);

/* For one stream, and one thread at a time. */
typedef struct GdlToVideo GdlToVideo;

/* It works on tensors of @device and of the host. @options must outlive it, unchanged. */
GdlToVideo *gdl_to_video_new (const GdlPictureOptions *options, GdlDevice *device, GError **error);
void gdl_to_video_free (GdlToVideo *converter);

/* GST_DLPACK_ERROR_NOT_FOUND where @buffer lacks the tensor. */
gboolean gdl_to_video_find (GdlToVideo *converter, GstBuffer *buffer, GdlPicture *picture,
                            GError **error);

/* A frame of @video, which has the picture's size, where the picture's tensor is. That may have
 * been replaced by a compact copy. It does not wait for the GPU. */
GstBuffer *gdl_to_video_make_frame (GdlToVideo *converter, const GdlPicture *picture,
                                    const GdlVideo *video, GError **error);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (GdlPicture, gdl_picture_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlToVideo, gdl_to_video_free)
