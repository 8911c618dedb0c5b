/* From a plan's packets to its frames, in hardware where the GPU can and else in software.
 *
 * A packet's id is its frame's number in the file. So a frame that a decoder passes over is
 * known to be lost, and the others keep their numbers and their times.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/decoder.h"

#include "decode/avcodec.h"
#include "decode/bitstream.h"

#include <libavutil/pixdesc.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

#define MOST_THREADS 16
#define MOST_BORROWERS 16

/* With `share-decoder`, a stream borrows one of the pool's decoders for each key frame. */
static atomic_uint n_sharing_streams;
static GMutex borrow_lock;
static GCond has_returned;
static guint n_borrowers; /* under the lock */

typedef struct {
  GdlPlannedFrame frame;
  gboolean is_wanted, is_unordered;
} Awaited;

struct GdlFrameDecoder {
  GdlDecoding *decoding;
  GdlFrameSink sink;
  gpointer user_data;

  const GdlTrack *track;
  GdlNvdec *hardware; /* NULL where the GPU has none for the track */
  GdlAvDecoder *software;
  gboolean is_running, uses_hardware;
  GArray *awaited; /* of Awaited, by rising index */

  /* For sharing. */
  GdlNalParser *nal;
  gboolean shares; /* in the present run */
  gboolean is_counted, is_borrowing;
  /* The borrowed decoder's frame. It is given afterwards, since that may take any time. */
  struct {
    gboolean has_frame;
    GdlPlannedFrame frame;
    GstBuffer *buffer; /* NULL where it is lost */
    GdlFrameFormat format;
  } withheld;
};

void
gdl_decoding_init (GdlDecoding *decoding, GdlDevice *device, GdlCopyCounter *counter,
                   const gchar *name)
{
  static _Atomic guint64 last_owner;

  *decoding = (GdlDecoding){device, counter, name, ++last_owner, 1, "none", 0, GST_CLOCK_TIME_NONE};
  decoding->n_sharing = 1;
}

void
gdl_decoding_warn_of_own_decoder (GdlCopyCounter *counter, const gchar *name)
{
  g_autofree gchar *text = g_strdup_printf (
      "'%s' has a decoder of its own, since one cannot be shared for this stream. Use progressive "
      "4:2:0 video, in HEVC or 8-bit H.264, and elements that take CUDA memory.",
      name);

  gdl_copy_counter_warn_once (counter, text);
}

/* As in FFmpeg, one more than there are cores makes up for those that wait. */
guint
gdl_decoding_share_cores (guint n_sources)
{
  const guint share = g_get_num_processors () / n_sources;

  return share > 1 ? MIN (share + 1, MOST_THREADS) : 1;
}

GdlFrameDecoder *
gdl_frame_decoder_new (GdlDecoding *decoding, const GdlFrameSink *sink, gpointer user_data)
{
  GdlFrameDecoder *self = g_new0 (GdlFrameDecoder, 1);

  self->decoding = decoding;
  self->sink = *sink;
  self->user_data = user_data;
  self->awaited = g_array_new (FALSE, FALSE, sizeof (Awaited));
  return self;
}

static void
close_decoders (GdlFrameDecoder *self)
{
  g_clear_pointer (&self->nal, gdl_nal_parser_free);
  g_clear_pointer (&self->hardware, gdl_nvdec_free);
  g_clear_pointer (&self->software, gdl_av_decoder_free);
}

void
gdl_frame_decoder_free (GdlFrameDecoder *self)
{
  n_sharing_streams -= self->is_counted;
  gst_clear_buffer (&self->withheld.buffer);
  close_decoders (self);
  g_array_unref (self->awaited);
  g_free (self);
}

static Awaited *
get_awaited (const GdlFrameDecoder *self, guint place)
{
  return &g_array_index (self->awaited, Awaited, place);
}

/* Its place, or -1. Where the order was not known beforehand, the decoder's order decides. */
static gint
find_awaited (const GdlFrameDecoder *self, gint64 frame_id)
{
  for (guint i = 0; i < self->awaited->len; i++)
    if (get_awaited (self, i)->frame.index == frame_id || get_awaited (self, i)->is_unordered)
      return (gint)i;
  return -1;
}

