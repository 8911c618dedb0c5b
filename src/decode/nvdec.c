/* Decoding in hardware: NVIDIA's parser, and a decoder from the pool.
 *
 * The parser deals out timestamps in the order shown, so one lost picture would shift them all.
 * Instead each packet is marked as a whole picture, which makes the parser decode it within the
 * same call, and its frame's id stays with the surface that it is decoded into.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/nvdec.h"

#include "decode/bitstream.h"
#include "decode/cuvid.h"
#include "decode/nal.h"
#include "tensor/cuda-frame.h"
#include "tensor/pool.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

/* A frame is mapped only when this many more are ready, so that the engine has work meanwhile. */
#define DISPLAY_DELAY 2

typedef struct {
  enum AVCodecID av;
  cudaVideoCodec cuvid;
  const gchar *name;
  gboolean reorders; /* the others show a packet's frame, perhaps an old one, within its call */
} Codec;

static const Codec codecs[] = {
    {AV_CODEC_ID_H264, cudaVideoCodec_H264, "nvh264dec", TRUE},
    {AV_CODEC_ID_HEVC, cudaVideoCodec_HEVC, "nvh265dec", TRUE},
    {AV_CODEC_ID_MPEG1VIDEO, cudaVideoCodec_MPEG1, "nvmpegvideodec", TRUE},
    {AV_CODEC_ID_MPEG2VIDEO, cudaVideoCodec_MPEG2, "nvmpeg2videodec", TRUE},
    {AV_CODEC_ID_VP8, cudaVideoCodec_VP8, "nvvp8dec"},
    {AV_CODEC_ID_VP9, cudaVideoCodec_VP9, "nvvp9dec"},
    {AV_CODEC_ID_AV1, cudaVideoCodec_AV1, "nvav1dec"},
};

struct GdlNvdec {
  GdlDevice *device;
  const GdlTrack *track;
  const Codec *codec;
  guint64 owner;
  gboolean is_one_of_many;
  GdlCopyCounter *counter;
  GdlNvdecCallbacks callbacks;
  gpointer user_data;

  CUvideoparser parser; /* from a key frame to the remaining frames */
  GdlCuvidDecoder *decoder;
  GdlFrameFormat format;
  gint64 frame_ids[GDL_MOST_DECODE_SURFACES];
  GArray *ready; /* of CUVIDPARSERDISPINFO, each with its frame's id for a timestamp */
  GdlPool *copies;

  /* Of the present call. */
  const AVPacket *packet;
  gint64 frame_id;
  gboolean has_refused;
  GError *error;
};

static const Codec *
find_codec (GdlDevice *device, const GdlTrack *track)
{
  if (!gdl_device_is_cuda (device) || track->is_picture || !gdl_cuvid_load ())
    return NULL;
  for (gsize i = 0; i < G_N_ELEMENTS (codecs); i++)
    if (codecs[i].av == track->codec->codec_id &&
        gdl_cuvid_get_caps (device, codecs[i].cuvid, cudaVideoChromaFormat_420, 8).bIsSupported)
      return &codecs[i];
  return NULL;
}

guint
gdl_nvdec_count_engines (GdlDevice *device, const GdlTrack *track)
{
  const Codec *codec = find_codec (device, track);

  if (!codec)
    return 0;
  return MAX (gdl_cuvid_get_caps (device, codec->cuvid, cudaVideoChromaFormat_420, 8).nNumNVDECs,
              1);
}

GdlNvdec *
gdl_nvdec_new (GdlDevice *device, const GdlTrack *track, guint64 owner, gboolean is_one_of_many,
               GdlCopyCounter *counter, const GdlNvdecCallbacks *callbacks, gpointer user_data)
{
  const Codec *codec = find_codec (device, track);
  GdlNvdec *self;

  if (!codec)
    return NULL;
  self = g_new (GdlNvdec, 1);
  *self = (GdlNvdec){device, track, codec, owner, is_one_of_many, counter, *callbacks, user_data};
  self->ready = g_array_new (FALSE, FALSE, sizeof (CUVIDPARSERDISPINFO));
  return self;
}

static void
close_parser (GdlNvdec *self)
{
  if (self->parser)
    gdl_cuvid.cuvidDestroyVideoParser (g_steal_pointer (&self->parser));
  g_array_set_size (self->ready, 0);
}

void
gdl_nvdec_release (GdlNvdec *self)
{
  g_clear_pointer (&self->decoder, gdl_cuvid_decoder_release);
}

