/* Damaged input for every parser of containers, bitstreams, pictures, playlists and addresses.
 *
 * Each input must give a result or a readable error. This program tries seeded damage to valid
 * inputs that it makes itself; with -DGDL_LIBFUZZER it is a target for scripts/fuzz.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/bitstream.h"
#include "decode/decoder.h"
#include "decode/gray-frame.h"
#include "decode/jpeg.h"
#include "decode/packet-loss.h"
#include "decode/picture.h"
#include "decode/references.h"
#include "mux/audio.h"
#include "urisrc/location.h"

#include <fcntl.h>
#include <glib/gstdio.h>

/* An input's first byte says what the rest is. */
typedef enum {
  VIDEO,
  PIPE,
  PLAYLIST,
  PACKETS, /* a byte for the codec; then the configuration and the packets, each before SEPARATOR */
  PICTURE,
  AUDIO,
  ADDRESS,
  N_KINDS,
} Kind;

#define SEPARATOR "NEXT"
#define MOST_PACKETS 200
#define LITERAL(text) text, sizeof text - 1
#define FRAMES(count)                                                                              \
  "videotestsrc pattern=ball num-buffers=" #count " ! video/x-raw,format=I420,width=64,height=64 " \
  "! "
#define H264 FRAMES (12) "x264enc bframes=3 b-adapt=0 b-pyramid=1 ref=3 key-int-max=8 threads=1 ! "
#define HEVC                                                                              \
  "ffmpeg -nostdin -v error -f lavfi -i testsrc2=64x64:d=0.48 -c:v libx265 -x265-params " \
  "info=0:pools=none:log-level=none:keyint=8 -f matroska"
#define EXIF "II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"

static const enum AVCodecID codecs[] = {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_MPEG4,
                                        AV_CODEC_ID_VP8, AV_CODEC_ID_VP9};

static const struct {
  Kind kind;
  const gchar *pipeline; /* or else the bytes; with neither, it is a HEIC picture */
  const gchar *bytes;
  gsize size;
} seeds[] = {
    {VIDEO, H264 "mp4mux"},
    {VIDEO, H264 "mpegtsmux"},
    {VIDEO, H264 "avimux"},
    {VIDEO, HEVC},
    {PIPE, H264 "mp4mux"},
    {PIPE, H264 "mpegtsmux"},
    {PLAYLIST, NULL,
     LITERAL ("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nsegment.ts\n"
              "#EXTINF:1,\n./segment.ts\n#EXT-X-ENDLIST\n")},
    {PACKETS, H264 "mp4mux"},
    {PACKETS, H264 "mpegtsmux"},
    {PACKETS, HEVC},
    {PACKETS, FRAMES (6) "avenc_mpeg4 ! avimux"},
    {PACKETS, FRAMES (6) "vp9enc deadline=1 ! webmmux"},
    {PICTURE, FRAMES (1) "jpegenc"},
    {PICTURE, FRAMES (1) "videoconvert ! pngenc"},
    {PICTURE},
    {PICTURE, NULL, LITERAL (EXIF)},
    {PICTURE, NULL, LITERAL ("\xff\xd8\xff\xe1\0\42Exif\0\0" EXIF "\xff\xd9")},
    {PICTURE, NULL, LITERAL ("\x89PNG\r\n\x1a\n\0\0\0\32eXIf" EXIF "\0\0\0\0")},
    {PICTURE, NULL, LITERAL ("RIFF\46\0\0\0WEBPEXIF\32\0\0\0" EXIF)},
    {AUDIO, "audiotestsrc num-buffers=2 samplesperbuffer=400 ! matroskamux"},
    {AUDIO, "audiotestsrc num-buffers=4 ! avenc_aac ! aacparse ! mpegtsmux"},
    {ADDRESS, NULL, LITERAL ("rtsp://me:p%40ss/w@[::1]:554/user=a&pwd=b?channel=1&jwt=c#d")},
};

static gchar *folder; /* scratch space */

static gchar *
write_file (const gchar *name, gconstpointer data, gsize size)
{
  gchar *path = g_build_filename (folder, name, NULL);

  if (!g_file_set_contents_full (path, data, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL))
    g_error ("cannot write %s", path);
  return path;
}

