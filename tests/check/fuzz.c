/* Damaged input for every parser of side files and typed values.
 *
 * Each input must give a result or a readable error. This program tries seeded damage to a few
 * valid inputs; with -DGDL_LIBFUZZER it is a target for libFuzzer, which scripts/fuzz runs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/description.h"
#include "config/preprocessing.h"

#include <glib/gstdio.h>

/* An input's first byte says what the rest is. */
typedef enum {
  MODELINFO,
  CONFIG,
  PROCESSOR,
  LABELS,
  NAMES,
  SETTINGS,
  N_KINDS,
} Kind;

static const gchar *const file_names[N_KINDS] = {
    "model.modelinfo",
    "config.json",
    "preprocessor_config.json",
    "labels.txt",
};

static const gchar *const seeds[] = {
    "0[modelinfo]\nversion=1.1\ngroup-id=yolo-v8-out\nfit='crop' # why\ncrop_fraction=7/8\n"
    "[images]\ndir=input\ntype=float32\ndims=1,3,64,64\nranges=0,1;-1,1;0,255\n"
    "caps=video/x-raw,format=BGR\n[out]\ndir=output\nid=a\ndims=1,6,-1\ndims-order=col-major\n",
    "1{\"model_type\":\"detr\",\"architectures\":[\"DetrForObjectDetection\"],"
    "\"problem_type\":\"regression\",\"id2label\":{\"0\":\"a\",\"1\":\"\\u732b\"}}",
    "1{\"num_classes\":2,\"label_names\":[\"a\",\"b\"],\"pretrained_cfg\":{\"input_size\":[3,8,8],"
    "\"crop_pct\":0.9,\"crop_mode\":\"squash\",\"interpolation\":\"bilinear\",\"mean\":[0,0,0]}}",
    "2{\"image_processor_type\":\"BitImageProcessor\",\"size\":{\"shortest_edge\":9},\"resample\":"
    "3,"
    "\"crop_size\":[8,8],\"do_center_crop\":true,\"image_std\":[1,2,3],\"pad_size\":null}",
    "2{\"feature_extractor_type\":\"ConvNextFeatureExtractor\",\"size\":224,\"crop_pct\":0.875}",
    "3\ufeffid;name\r\n0;\"a \"\"b\"\"\";\r\n2.0;猫\r\n;;\r\n",
    "3cat\n\n \"dog\"\u00a0\n",
    "3# a\nnc: 2\nnames:\n  0: &a 'x'\n  1: \"\\u732b\"\nb: [*a, {c: d}]\n",
    "3{\"labels\":[{\"id\":5,\"name\":\"\\ud83d\\udc08\"},[\"n01\",\"a\"],7]}",
    "3item { id: 1 name: 'a' b { id: 2 } display_name: \"\\303\\251\" }",
    "3name,x,id\n\"a,b\",,0\nc,d,1\n",
    "30 a\n1 b;c\n",
    "4{0: 'a\\'\\x41\\u732b', \"1\": \"b\",}",
    "5mean=[0.5, 1e-3; "
    "2]\nscale=1/255\nroi=1,2,3,4\nfit=“Shortest_Edge”\nlongest-edge=99\nmax-wait=5",
};

static void
check_error (const GError *error)
{
  if (!error || !*error->message || !g_utf8_validate (error->message, -1, NULL))
    g_error ("a refusal has no readable message");
}

/* Lines of name=value. */
static gboolean
type_settings (GdlSettings *settings, const gchar *text, GError **error)
{
  g_autofree gchar *valid = g_utf8_make_valid (text, -1);
  g_auto (GStrv) words = g_strsplit_set (valid, "=\n", -1);

  for (gchar **word = words; word[0] && word[1]; word += 2)
    if (!gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS | GDL_SETTINGS_FLOW, word[0],
                                word[1], error))
      return FALSE;
  return TRUE;
}

static gboolean
describe (const gchar *folder, Kind kind, const gchar *text, GError **error)
{
  const GdlTensorInfo input = {g_intern_string ("images"), GDL_FLOAT32, 4, {-1, 3, -1, -1}};
  const GdlTensorInfo output = {g_intern_string ("out"), GDL_FLOAT32, 3, {-1, 6, -1}};
  g_autoptr (GHashTable) metadata = g_hash_table_new (g_str_hash, g_str_equal);
  /* Every other input meets a model that declares nothing. */
  const guint n_declared = strlen (text) % 2;
  const GdlModelInfo model = {&input, &output, n_declared, n_declared, .metadata = metadata};
  g_autofree gchar *path = g_build_filename (folder, "model.onnx", NULL);
  g_autoptr (GstCaps) caps = gst_caps_new_empty_simple ("video/x-raw");
  g_autoptr (GdlSettings) settings = gdl_settings_new ();
  g_autoptr (GdlDescription) description = NULL;
  g_autoptr (GdlLabels) labels = NULL;
  GdlPreprocessConfig config;
  GdlRect roi;

  if (kind == NAMES)
    g_hash_table_insert (metadata, "names", (gpointer)text);
  gdl_settings_set_text (settings, GDL_SETTINGS_MODEL, "model", path, NULL);
  gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "width", "64", NULL);
  gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "height", "64", NULL);
  if (kind == SETTINGS && !type_settings (settings, text, error))
    return FALSE;
  description = gdl_description_new (settings, TRUE, error);
  if (!description ||
      !gdl_description_complete (description, settings, &model, &input, &labels, error))
    return FALSE;
  gdl_tensor_ids_set_caps (description->ids, caps);
  gdl_description_add_origins (description, settings, gst_caps_get_structure (caps, 0));
  return gdl_preprocess_config_settle (&config, settings, &input, error) &&
         gdl_roi_settle (&roi, settings, error);
}

