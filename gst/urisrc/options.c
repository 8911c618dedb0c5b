/* The properties of dlpackurisrc that say how to read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/options.h"

#include "base/fields.h"
#include "base/surfaces.h"
#include "common/param-spec.h"

#define FLAGS GDL_PARAM_READY
#define ADD(field, spec) \
  gdl_class_add_field (klass, offset + offsetof (GdlSourceOptions, field), spec)

static const GEnumValue on_error_values[] = {
    {GDL_ON_ERROR_FAIL, "A bad file is an error, and a live source is tried again", "fail"},
    {GDL_ON_ERROR_SKIP, "Post a warning, and end only this branch", "skip"},
    {0},
};

static const GEnumValue live_values[] = {
    {GDL_LIVENESS_AUTO,
     "RTSP, RTMP, SRT, UDP, devices, Motion JPEG over HTTP, and HLS or DASH with no end", "auto"},
    {GDL_LIVENESS_YES, "Keep up with it, and reconnect", "yes"},
    {GDL_LIVENESS_NO, "Read every frame, to the end", "no"},
    {0},
};

static const GEnumValue transport_values[] = {
    {GDL_TRANSPORT_TCP, "Within the RTSP connection", "tcp"},
    {GDL_TRANSPORT_UDP, "UDP, unicast or multicast", "udp"},
    {0},
};

void
gdl_source_options_install (GObjectClass *klass, gsize offset)
{
  ADD (surfaces,
       gdl_param_spec_number (G_TYPE_UINT, "surfaces",
                              "The hardware decoder's output surfaces: two more than the frames "
                              "that downstream holds at once; 0 is automatic",
                              0, GDL_MAX_SURFACES, 0, FLAGS));
  ADD (max_fps,
       gdl_param_spec_number (G_TYPE_DOUBLE, "max-fps",
                              "Give at most this many frames a second, and decode no more than "
                              "they need; 0 is all",
                              0, 100000, 0, FLAGS));
  ADD (keyframes_only,
       g_param_spec_boolean ("keyframes-only", NULL, "Decode only the key frames", FALSE, FLAGS));
  ADD (on_error, gdl_param_spec_enum ("on-error", "GstDLPackOnError", on_error_values,
                                      "What follows when a source fails", FLAGS));
  ADD (live, gdl_param_spec_enum ("live", "GstDLPackLive", live_values,
                                  "Whether the URI is that of a live source", FLAGS));
  ADD (transport, gdl_param_spec_enum ("transport", "GstDLPackTransport", transport_values,
                                       "How RTSP carries the video", FLAGS));
  ADD (latency,
       gdl_param_spec_number (G_TYPE_UINT, "latency",
                              "The milliseconds that a live source allows for the network's jitter",
                              0, 60000, 50, FLAGS));
  ADD (max_lateness,
       gdl_param_spec_number (G_TYPE_DOUBLE, "max-lateness",
                              "The seconds that a camera's frame may wait for downstream, "
                              "undecoded, before it is dropped",
                              0.1, 60, 1, GDL_PARAM_PLAYING));
  ADD (stall_timeout, gdl_param_spec_number (
                          G_TYPE_DOUBLE, "stall-timeout",
                          "The seconds that data may be overdue before a connection is given up",
                          0.1, 3600, 5, FLAGS));
  ADD (retries, gdl_param_spec_number (G_TYPE_INT, "retries",
                                       "How often in a row a live source is tried again; -1 is for "
                                       "ever, or 0 with on-error=skip",
                                       -1, G_MAXINT, -1, FLAGS));
  ADD (share_decoder,
       g_param_spec_boolean ("share-decoder", NULL,
                             "With keyframes-only, share the GPU's decoders with other "
                             "streams, for more cameras than it has decoders",
                             FALSE, FLAGS));
  ADD (start,
       gdl_param_spec_number (G_TYPE_DOUBLE, "start", "Give a file's frames from this second on", 0,
                              GDL_MAX_SECONDS, 0, FLAGS));
  ADD (end, gdl_param_spec_number (
                G_TYPE_DOUBLE, "end",
                "Give a file's frames up to, and not including, this second; -1 is all", -1,
                GDL_MAX_SECONDS, -1, FLAGS));
  ADD (video_track, gdl_param_spec_number (G_TYPE_INT, "video-track",
                                           "Which of a file's moving video tracks to read, from 0; "
                                           "-1 is the one that a player would choose",
                                           -1, G_MAXINT16, -1, FLAGS));
}

gboolean
gdl_source_options_check (const GdlSourceOptions *options, GError **error)
{
  if (options->share_decoder && !options->keyframes_only)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Only key frames can share a decoder. Set keyframes-only=true, or "
                     "remove share-decoder.");
  return gdl_check_range (options->start, options->end, error);
}

GdlSelection
gdl_source_options_select (const GdlSourceOptions *options)
{
  GdlSelection selection = gdl_select_range (options->start, options->end);

  selection.keyframes_only = options->keyframes_only;
  selection.max_fps = options->max_fps;
  return selection;
}

AVRational
gdl_source_options_limit_rate (const GdlSourceOptions *options, AVRational rate)
{
  if (options->keyframes_only)
    return (AVRational){0, 1};
  if (options->max_fps > 0 && rate.num > options->max_fps * rate.den)
    gst_util_double_to_fraction (options->max_fps, &rate.num, &rate.den);
  return rate;
}

void
gdl_source_options_set_duration (const GdlSourceOptions *options, GstBuffer *frame)
{
  if (options->keyframes_only)
    GST_BUFFER_DURATION (frame) = GST_CLOCK_TIME_NONE;
  else if (options->max_fps > 0)
    GST_BUFFER_DURATION (frame) =
        MAX (GST_BUFFER_DURATION (frame), (GstClockTime)GDL_PERIOD (options->max_fps));
}

const gchar *
gdl_source_options_find_for_files (const GdlSourceOptions *options)
{
  if (options->start > 0)
    return "start";
  if (options->end >= 0)
    return "end";
  return options->video_track > 0 ? "video-track" : NULL;
}