void
gdl_nvdec_free (GdlNvdec *self)
{
  g_autoptr (GdlEntered) entered = gdl_entered (self->device);

  close_parser (self);
  gdl_nvdec_release (self);
  g_clear_pointer (&self->copies, gdl_pool_free);
  g_array_unref (self->ready);
  g_free (self);
}

const gchar *
gdl_nvdec_get_name (const GdlNvdec *self)
{
  return g_intern_static_string (self->codec->name);
}

gboolean
gdl_nvdec_has_refused (const GdlNvdec *self)
{
  return self->has_refused;
}

/* Takes @surface, which goes back once the copy is done. */
static GstMemory *
copy_surface (GdlNvdec *self, GstMemory *surface, const GstVideoInfo *info)
{
  GdlStream stream =
      gst_cuda_stream_get_handle (gst_cuda_memory_get_stream (GST_CUDA_MEMORY_CAST (surface)));
  g_autofree gchar *cause = g_strdup_printf (
      "%s copies frames, because downstream holds all of its surfaces. Release frames sooner, "
      "shorten queues, or raise `surfaces` on dlpackurisrc (up to 64).",
      self->codec->name);
  g_autoptr (GstMemory) owned = surface;
  g_autoptr (GstMemory) copy = NULL;
  GstMapInfo map;
  gboolean is_done;

  if (!self->copies)
    self->copies = gdl_pool_new (self->device, GDL_SPACE_DEVICE, 0);
  if (!gdl_copy_counter_admit (self->counter, GDL_COPY_DEVICE, info->size, cause, &self->error) ||
      !(copy = gdl_pool_acquire_bytes (self->copies, info->size, &self->error)))
    return NULL;
  gst_memory_map (owned, &map, GST_MAP_READ | GDL_MAP_CUDA);
  is_done = gdl_stream_copy (self->device, stream, gst_dlpack_memory_get_tensor (copy)->data,
                             map.data, info->size, &self->error) &&
            gdl_stream_synchronize (self->device, stream, &self->error);
  gst_memory_unmap (owned, &map);
  return is_done ? gdl_cuda_frame_wrap (copy, info, &self->error) : NULL;
}

/* The last surface is never handed out, so that decoding can always go on. */
static GstBuffer *
export_frame (GdlNvdec *self, const CUVIDPARSERDISPINFO *picture)
{
  const gboolean is_last = gdl_cuvid_decoder_count_free (self->decoder) <= 1;
  GstVideoInfo info;
  GstMemory *memory;
  GstBuffer *buffer;

  gdl_frame_format_to_info (&self->format, &info);
  memory = gdl_cuvid_decoder_map (self->decoder, picture, &info, &self->error);
  if (memory && is_last)
    memory = copy_surface (self, memory, &info);
  if (!memory)
    return NULL;
  buffer = gst_buffer_new ();
  gst_buffer_append_memory (buffer, memory);
  gst_buffer_add_video_meta_full (buffer, GST_VIDEO_FRAME_FLAG_NONE, self->format.format,
                                  info.width, info.height, info.finfo->n_planes, info.offset,
                                  info.stride);
  if (self->format.may_be_interlaced && !picture->progressive_frame)
    GST_BUFFER_FLAG_SET (buffer, GST_VIDEO_BUFFER_FLAG_INTERLACED |
                                     (picture->top_field_first ? GST_VIDEO_BUFFER_FLAG_TFF : 0));
  return buffer;
}

/* Gives the oldest frames, until only @n_kept are left. */
static gboolean
give_ready (GdlNvdec *self, guint n_kept)
{
  while (!self->error && self->ready->len > n_kept) {
    const CUVIDPARSERDISPINFO picture = g_array_index (self->ready, CUVIDPARSERDISPINFO, 0);
    GstBuffer *buffer = NULL;
    gboolean is_damaged;

    g_array_remove_index (self->ready, 0);
    if (self->callbacks.wants (self->user_data, picture.timestamp) &&
        !(buffer = export_frame (self, &picture)))
      break;
    is_damaged = buffer && gdl_cuvid_decoder_saw_damage (self->decoder, picture.picture_index);
    gdl_device_leave (self->device);
    self->callbacks.output (self->user_data, picture.timestamp, buffer, &self->format, is_damaged,
                            &self->error);
    gdl_device_enter (self->device);
  }
  return !self->error;
}