/* Trying an input. These return whether it was accepted. */

static gboolean
drop_frame (gpointer unused, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  gst_clear_buffer (&buffer);
  return TRUE;
}

static gboolean
decode (GdlIndex *index, GdlPlan *plan, GError **error)
{
  static const GdlFrameSink sink = {NULL, drop_frame};
  GdlDecoding decoding;

  gdl_decoding_init (&decoding, gdl_device_get_host (), NULL, "input");
  g_autoptr (GdlFrameDecoder) decoder = gdl_frame_decoder_new (&decoding, &sink, NULL);

  return gdl_frame_decoder_run (decoder, plan, error) &&
         gdl_decoding_check (&decoding, index, plan, error);
}

/* Video is only planned, since decoding it is FFmpeg's work. */
static gboolean
try_file (GdlInput *taken, GError **error)
{
  g_autoptr (GdlInput) input = taken;
  g_autoptr (GdlIndex) index = gdl_index_open (input, -1, error);
  const GdlSelection selection = {.end = GST_CLOCK_TIME_NONE, .max_fps = 7};
  guint n_steps = 0;

  if (!index)
    return FALSE;
  /* The second time, packets are read again. */
  for (gint pass = 0; pass <= input->can_seek; pass++) {
    g_autoptr (GdlPlan) plan = gdl_plan_new (index, &selection);
    GdlStep step;

    if (gdl_index_get_container (index)->track->is_picture)
      return decode (index, plan, error);
    for (; n_steps < MOST_PACKETS && gdl_plan_next (plan, &step, NULL); n_steps++)
      gdl_packet_free (step.packet);
    g_free (gdl_plan_describe_damage (plan));
  }
  return n_steps > 0;
}

static gboolean
try_pipe (const gchar *path, GError **error)
{
  g_autofd gint descriptor = open (path, O_RDONLY | O_CLOEXEC);
  g_autofree gchar *location = g_strdup_printf ("fd://%d", descriptor);
  gchar kind;

  /* One that does not stand at its start is read as a stream. */
  return descriptor >= 0 && read (descriptor, &kind, 1) == 1 &&
         try_file (gdl_location_take_descriptor (location), error);
}

/* NULL after the last. */
static AVPacket *
next_packet (const guint8 **at, const guint8 *end)
{
  const guint8 *stop = memmem (*at, end - *at, SEPARATOR, strlen (SEPARATOR));
  AVPacket *packet = stop ? av_packet_alloc () : NULL;

  if (packet) {
    gdl_packet_prepend (packet, *at, stop - *at);
    *at = stop + strlen (SEPARATOR);
  }
  return packet;
}

static gboolean
try_packets (const guint8 *data, gsize size)
{
  const guint8 *at = data + 1;
  g_autoptr (AVPacket) configuration = size > 0 ? next_packet (&at, data + size) : NULL;
  g_autoptr (GByteArray) placeholders = g_byte_array_new ();
  g_autofree GdlReferences *references = gdl_references_new ();
  gboolean has_key = FALSE;

  if (!configuration)
    return FALSE;
  const AVCodecParameters codec = {AVMEDIA_TYPE_VIDEO, codecs[data[0] % G_N_ELEMENTS (codecs)],
                                   .extradata = configuration->data,
                                   .extradata_size = configuration->size};
  GdlBitstream *bitstream = gdl_bitstream_new (&codec);

  gdl_libav_capture_log (NULL);
  for (AVPacket *packet; (packet = next_packet (&at, data + size)); gdl_packet_free (packet)) {
    packet->flags = AV_PKT_FLAG_KEY;
    if (packet->size == 0 || !gdl_bitstream_prepare (bitstream, packet))
      continue;
    const GdlCodedPicture picture = gdl_bitstream_parse (bitstream, packet);

    has_key |= picture.is_key;
    gdl_references_add (references, gdl_bitstream_get_slices (bitstream), picture.order,
                        placeholders);
    gdl_packet_has_lost_slices (packet, codec.codec_id);
  }
  gdl_bitstream_free (bitstream);
  return has_key;
}