static void
note_damage (GdlFrameDecoder *self, const GdlPlannedFrame *frame)
{
  GstClockTime earliest = self->decoding->first_damage;

  GST_DEBUG ("frame %u of '%s' is damaged or lost", frame->index, self->decoding->name);
  while (frame->time < earliest &&
         !atomic_compare_exchange_weak (&self->decoding->first_damage, &earliest, frame->time))
    continue;
}

static gboolean
give (GdlFrameDecoder *self, const GdlPlannedFrame *frame, GstBuffer *buffer,
      const GdlFrameFormat *format, GError **error)
{
  if (!self->is_borrowing)
    return self->sink.take (self->user_data, frame, buffer, format, error);
  self->withheld.has_frame = TRUE;
  self->withheld.frame = *frame;
  self->withheld.buffer = buffer;
  if (buffer)
    self->withheld.format = *format;
  return TRUE;
}

static gboolean
give_withheld (GdlFrameDecoder *self, GError **error)
{
  GstBuffer *buffer = g_steal_pointer (&self->withheld.buffer);
  const gboolean has_frame = self->withheld.has_frame;

  self->withheld.has_frame = FALSE;
  return !has_frame ||
         give (self, &self->withheld.frame, buffer, buffer ? &self->withheld.format : NULL, error);
}

/* Waits until few enough streams are borrowing. */
static void
begin_borrowing (GdlFrameDecoder *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&borrow_lock);

  while (n_borrowers == MOST_BORROWERS)
    g_cond_wait (&has_returned, &borrow_lock);
  n_borrowers++;
  self->is_borrowing = TRUE;
}

static void
end_borrowing (GdlFrameDecoder *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&borrow_lock);

  self->is_borrowing = FALSE;
  n_borrowers--;
  g_cond_signal (&has_returned);
}