static GstVideoFormat
choose_layout (const CUVIDEOFORMAT *stream, cudaVideoSurfaceFormat *surface)
{
  const guint depth = stream->bit_depth_luma_minus8 + 8;

  if (stream->bit_depth_chroma_minus8 != stream->bit_depth_luma_minus8)
    return GST_VIDEO_FORMAT_UNKNOWN;
  if (stream->chroma_format == cudaVideoChromaFormat_420) {
    *surface = depth == 8 ? cudaVideoSurfaceFormat_NV12 : cudaVideoSurfaceFormat_P016;
    return depth == 8    ? GST_VIDEO_FORMAT_NV12
           : depth == 10 ? GST_VIDEO_FORMAT_P010_10LE
           : depth == 12 ? GST_VIDEO_FORMAT_P012_LE
                         : GST_VIDEO_FORMAT_UNKNOWN;
  }
  /* With the identity matrix the planes are G, B and R. */
  if (stream->chroma_format != cudaVideoChromaFormat_444 ||
      stream->video_signal_description.matrix_coefficients == AVCOL_SPC_RGB)
    return GST_VIDEO_FORMAT_UNKNOWN;
  *surface = depth == 8 ? cudaVideoSurfaceFormat_YUV444 : cudaVideoSurfaceFormat_YUV444_16Bit;
  return depth == 8 ? GST_VIDEO_FORMAT_Y444 : GST_VIDEO_FORMAT_Y444_16LE;
}

static gint
prefer_stated (gint of_bitstream, gint of_track)
{
  /* All three of H.273's lists have 2 for "unspecified", and NVIDIA's parser 0 for "absent". */
  return of_bitstream == 0 || of_bitstream == 2 ? of_track : of_bitstream;
}

/* The track has libavcodec's reading of the first frame. Only H.264 and HEVC can change it later.
 */
static void
describe (GdlNvdec *self, const CUVIDEOFORMAT *stream)
{
  const AVCodecParameters *track = self->track->codec;
  const gint width = stream->display_area.right - stream->display_area.left;
  const gint height = stream->display_area.bottom - stream->display_area.top;
  GdlColour colour = {track->color_space, track->color_trc, track->color_primaries,
                      track->color_range == AVCOL_RANGE_JPEG};
  AVRational aspect = track->sample_aspect_ratio;

  if (gdl_codec_has_nal_units (track->codec_id)) {
    colour.matrix =
        prefer_stated (stream->video_signal_description.matrix_coefficients, colour.matrix);
    colour.transfer =
        prefer_stated (stream->video_signal_description.transfer_characteristics, colour.transfer);
    colour.primaries =
        prefer_stated (stream->video_signal_description.color_primaries, colour.primaries);
    colour.is_full_range |= stream->video_signal_description.video_full_range_flag;
  }
  /* VP8 knows no other matrix. */
  if (track->codec_id == AV_CODEC_ID_VP8)
    colour.matrix = AVCOL_SPC_BT470BG;
  if (self->codec->reorders && (width != track->width || height != track->height))
    av_reduce (&aspect.num, &aspect.den, (gint64)stream->display_aspect_ratio.x * height,
               (gint64)stream->display_aspect_ratio.y * width, G_MAXINT);
  self->format.may_be_interlaced = self->codec->reorders && !stream->progressive_sequence;
  self->format.is_on_gpu = TRUE;
  gdl_frame_format_complete (&self->format, self->track, colour, aspect);
}

/* FALSE for what the GPU does not decode, or gets wrong: at an odd size the last row or column
 * comes out black. */
