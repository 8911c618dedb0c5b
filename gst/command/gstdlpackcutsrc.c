/* dlpackcutsrc reads a file's index, and tells where dlpackurisrc can begin and still give just the
 * frames that reading through would. It decodes nothing.
 *
 * Each buffer is three numbers: how many frames come before a cut, the time of the frame after it,
 * and that frame's number. The first is for the first frame. Where the cuts go on to the end of an
 * undamaged file, the last has the count of all frames, the time of the last, and -1.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/elements.h"
#include "base/fields.h"
#include "decode/plan.h"
#include "urisrc/location.h"

#include <gst/base/gstpushsrc.h>

/* A part has to be worth opening a stream for. */
#define LEAST_FRAMES 240
#define LEAST_WANTED_FRAMES 16

/* Where a container has no table of key frames, each part reads all that is before it. Indexing is
 * so much faster than decoding that a part with this share of those frames hardly notices. */
#define FRAMES_INDEXED_PER_DECODED 32

/* The first part waits for the first cut. */
#define MOST_FRAMES_SEARCHED 10000

GDL_DEFINE_DEBUG_CATEGORY ("dlpackcutsrc", "Cuts of a file")

#define FIRST_SPAN (16 * GST_SECOND)

G_DECLARE_FINAL_TYPE (GstDLPackCutSrc, gst_dlpack_cut_src, GST, DLPACK_CUT_SRC, GstPushSrc)

struct _GstDLPackCutSrc {
  GstPushSrc parent;

  /* These do not change once the element has started. */
  gchar *uri;
  gdouble start, end, max_fps;
  gboolean keyframes_only;
  gint video_track, every;
  GdlInput *input;

  /* The streaming thread's. */
  GdlIndex *index;
  guint n_indexed;
  GstClockTime span; /* after the start, which @frames cover */
  GArray *frames;    /* of GdlPlannedFrame */
  gboolean has_listed_all, has_ended;
  guint next, last_cut; /* places in @frames */
};