/* A packet has padding, in which a sanitizer would miss a stray read. @data has none. */
static gboolean
try_picture (const guint8 *data, gsize size)
{
  static const enum AVCodecID with_exif[] = {AV_CODEC_ID_MJPEG, AV_CODEC_ID_PNG, AV_CODEC_ID_WEBP,
                                             AV_CODEC_ID_TIFF};
  const AVPacket file = {.data = (guint8 *)data, .size = (gint)size};
  GstVideoOrientationMethod orientation = GST_VIDEO_ORIENTATION_IDENTITY;
  g_autoptr (AVFrame) heif = gdl_heif_decode (&file, &orientation, NULL);
  GdlFrameFormat format;

  if (MAX (gdl_jpeg_check_baseline (data, size, &format), gdl_jpeg_measure (data, size)) > size)
    g_error ("a JPEG picture is larger than its file");
  for (gsize i = 0; i < G_N_ELEMENTS (with_exif); i++)
    orientation |= gdl_exif_find_orientation (with_exif[i], data, size);
  return orientation != GST_VIDEO_ORIENTATION_IDENTITY;
}

static gboolean
try_audio (const gchar *path, GError **error)
{
  GdlAudioReader *reader = gdl_audio_reader_open (gdl_input_new_for_path (path), "mp4", 0, error);
  AVPacket *packet;

  if (!reader)
    return FALSE;
  for (guint i = 0; i < MOST_PACKETS && (packet = gdl_audio_reader_read (reader)); i++)
    gdl_packet_free (packet);
  gdl_audio_reader_free (reader);
  return TRUE;
}

/* Nothing is opened. */
static gboolean
try_address (const guint8 *data, gsize size)
{
  g_autofree gchar *text = g_strndup ((const gchar *)data, size);
  g_autofree gchar *name = text ? gdl_location_get_name (text) : NULL;
  g_autofree gchar *censored = text ? gdl_location_censor (text, text) : NULL;
  g_autofree gchar *escaped = text ? gdl_location_escape_credentials (text) : NULL;

  if (text && !(g_utf8_validate (name, -1, NULL) && g_utf8_validate (censored, -1, NULL)))
    g_error ("an address is not shown as UTF-8");
  return escaped != NULL;
}

/* @size is at least 1. */
static gboolean
try_input (const guint8 *bytes, gsize size)
{
  const Kind kind = bytes[0] % N_KINDS;
  const gsize skipped = kind != PIPE;
  g_autofree guint8 *data = memcpy (g_malloc (size - 1 + (size == 1)), bytes + 1, size - 1);
  g_autofree gchar *path = NULL;
  g_autoptr (GError) error = NULL;
  gboolean accepted;

  if (kind == PACKETS || kind == ADDRESS)
    return kind == PACKETS ? try_packets (data, size - 1) : try_address (data, size - 1);
  path = write_file (kind == PLAYLIST ? "list.m3u8" : "input", bytes + skipped, size - skipped);
  accepted = kind == AUDIO  ? try_audio (path, &error)
             : kind == PIPE ? try_pipe (path, &error)
                            : try_file (gdl_input_new_for_path (path), &error);
  if (error && (!*error->message || !g_utf8_validate (error->message, -1, NULL)))
    g_error ("a refusal has no readable message");
  g_unlink (path);
  return (kind == PICTURE && try_picture (data, size - 1)) || accepted;
}

/* Making the seeds. */

/* FALSE where an element is not installed. */
static gboolean
run_pipeline (const gchar *description, const gchar *path)
{
  g_autofree gchar *whole = g_strdup_printf ("%s ! filesink location=\"%s\"", description, path);
  g_autoptr (GError) error = NULL;
  g_autoptr (GstElement) pipeline =
      gst_parse_launch_full (whole, NULL, GST_PARSE_FLAG_FATAL_ERRORS, &error);

  if (g_error_matches (error, GST_PARSE_ERROR, GST_PARSE_ERROR_NO_SUCH_ELEMENT))
    return FALSE;
  g_assert_no_error (error);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  gst_message_unref (gst_bus_timed_pop_filtered (GST_ELEMENT_BUS (pipeline), GST_CLOCK_TIME_NONE,
                                                 GST_MESSAGE_EOS | GST_MESSAGE_ERROR));
  gst_element_set_state (pipeline, GST_STATE_NULL);
  return TRUE;
}