static gboolean
plan_decoder (GdlNvdec *self, const CUVIDEOFORMAT *stream, GdlCuvidSetup *setup)
{
  const GdlTrack *track = self->track;
  const CUVIDDECODECAPS caps = gdl_cuvid_get_caps (
      self->device, stream->codec, stream->chroma_format, stream->bit_depth_luma_minus8 + 8);
  const gint64 left = (gint64)stream->display_area.left + track->crop_left;
  const gint64 top = (gint64)stream->display_area.top + track->crop_top;
  const gint64 right = (gint64)stream->display_area.right - track->crop_right;
  const gint64 bottom = (gint64)stream->display_area.bottom - track->crop_bottom;
  CUVIDDECODECREATEINFO *info = &setup->info;
  const GstVideoFormat layout = choose_layout (stream, &info->OutputFormat);

  if (!caps.bIsSupported || layout == GST_VIDEO_FORMAT_UNKNOWN || left >= right || top >= bottom ||
      (left | top | right | bottom) % 2 != 0 || stream->coded_width < caps.nMinWidth ||
      stream->coded_height < caps.nMinHeight || stream->coded_width > caps.nMaxWidth ||
      stream->coded_height > caps.nMaxHeight ||
      stream->coded_width / 16 * (stream->coded_height / 16) > caps.nMaxMBCount)
    return FALSE;
  self->format = (GdlFrameFormat){layout, (gint)(right - left), (gint)(bottom - top)};
  describe (self, stream);

  setup->device = self->device;
  setup->is_progressive = stream->codec == cudaVideoCodec_HEVC || stream->progressive_sequence;
  info->CodecType = stream->codec;
  info->ChromaFormat = stream->chroma_format;
  info->bitDepthMinus8 = stream->bit_depth_luma_minus8;
  info->ulWidth = info->ulMaxWidth = stream->coded_width;
  info->ulHeight = info->ulMaxHeight = stream->coded_height;
  /* Spare surfaces let a decoder run ahead, but each must be cleared for the next source. */
  info->ulNumDecodeSurfaces =
      MIN (stream->min_num_decode_surfaces + (self->is_one_of_many ? 0 : DISPLAY_DELAY),
           GDL_MOST_DECODE_SURFACES);
  info->ulCreationFlags = cudaVideoCreate_PreferCUVID;
  info->DeinterlaceMode = cudaVideoDeinterlaceMode_Weave;
  info->display_area.left = (gshort)left;
  info->display_area.top = (gshort)top;
  info->display_area.right = (gshort)right;
  info->display_area.bottom = (gshort)bottom;
  info->ulTargetWidth = self->format.width;
  info->ulTargetHeight = self->format.height;
  return TRUE;
}

/* Upstream fault: NVIDIA's parser passes over a crop at the left or the top, which FFmpeg's size
 * includes. Its source is not public, and the driver versions are not known. */
static void
complete_crop (const GdlNvdec *self, CUVIDEOFORMAT *stream)
{
  const enum AVCodecID codec = self->track->codec->codec_id;
  GdlBitstream *bitstream;
  GdlCodedPicture picture;

  if (!self->packet || !gdl_codec_has_nal_units (codec))
    return;
  bitstream = gdl_bitstream_new (self->track->codec);
  picture = gdl_bitstream_parse (bitstream, self->packet);
  gdl_bitstream_free (bitstream);
  if (picture.width > 0 && picture.width <= stream->display_area.right)
    stream->display_area.left = stream->display_area.right - picture.width;
  if (picture.height > 0 && picture.height <= stream->display_area.bottom)
    stream->display_area.top = stream->display_area.bottom - picture.height;
}

/* Gives the parser the number of decode surfaces, or 0 to stop it. */
static int
on_sequence (void *user_data, CUVIDEOFORMAT *parsed)
{
  GdlNvdec *self = user_data;
  CUVIDEOFORMAT stream = *parsed;
  GdlCuvidSetup setup;
  guint n_surfaces;

  memset (&setup, 0, sizeof setup);
  if (!give_ready (self, 0))
    return 0;
  complete_crop (self, &stream);
  self->has_refused = !plan_decoder (self, &stream, &setup);
  GST_DEBUG ("%s gives %s for %ux%u with chroma format %d and %d bits", self->codec->name,
             self->has_refused ? "nothing" : gst_video_format_to_string (self->format.format),
             stream.coded_width, stream.coded_height, stream.chroma_format,
             stream.bit_depth_luma_minus8 + 8);
  if (self->has_refused)
    return 0;
  gdl_device_leave (self->device);
  n_surfaces =
      self->callbacks.count_surfaces (self->user_data, &self->format, gdl_cuvid_can_share (&setup));
  gdl_device_enter (self->device);
  setup.info.ulNumOutputSurfaces = CLAMP (n_surfaces, 1, GDL_MAX_SURFACES);

  if (self->decoder &&
      /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zeroed. */
      memcmp (gdl_cuvid_decoder_get_setup (self->decoder), &setup, sizeof setup) != 0)
    gdl_nvdec_release (self);
  if (!self->decoder)
    self->decoder = gdl_cuvid_decoder_acquire (
        &setup, n_surfaces == GDL_SHARED_SURFACES ? 2 : setup.info.ulNumOutputSurfaces, self->owner,
        &self->error);
  return self->decoder ? (int)setup.info.ulNumDecodeSurfaces : 0;
}

static gboolean
can_go_on (const GdlNvdec *self, gint surface)
{
  return self->decoder && !self->error && !self->has_refused && surface >= 0 &&
         surface < GDL_MOST_DECODE_SURFACES;
}