static gboolean
load_labels (const gchar *path, GError **error)
{
  g_autoptr (GdlLabels) labels = gdl_labels_load (path, error);

  for (guint i = 0; i < MIN (gdl_labels_count (labels), 100); i++)
    if (!g_utf8_validate (g_quark_to_string (gdl_labels_get (labels, i)), -1, NULL))
      g_error ("a label is not UTF-8");
  return labels != NULL;
}

/* Whether it was accepted. @size is at least 1. */
static gboolean
try_input (const gchar *folder, const gchar *bytes, gsize size)
{
  const Kind kind = (guint8)bytes[0] % N_KINDS;
  g_autofree gchar *path = g_build_filename (folder, file_names[kind], NULL);
  g_autofree gchar *text = g_strndup (bytes + 1, size - 1);
  g_autoptr (GError) error = NULL;
  gboolean accepted;

  if (file_names[kind] && !g_file_set_contents_full (path, bytes + 1, (gssize)size - 1,
                                                     G_FILE_SET_CONTENTS_NONE, 0600, NULL))
    g_error ("cannot write %s", path);
  accepted = kind == LABELS ? load_labels (path, &error) : describe (folder, kind, text, &error);
  if (!accepted)
    check_error (error);
  if (file_names[kind])
    g_unlink (path);
  return accepted;
}

#ifdef GDL_LIBFUZZER

int LLVMFuzzerInitialize (int *argc, char ***argv);
int LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size);

/* The current folder is scratch space, and its `corpus` gets the seeds. */
int
LLVMFuzzerInitialize (int *argc, char ***argv)
{
  gst_init (NULL, NULL);
  g_log_set_always_fatal (G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
  for (gsize i = 0; i < G_N_ELEMENTS (seeds); i++) {
    g_autofree gchar *path = g_strdup_printf ("corpus/seed-%zu", i);

    g_file_set_contents (path, seeds[i], -1, NULL);
  }
  return 0;
}

int
LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size)
{
  if (size > 0)
    try_input (".", (const gchar *)bytes, size);
  return 0;
}

#else

#include "support.h"

#define TRIES_FOR_EACH_SEED 400

/* Never the first byte. */
static void
damage (GString *input, GRand *random)
{
  static const gchar *const pieces[] = {
      "\n",       "\r",       "=", ",",      ";",    "\"",      "'",     "\\",  "[",
      "]",        "{",        "}", "#",      "-",    "0",       "1e999", "nan", "99999999999",
      "\xff\xfe", "\xe2\x80", "“", "\ufeff", "null", "\\ud800", "%s%n",
  };
  const gint at = g_rand_int_range (random, 1, (gint)input->len + 1);
  const gint rest = (gint)input->len - at;

  switch (g_rand_int_range (random, 0, 4)) {
    case 0:
      g_string_insert_c (input, at, (gchar)g_rand_int (random));
      break;
    case 1:
      g_string_erase (input, at, g_rand_int_range (random, 0, MIN (rest, 8) + 1));
      break;
    case 2:
      g_string_insert_len (input, g_rand_int_range (random, 1, at + 1), input->str + at,
                           MIN (rest, 16));
      break;
    default:
      g_string_insert (input, at, pieces[g_rand_int_range (random, 0, G_N_ELEMENTS (pieces))]);
  }
}

GST_START_TEST (damage_gives_a_result_or_a_message)
{
  g_autofree gchar *folder = g_dir_make_tmp (NULL, NULL);
  g_autoptr (GRand) random = g_rand_new_with_seed (__i__);

  fail_unless (try_input (folder, seeds[__i__], strlen (seeds[__i__])));
  for (guint i = 0; i < TRIES_FOR_EACH_SEED; i++) {
    g_autoptr (GString) input = g_string_new (seeds[__i__]);

    for (guint n = 0; n <= i % 4; n++)
      damage (input, random);
    try_input (folder, input->str, input->len);
  }
  g_rmdir (folder);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, damage_gives_a_result_or_a_message, 0, G_N_ELEMENTS (seeds));
}

TEST_MAIN (TEST_CPU, add_tests)

#endif