/* @description is a pipeline or FFmpeg's command, without its output. FALSE where it cannot run. */
static gboolean
append_output (GString *seed, const gchar *description)
{
  g_autofree gchar *path = g_build_filename (folder, "made", NULL);
  g_autofree gchar *command = g_strdup_printf ("%s '%s'", description, path);
  g_autofree gchar *content = NULL;
  gint status = 0;
  gsize size;

  if (g_str_has_prefix (description, "ffmpeg")
          ? !g_spawn_command_line_sync (command, NULL, NULL, &status, NULL) || status != 0
          : !run_pipeline (description, path))
    return FALSE;
  if (!g_file_get_contents (path, &content, &size, NULL))
    g_error ("%s wrote nothing", description);
  g_string_append_len (seed, content, (gssize)size);
  g_unlink (path);
  return TRUE;
}

static void
replace_file_by_packets (GString *seed)
{
  g_autofree gchar *path = write_file ("input", seed->str + 1, seed->len - 1);
  g_autoptr (GdlInput) input = gdl_input_new_for_path (path);
  g_autoptr (GdlContainer) container = gdl_container_open (input, -1, NULL);
  const AVCodecParameters *codec = container->track->codec;

  g_string_truncate (seed, 1);
  for (gsize i = 0; i < G_N_ELEMENTS (codecs); i++)
    if (codecs[i] == codec->codec_id)
      g_string_append_c (seed, (gchar)i);
  g_string_append_len (seed, (const gchar *)codec->extradata, codec->extradata_size);
  for (AVPacket *packet; (packet = gdl_container_read (container)); gdl_packet_free (packet))
    g_string_append_len (g_string_append (seed, SEPARATOR), (gchar *)packet->data, packet->size);
  g_string_append (seed, SEPARATOR);
  g_unlink (path);
}

/* A grid of one tile twice, cropped, turned and mirrored. The tile is the rest of the file. */
static void
append_heic (GString *seed)
{
  g_autoptr (GBytes) tile = gdl_gray_frame_hevc (32, 32, 8);
  static const gchar head[] =
      "\0\0\0\20ftypheic\0\0\0\0"
      "\0\0\1\40meta\0\0\0\0"
      "\0\0\0\16pitm\0\0\0\0\0\1"
      "\0\0\0\66iinf\0\0\0\0\0\2"
      "\0\0\0\24infe\2\0\0\0\0\1\0\0grid"
      "\0\0\0\24infe\2\0\0\0\0\2\0\0hvc1"
      "\0\0\0\34iref\0\0\0\0"
      "\0\0\0\20dimg\0\1\0\2\0\2\0\2"
      "\0\0\0\164iprp"
      "\0\0\0\125ipco"
      "\0\0\0\50clap\0\0\0\40\0\0\0\1\0\0\0\20\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\1"
      "\0\0\0\11irot\1"
      "\0\0\0\11imir\0"
      "\0\0\0\23colrnclx\0\1\0\1\0\1\200"
      "\0\0\0\27ipma\0\0\0\0\0\0\0\1\0\1\4\1\2\3\4"
      "\0\0\0\20idat\0\0\0\1\0\74\0\40"
      "\0\0\0\60iloc\1\0\0\0\104\0\0\2"
      "\0\1\0\1\0\0\0\1\0\0\0\0\0\0\0\10"
      "\0\2\0\0\0\0\0\1\0\0\1\70\0\0\0\0"
      "\0\0\0\0mdat";

  g_string_append_len (seed, head, sizeof head - 1);
  g_string_append_len (seed, g_bytes_get_data (tile, NULL), (gssize)g_bytes_get_size (tile));
}