static GstStaticPadTemplate src_template =
    GST_STATIC_PAD_TEMPLATE ("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("text/plain"));

G_DEFINE_FINAL_TYPE (GstDLPackCutSrc, gst_dlpack_cut_src, GST_TYPE_PUSH_SRC)
GST_ELEMENT_REGISTER_DEFINE (dlpackcutsrc, "dlpackcutsrc", GST_RANK_NONE,
                             gst_dlpack_cut_src_get_type ());

/* Each list is half as long again, so that the work stays linear and the first cut comes soon. */
static void
list_more (GstDLPackCutSrc *self)
{
  GdlSelection selection = gdl_select_range (self->start, self->end);
  const GstClockTime end = selection.end;
  GdlIndexFrame frame;
  gboolean has_more;

  self->span = MAX (self->span + self->span / 2, FIRST_SPAN);
  selection.end = MIN (end, selection.start + self->span);
  selection.keyframes_only = self->keyframes_only;
  selection.max_fps = self->max_fps;
  for (; (has_more = gdl_index_get_frame (self->index, self->n_indexed, &frame)) &&
         frame.time < selection.end;
       self->n_indexed++)
    gdl_index_release_packets (self->index, G_MAXUINT);
  self->has_listed_all = !has_more || selection.end == end;
  g_clear_pointer (&self->frames, g_array_unref);
  self->frames = gdl_selection_list (&selection, self->index);
}

static const GdlPlannedFrame *
get_frame (const GstDLPackCutSrc *self, guint place)
{
  return &g_array_index (self->frames, GdlPlannedFrame, place);
}

static gboolean
has_frame (GstDLPackCutSrc *self, guint place)
{
  while (!self->frames || (place >= self->frames->len && !self->has_listed_all))
    list_more (self);
  return place < self->frames->len;
}

static GdlIndexFrame
look_up (const GstDLPackCutSrc *self, guint number)
{
  GdlIndexFrame frame = {0};

  gdl_index_get_frame (self->index, number, &frame);
  return frame;
}

/* `every` and the periods of `max-fps` count from a stream's first frame, and `start` is exact only
 * to the microsecond. */
static gboolean
can_begin_at (const GstDLPackCutSrc *self, guint place)
{
  const GdlPlannedFrame *frame = get_frame (self, place);
  const gdouble period = self->max_fps > 0 ? GST_SECOND / self->max_fps : 1;

  return place % self->every == 0 &&
         frame->time > look_up (self, frame->index - 1).time + 2 * GST_USECOND && period < 1e18 &&
         period == (gdouble)(guint64)period &&
         (frame->time - get_frame (self, 0)->time) % (guint64)period == 0;
}

static gboolean
is_damaged_before (GstDLPackCutSrc *self, guint packet)
{
  g_autofree gchar *damage = gdl_index_describe_damage (self->index, 0, packet);

  return damage != NULL;
}

/* The first frame that will do after a key frame. FALSE where the search ends without one. */
static gboolean
find_cut (GstDLPackCutSrc *self)
{
  const guint first = get_frame (self, self->last_cut)->index;
  const gboolean is_indexed = gdl_index_get_container (self->index)->is_indexed;
  const guint least =
      first + MAX (LEAST_FRAMES, is_indexed ? 0 : first / FRAMES_INDEXED_PER_DECODED);
  gboolean has_passed_key = FALSE;

  for (self->next = self->last_cut + 1; has_frame (self, self->next); self->next++) {
    const guint number = get_frame (self, self->next)->index;
    const GdlIndexFrame frame = look_up (self, number);

    if (number > least + MOST_FRAMES_SEARCHED)
      return FALSE;
    has_passed_key |= number >= least && self->next >= self->last_cut + LEAST_WANTED_FRAMES &&
                      frame.key != look_up (self, get_frame (self, self->next - 1)->index).key;
    if (has_passed_key && can_begin_at (self, self->next))
      return !is_damaged_before (self, frame.last_packet);
  }
  return FALSE;
}

static GstFlowReturn
tell (GstBuffer **buffer, guint count, GstClockTime time, gint64 number)
{
  gchar *text = g_strdup_printf ("%u %" G_GUINT64_FORMAT " %" G_GINT64_FORMAT, count, time, number);

  *buffer = gst_buffer_new_wrapped (text, strlen (text));
  return GST_FLOW_OK;
}

/* A file that cannot be read has no cuts. It is dlpackurisrc that says why. */
static GstFlowReturn
create (GstPushSrc *base, GstBuffer **buffer)
{
  GstDLPackCutSrc *self = GST_DLPACK_CUT_SRC (base);
  const gboolean is_first = !self->index;

  if (is_first && self->input)
    self->index = gdl_index_open (self->input, self->video_track, NULL);
  if (!self->index || self->has_ended || !has_frame (self, 0))
    return GST_FLOW_EOS;
  if (is_first || find_cut (self)) {
    const GdlPlannedFrame *frame = get_frame (self, self->next);

    GST_DEBUG_OBJECT (self, "a part can begin after %u frames, at %" GST_TIME_FORMAT, self->next,
                      GST_TIME_ARGS (frame->time));
    self->last_cut = self->next;
    return tell (buffer, self->next, frame->time, (gint64)frame->number);
  }
  self->has_ended = TRUE;
  if (has_frame (self, self->next) || is_damaged_before (self, GDL_AT_THE_END)) {
    GST_INFO_OBJECT (self, "no more cuts: the file is damaged, or no frame nearby will do");
    return GST_FLOW_EOS;
  }
  return tell (buffer, self->next, get_frame (self, self->next - 1)->time, -1);
}

static gboolean
start (GstBaseSrc *base)
{
  GstDLPackCutSrc *self = GST_DLPACK_CUT_SRC (base);
  g_autofree gchar *path = self->uri ? gdl_location_get_path (self->uri) : NULL;
  g_autoptr (GError) error = NULL;

  /* What is read from a pipe here would be lost to the frames. */
  if (!self->input && self->uri && (!path || g_file_test (path, G_FILE_TEST_IS_REGULAR)))
    self->input = gdl_location_make_input (self->uri, GDL_HTTP_PATIENCE, &error);
  return TRUE;
}

/* For good: the element is used once. */
static gboolean
unlock (GstBaseSrc *base)
{
  GstDLPackCutSrc *self = GST_DLPACK_CUT_SRC (base);

  if (self->input && GST_STATE_TARGET (self) < GST_STATE_PAUSED)
    gdl_input_interrupt (self->input);
  return TRUE;
}

static void
finalize (GObject *object)
{
  GstDLPackCutSrc *self = GST_DLPACK_CUT_SRC (object);

  g_clear_pointer (&self->frames, g_array_unref);
  g_clear_pointer (&self->index, gdl_index_free);
  g_clear_pointer (&self->input, gdl_input_free);
  gdl_object_free_fields (object);
  G_OBJECT_CLASS (gst_dlpack_cut_src_parent_class)->finalize (object);
}

static void
gst_dlpack_cut_src_class_init (GstDLPackCutSrcClass *klass)
{
  const GParamFlags flags = G_PARAM_WRITABLE | G_PARAM_STATIC_STRINGS;
  const gchar *blurb = "As that of dlpackurisrc or dlpackinfer";
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  object_class->set_property = gdl_field_set;
  object_class->finalize = finalize;
  GST_BASE_SRC_CLASS (klass)->start = start;
  GST_BASE_SRC_CLASS (klass)->unlock = unlock;
  GST_PUSH_SRC_CLASS (klass)->create = create;
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, uri),
                       g_param_spec_string ("uri", NULL, blurb, NULL, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, start),
                       g_param_spec_double ("start", NULL, blurb, 0, GDL_MAX_SECONDS, 0, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, end),
                       g_param_spec_double ("end", NULL, blurb, -1, GDL_MAX_SECONDS, -1, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, max_fps),
                       g_param_spec_double ("max-fps", NULL, blurb, 0, G_MAXDOUBLE, 0, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, keyframes_only),
                       g_param_spec_boolean ("keyframes-only", NULL, blurb, FALSE, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, video_track),
                       g_param_spec_int ("video-track", NULL, blurb, -1, G_MAXINT, -1, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackCutSrc, every),
                       g_param_spec_int ("every", NULL, blurb, 1, G_MAXINT, 1, flags));
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (element_class, "Cuts of a file", "Source/File",
                                         "Tells where a file can be cut into parts",
                                         "The gst-dlpack authors");
}

static void
gst_dlpack_cut_src_init (GstDLPackCutSrc *self)
{
}