static gboolean
give_up_first (GdlFrameDecoder *self, guint count, GError **error)
{
  for (; count > 0; count--) {
    const Awaited lost = *get_awaited (self, 0);

    g_array_remove_index (self->awaited, 0);
    /* Those that were sent only to bring out an earlier one need not appear themselves. */
    if (lost.is_wanted || !lost.is_unordered)
      note_damage (self, &lost.frame);
    if (lost.is_wanted && !give (self, &lost.frame, NULL, NULL, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
wants (gpointer user_data, gint64 frame_id)
{
  const gint place = find_awaited (user_data, frame_id);

  return place >= 0 && get_awaited (user_data, place)->is_wanted;
}

static gboolean
output (gpointer user_data, gint64 frame_id, GstBuffer *taken, const GdlFrameFormat *format,
        gboolean is_damaged, GError **error)
{
  GdlFrameDecoder *self = user_data;
  g_autoptr (GstBuffer) buffer = taken;
  const gint place = find_awaited (self, frame_id);

  if (place < 0)
    return TRUE;
  if (!give_up_first (self, place, error))
    return FALSE;

  const GdlPlannedFrame frame = get_awaited (self, 0)->frame;
  g_array_remove_index (self->awaited, 0);
  self->decoding->n_decoded++;
  if (is_damaged)
    note_damage (self, &frame);
  if (!buffer)
    return TRUE;
  GST_BUFFER_PTS (buffer) = frame.time;
  GST_BUFFER_DURATION (buffer) = frame.duration;
  return give (self, &frame, g_steal_pointer (&buffer), format, error);
}

static guint
count_surfaces (gpointer user_data, const GdlFrameFormat *format, gboolean can_share)
{
  GdlFrameDecoder *self = user_data;

  self->decoding->decoder = gdl_nvdec_get_name (self->hardware);
  if (self->is_borrowing && can_share)
    return GDL_SHARED_SURFACES;
  if (self->is_borrowing) {
    end_borrowing (self);
    gdl_decoding_warn_of_own_decoder (self->decoding->counter, self->decoding->name);
  }
  return self->sink.count_surfaces (self->user_data, format);
}

static gboolean
send_to_software (GdlFrameDecoder *self, const AVPacket *packet, GError **error)
{
  GError *failure = NULL;

  if (!gdl_av_decoder_send (self->software, packet, error))
    return FALSE;
  while (!failure) {
    g_autoptr (AVFrame) frame = gdl_av_decoder_receive (self->software, &failure);
    GstBuffer *buffer = NULL;
    GdlFrameFormat format;

    if (!frame)
      break;
    if (!wants (self, frame->pts) ||
        (buffer = gdl_av_decoder_wrap (self->software, frame, self->decoding->counter, &format,
                                       &failure)))
      output (self, frame->pts, buffer, &format,
              frame->decode_error_flags || (frame->flags & AV_FRAME_FLAG_CORRUPT), &failure);
  }
  if (failure)
    g_propagate_error (error, failure);
  return !failure;
}

gboolean
gdl_frame_decoder_drain (GdlFrameDecoder *self, GError **error)
{
  if (!self->is_running)
    return TRUE;
  self->is_running = FALSE;
  if (self->uses_hardware ? !gdl_nvdec_send (self->hardware, NULL, error)
                          : !send_to_software (self, NULL, error))
    return FALSE;
  if (!self->uses_hardware)
    gdl_av_decoder_reset (self->software);
  return give_up_first (self, self->awaited->len, error);
}

/* Pictures are decoded on the CPU by every other program too, so that is no news. */
static void
warn_of_software (GdlFrameDecoder *self, const GdlStep *step)
{
  const GdlDecoding *decoding = self->decoding;
  const AVCodecParameters *codec = self->track->codec;
  const gchar *layout = av_get_pix_fmt_name (codec->format);
  g_autofree gchar *text = NULL;

  if (!gdl_device_is_cuda (decoding->device) || self->track->is_picture)
    return;
  if (self->hardware && step->lacks_key)
    text = g_strdup_printf ("'%s' is decoded in software up to its first key frame, since it does "
                            "not begin with one.",
                            decoding->name);
  else
    text = g_strdup_printf (
        "'%s' is decoded in software, by %s: %s has no usable decoder for %s, %s, %dx%d.",
        decoding->name, gdl_av_decoder_get_name (self->software),
        gdl_device_get_name (decoding->device), avcodec_get_name (codec->codec_id),
        layout ? layout : "this format", codec->width, codec->height);
  gdl_copy_counter_warn_once (decoding->counter, text);
}

static gboolean
use_software (GdlFrameDecoder *self, const GdlStep *step, GError **error)
{
  self->uses_hardware = FALSE;
  if (!self->software) {
    GST_INFO ("'%s' is decoded in software: %s", self->decoding->name,
              !gdl_device_is_cuda (self->decoding->device) ? "its device is the CPU"
              : !self->hardware ? "the GPU has no decoder for its codec, or it is a picture"
              : step->lacks_key ? "it begins with no key frame"
                                : "the GPU has refused its format");
    self->software = gdl_av_decoder_new (self->track, self->decoding->n_threads, FALSE, error);
  }
  if (!self->software)
    return FALSE;
  self->decoding->decoder = gdl_av_decoder_get_name (self->software);
  warn_of_software (self, step);
  return TRUE;
}

static gboolean
begin_run (GdlFrameDecoder *self, const GdlStep *step, GError **error)
{
  static const GdlNvdecCallbacks callbacks = {count_surfaces, wants, output};
  const GdlDecoding *decoding = self->decoding;

  if (!gdl_frame_decoder_drain (self, error))
    return FALSE;
  if (self->track != step->track) {
    close_decoders (self);
    self->track = step->track;
    self->hardware = gdl_nvdec_new (decoding->device, step->track, decoding->owner,
                                    decoding->is_one_of_many, decoding->counter, &callbacks, self);
    if (decoding->shares && self->hardware)
      self->nal = gdl_nal_parser_new (step->track->codec);
  }
  self->uses_hardware = self->hardware && !step->lacks_key;
  self->shares = self->uses_hardware && decoding->shares;
  self->is_running = self->uses_hardware || use_software (self, step, error);
  return self->is_running;
}

static void
await (GdlFrameDecoder *self, const GdlStep *step)
{
  const Awaited awaited = {step->frame, step->role == GDL_STEP_WANTED, step->is_unordered};
  guint place = self->awaited->len;

  while (place > 0 && get_awaited (self, place - 1)->frame.index > step->frame.index)
    place--;
  g_array_insert_val (self->awaited, place, awaited);
}

/* A stream that turns out to need a decoder of its own stops sharing, and goes on as any other. */
static gboolean
send_to_shared (GdlFrameDecoder *self, const AVPacket *packet, GError **error)
{
  gboolean is_fine;

  self->is_running = TRUE;
  begin_borrowing (self);
  is_fine = gdl_nvdec_send (self->hardware, packet, error);
  self->shares = is_fine && self->is_borrowing && !gdl_nvdec_has_refused (self->hardware);
  if (self->shares)
    is_fine = gdl_frame_decoder_drain (self, error);
  if (self->is_borrowing) {
    gdl_nvdec_release (self->hardware);
    end_borrowing (self);
  }
  n_sharing_streams += self->shares - self->is_counted;
  self->is_counted = self->shares;
  self->decoding->n_sharing = self->shares ? n_sharing_streams : 1;
  return is_fine && give_withheld (self, error);
}

/* Each borrowed decoder has a new parser, also where the plan goes on with its run. */
static void
repeat_parameter_sets (GdlFrameDecoder *self, const GdlStep *step, AVPacket *packet)
{
  gdl_nal_parser_parse (self->nal, packet);
  if (!step->begins_run)
    gdl_bitstream_restore_state (self->track->codec->codec_id, gdl_nal_parser_get_sets (self->nal),
                                 packet);
}

gboolean
gdl_frame_decoder_send (GdlFrameDecoder *self, GdlStep *step, GError **error)
{
  g_autoptr (AVPacket) packet = g_steal_pointer (&step->packet);

  if (step->begins_run && !begin_run (self, step, error))
    return FALSE;
  if (self->shares && self->nal)
    repeat_parameter_sets (self, step, packet);
  if (self->shares && step->role != GDL_STEP_WANTED)
    return TRUE;
  if (step->role != GDL_STEP_NONE)
    await (self, step);
  packet->pts = step->role == GDL_STEP_NONE ? GDL_NO_FRAME_ID : (gint64)step->frame.index;
  packet->dts = AV_NOPTS_VALUE;
  packet->flags &= ~(AV_PKT_FLAG_DISCARD | AV_PKT_FLAG_CORRUPT);
  if (!self->uses_hardware)
    return send_to_software (self, packet, error);
  if (self->shares ? !send_to_shared (self, packet, error)
                   : !gdl_nvdec_send (self->hardware, packet, error))
    return FALSE;
  if (!gdl_nvdec_has_refused (self->hardware))
    return TRUE;
  return use_software (self, step, error) && send_to_software (self, packet, error);
}

gboolean
gdl_frame_decoder_finish (GdlFrameDecoder *self, GError *failure, GError **error)
{
  if (!failure)
    return gdl_frame_decoder_drain (self, error);
  /* The frames before a failure to read are still good. */
  gdl_frame_decoder_drain (self, NULL);
  g_propagate_error (error, failure);
  return FALSE;
}

gboolean
gdl_frame_decoder_run (GdlFrameDecoder *self, GdlPlan *plan, GError **error)
{
  GError *failure = NULL;
  GdlStep step;

  while (gdl_plan_next (plan, &step, &failure))
    if (!gdl_frame_decoder_send (self, &step, error))
      return FALSE;
  return gdl_frame_decoder_finish (self, failure, error);
}

gboolean
gdl_decoding_check (GdlDecoding *decoding, GdlIndex *index, GdlPlan *plan, GError **error)
{
  const GstClockTime damaged = decoding->first_damage;
  g_autofree gchar *damage =
      plan ? gdl_plan_describe_damage (plan) : gdl_index_describe_damage (index, 0, GDL_AT_THE_END);
  GdlIndexFrame first;

  if (!gdl_index_get_frame (index, 0, &first) ||
      (GST_CLOCK_TIME_IS_VALID (damaged) && decoding->n_decoded == 0)) {
    gdl_index_explain_emptiness (index, error);
    return FALSE;
  }
  if (damage)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "%s", damage);
  if (GST_CLOCK_TIME_IS_VALID (damaged))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "at %.2f s, a frame of it is damaged or cut short. Copy or record it again.",
                     (gdouble)damaged / GST_SECOND);
  return TRUE;
}