/* NULL where an encoder is not installed. */
static GString *
make_seed (gsize number)
{
  g_autoptr (GString) seed = g_string_append_c (g_string_new (NULL), (gchar)seeds[number].kind);
  g_autoptr (GString) segment = g_string_new (NULL);

  if (seeds[number].bytes)
    g_string_append_len (seed, seeds[number].bytes, (gssize)seeds[number].size);
  else if (!seeds[number].pipeline)
    append_heic (seed);
  else if (!append_output (seed, seeds[number].pipeline))
    return NULL;
  if (seeds[number].kind == PACKETS)
    replace_file_by_packets (seed);
  if (seeds[number].kind == PLAYLIST) {
    if (!append_output (segment, H264 "mpegtsmux"))
      return NULL;
    g_free (write_file ("segment.ts", segment->str, segment->len));
  }
  return g_steal_pointer (&seed);
}

#ifdef GDL_LIBFUZZER

int LLVMFuzzerInitialize (int *argc, char ***argv);
int LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size);

/* The current folder is scratch space, and its `corpus` gets the seeds. */
int
LLVMFuzzerInitialize (int *argc, char ***argv)
{
  gst_init (NULL, NULL);
  folder = g_get_current_dir ();
  for (gsize i = 0; i < G_N_ELEMENTS (seeds); i++) {
    g_autofree gchar *name = g_strdup_printf ("corpus/seed-%zu", i);
    g_autoptr (GString) seed = make_seed (i);

    if (seed)
      g_free (write_file (name, seed->str, seed->len));
  }
  g_log_set_always_fatal (G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
  return 0;
}

int
LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size)
{
  if (size > 0)
    try_input (bytes, size);
  return 0;
}

#else

#include "support.h"

#define TRIES_FOR_EACH_SEED 40

static void
set_up (void)
{
  folder = g_dir_make_tmp (NULL, NULL);
}

static void
tear_down (void)
{
  g_autofree gchar *segment = g_build_filename (folder, "segment.ts", NULL);

  g_unlink (segment);
  g_rmdir (folder);
  g_free (folder);
}

/* Never the first byte. */
static void
damage (GString *input, GRand *random)
{
  const gint at = g_rand_int_range (random, 1, (gint)input->len);
  const gint length = MIN ((gint)input->len - at, g_rand_int_range (random, 1, 5));

  switch (g_rand_int_range (random, 0, 8)) {
    case 0:
      g_string_truncate (input, at + 1);
      break;
    case 1:
    case 2:
      memset (input->str + at, g_rand_boolean (random) ? 0 : 0xff, length);
      break;
    default:
      input->str[at] = (gchar)g_rand_int (random);
  }
}

GST_START_TEST (damage_gives_a_result_or_a_message)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (__i__);
  g_autoptr (GString) seed = make_seed (__i__);

  if (!seed)
    return;
  fail_unless (try_input ((guint8 *)seed->str, seed->len));
  for (guint i = 0; i < TRIES_FOR_EACH_SEED; i++) {
    g_autoptr (GString) input = g_string_new_len (seed->str, (gssize)seed->len);

    for (guint n = 0; n <= i % 8; n++)
      damage (input, random);
    try_input ((guint8 *)input->str, input->len);
  }
}
GST_END_TEST

/* Only a GPU's decoder would show it otherwise. */
GST_START_TEST (a_jpeg_that_lacks_blocks_is_not_taken_for_whole)
{
  g_autoptr (GString) file = g_string_new (NULL);
  GdlFrameFormat format;

  fail_unless (append_output (file, FRAMES (1) "jpegenc"));
  fail_unless (gdl_jpeg_check_baseline ((guint8 *)file->str, file->len, &format) > 0);
  g_string_erase (file, (gssize)file->len - 34, 32);
  assert_equals_int (gdl_jpeg_check_baseline ((guint8 *)file->str, file->len, &format), 0);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, a_jpeg_that_lacks_blocks_is_not_taken_for_whole);
  tcase_add_loop_test (tests, damage_gives_a_result_or_a_message, 0, G_N_ELEMENTS (seeds));
}

TEST_MAIN (TEST_CPU, add_tests)

#endif