/* A picture that the driver refuses is damage, and shows as a frame that is missing. */
static int
on_picture (void *user_data, CUVIDPICPARAMS *picture)
{
  GdlNvdec *self = user_data;
  CUresult result;

  if (!can_go_on (self, picture->CurrPicIdx))
    return 0;
  /* The parser takes a surface to be free as soon as it has announced its frame. */
  for (guint i = self->ready->len; i-- > 0 && !picture->second_field;)
    if (g_array_index (self->ready, CUVIDPARSERDISPINFO, i).picture_index == picture->CurrPicIdx) {
      if (!give_ready (self, self->ready->len - i - 1))
        return 0;
      break;
    }
  /* Only the parser needs a placeholder: no picture reads its surface. */
  if (self->packet && (self->packet->flags & GDL_PACKET_IS_PLACEHOLDER)) {
    self->frame_ids[picture->CurrPicIdx] = GDL_NO_FRAME_ID;
    return 1;
  }
  result = gdl_cuvid_decoder_decode (self->decoder, picture);
  if (!picture->second_field)
    self->frame_ids[picture->CurrPicIdx] =
        result == CUDA_SUCCESS ? self->frame_id : GDL_NO_FRAME_ID;
  if (result != CUDA_SUCCESS && !self->codec->reorders)
    self->frame_id = GDL_NO_FRAME_ID;
  return result != CUDA_ERROR_OUT_OF_MEMORY || gdl_cuda_check (result, "decode", &self->error);
}

static int
on_display (void *user_data, CUVIDPARSERDISPINFO *picture)
{
  GdlNvdec *self = user_data;
  gint64 *frame_id;

  if (!picture || !can_go_on (self, picture->picture_index))
    return 0;
  frame_id = self->codec->reorders ? &self->frame_ids[picture->picture_index] : &self->frame_id;
  if (*frame_id != GDL_NO_FRAME_ID) {
    CUVIDPARSERDISPINFO ready = *picture;

    ready.timestamp = *frame_id;
    g_array_append_val (self->ready, ready);
  }
  *frame_id = GDL_NO_FRAME_ID;
  return give_ready (self, DISPLAY_DELAY);
}

static gboolean
open_parser (GdlNvdec *self)
{
  CUVIDPARSERPARAMS parameters = {.CodecType = self->codec->cuvid,
                                  .ulMaxNumDecodeSurfaces = 1,
                                  .ulErrorThreshold = 100,
                                  .pUserData = self,
                                  .pfnSequenceCallback = on_sequence,
                                  .pfnDecodePicture = on_picture,
                                  .pfnDisplayPicture = on_display};

  for (guint i = 0; i < GDL_MOST_DECODE_SURFACES; i++)
    self->frame_ids[i] = GDL_NO_FRAME_ID;
  return gdl_cuda_check (gdl_cuvid.cuvidCreateVideoParser (&self->parser, &parameters),
                         "open a video parser", &self->error);
}

static void
parse (GdlNvdec *self, const AVPacket *packet)
{
  CUVIDSOURCEDATAPACKET data = {.flags = packet ? CUVID_PKT_ENDOFPICTURE : CUVID_PKT_ENDOFSTREAM,
                                .payload_size = packet ? packet->size : 0,
                                .payload = packet ? packet->data : NULL};

  self->packet = packet;
  self->frame_id = packet ? packet->pts : GDL_NO_FRAME_ID;
  /* Its own failures are damage too. */
  gdl_cuvid.cuvidParseVideoData (self->parser, &data);
}

/* Not every key frame of MPEG-1 and MPEG-2 repeats the sequence header. */
static void
parse_first (GdlNvdec *self, const AVPacket *packet)
{
  const AVCodecParameters *codec = self->track->codec;
  g_autoptr (AVPacket) whole = av_packet_clone (packet);

  if ((codec->codec_id == AV_CODEC_ID_MPEG1VIDEO || codec->codec_id == AV_CODEC_ID_MPEG2VIDEO) &&
      !memmem (packet->data, MIN (packet->size, 64), "\0\0\1\xb3", 4))
    gdl_packet_prepend (whole, codec->extradata, codec->extradata_size);
  parse (self, whole);
}

gboolean
gdl_nvdec_send (GdlNvdec *self, const AVPacket *packet, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (self->device);

  self->has_refused = FALSE;
  if (self->parser)
    parse (self, packet);
  else if (packet && open_parser (self))
    parse_first (self, packet);
  /* A key frame that the parser cannot make sense of is left to libavcodec. */
  self->has_refused |= packet && !self->decoder && !self->error;
  if (!packet)
    give_ready (self, 0);
  if (!packet || self->has_refused || self->error)
    close_parser (self);
  if (!self->error)
    return TRUE;
  g_propagate_error (error, g_steal_pointer (&self->error));
  return FALSE;
}
