/* Model descriptions: files as people save them, faults and their lines, and precedence.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "backends/torch/capability.h"
#include "config/description.h"
#include "config/preprocessing.h"
#include "support.h"

#include <glib/gstdio.h>

#define CLEAN                                                                              \
  "[modelinfo]\nversion=1.0\nfit=letterbox-top-left\nthreshold=0.5\nmean=0.5,0.25,0.125\n" \
  "[images]\ndir=input\ntype=float32\ndims=1,3,24,32\n"

static const gchar *const file_names[] = {"model.modelinfo", "config.json",
                                          "preprocessor_config.json", "processor_config.json"};
static gchar *folder;

static void
save (const gchar *name, const gchar *bytes, gssize size)
{
  g_autofree gchar *path = g_build_filename (folder, name, NULL);

  fail_unless (g_file_set_contents_full (path, bytes, size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static void
make_folder (void)
{
  folder = g_dir_make_tmp (NULL, NULL);
}

static void
remove_folder (void)
{
  for (gsize i = 0; i < G_N_ELEMENTS (file_names); i++) {
    g_autofree gchar *path = g_build_filename (folder, file_names[i], NULL);

    g_unlink (path);
  }
  g_rmdir (folder);
  g_clear_pointer (&folder, g_free);
}

/* What is settled for a model of any size with the folder's files, or the error, or any warnings.
 * @properties has names and values in turn, or is NULL. */
static gchar *
settle (const gchar *const *properties)
{
  const GdlTensorInfo input = {g_intern_string ("images"), GDL_FLOAT32, 4, {-1, 3, -1, -1}};
  const GdlTensorInfo output = {g_intern_string ("scores"), GDL_FLOAT32, 2, {-1, 10}};
  const GdlModelInfo model = {&input, &output, 1, 1};
  g_autofree gchar *path = g_build_filename (folder, "model.onnx", NULL);
  g_autoptr (GstStructure) fields = gst_structure_new_empty ("settled");
  g_autoptr (GdlSettings) settings = gdl_settings_new ();
  g_autoptr (GdlDescription) description = NULL;
  g_autoptr (GdlLabels) labels = NULL;
  g_autoptr (GError) error = NULL;
  GdlPreprocessConfig config;

  gdl_settings_set_text (settings, GDL_SETTINGS_MODEL, "model", path, NULL);
  for (; properties && *properties; properties += 2)
    if (!gdl_settings_set_text (settings, GDL_SETTINGS_DESCRIBED, properties[0], properties[1],
                                &error))
      return g_strdup (error->message);
  description = gdl_description_new (settings, TRUE, &error);
  if (!description ||
      !gdl_description_complete (description, settings, &model, &input, &labels, &error) ||
      !gdl_preprocess_config_settle (&config, settings, &input, &error)) {
    gdl_settings_explain (settings, error);
    return g_strdup (error->message);
  }
  if (description->modelinfo && description->modelinfo->stated->warnings->len > 0)
    return g_strconcat ("warning ", description->modelinfo->stated->warnings->pdata[0], NULL);
  if (description->bundled->warnings->len > 0)
    return g_strconcat ("warning ", description->bundled->warnings->pdata[0], NULL);
  gdl_preprocess_config_to_structure (&config, fields);
  gdl_settings_describe (settings, "threshold", fields);
  return gst_structure_to_string (fields);
}

/* Each of @words, which have `|` between them, must be in the outcome. */
static void
assert_outcome (const gchar *const *properties, const gchar *words)
{
  g_autofree gchar *outcome = settle (properties);
  g_auto (GStrv) parts = g_strsplit (words, "|", -1);

  for (gchar **part = parts; *part; part++)
    fail_unless (strstr (outcome, *part), "expected '%s' in '%s'", *part, outcome);
}

GST_START_TEST (every_way_of_saving_gives_the_clean_result)
{
  static const gchar *const edits[][2] = {
      {"[modelinfo]", "\ufeff[modelinfo]"},
      {"\n", "\r\n"},
      {"\n", "\r"},
      {"\n", " \t\u00a0\n\n  "},
      {"\n", "  # why\n; and so on\n"},
      {"=", " = "},
      {",", ", "},
      {"letterbox-top-left", "\"letterbox-top-left\""},
      {"letterbox-top-left", "Letterbox_Top_Left"},
      {"=0.5\n", "='0.5'\n"},
      {"=0.5\n", "=“.5”\n"},
      {"=0.5\n", "=1/2\nthreshold=1/2\n"},
      {"0.5,0.25,0.125", "[0.5, 0.25, 0.125]"},
      {"1,3,24,32", "(1, 3, 024, 32)"},
      {"mean", "MEAN"},
      {"[modelinfo]\nversion=1.0\n", ""},
      {"fit=", "[preprocessing]\nfit="},
      {"[images]", "[the input]"},
      {"[images]", "[ \"images\" ] # the [only] input"},
      {"[images]", "[inputs[0]]"},
      {"[images]", "[]"},
      {"\n", "\n\t"},
      {"type=", "[modelinfo]\n\ufeff[images]\ntype="},
      {"threshold", "\"threshold\""},
      {"dir=input\n", "dir=input\nDIR = 'input'\nfit=letterbox-top-left\n"},
      {"version=1.0", "version=1.7"},
      {"0.5,0.25,0.125", "0.5;0.25;0.125"},
      {",32\n", ",32"},
  };
  g_autofree gchar *clean = NULL;

  save (file_names[0], CLEAN, -1);
  assert_outcome (NULL,
                  "width=(int)32|height=(int)24|letterbox-top-left|0.125|threshold=(double)0.5");
  clean = settle (NULL);
  for (gsize i = 0; i < G_N_ELEMENTS (edits); i++) {
    g_autoptr (GString) text = g_string_new (CLEAN);

    fail_unless (g_string_replace (text, edits[i][0], edits[i][1], 0) > 0);
    save (file_names[0], text->str, -1);
    assert_outcome (NULL, clean);
  }
  for (gint big = 0; big < 2; big++) {
    gsize size;
    g_autofree gchar *wide =
        g_convert ("\ufeff" CLEAN, -1, big ? "UTF-16BE" : "UTF-16LE", "UTF-8", NULL, &size, NULL);

    save (file_names[0], wide, size);
    assert_outcome (NULL, clean);
  }
}
GST_END_TEST

/* The value of the setting @name that a file of these bytes gives. */
static void
assert_stored (const gchar *bytes, gssize size, const gchar *name, const gchar *expected)
{
  g_autofree gchar *path = g_build_filename (folder, file_names[0], NULL);
  g_autoptr (GdlModelinfo) info = NULL;
  g_autoptr (GError) error = NULL;

  save (file_names[0], bytes, size);
  info = gdl_modelinfo_load (path, &error);
  assert_no_error (error);
  assert_equals_string (gdl_settings_get_string (info->stated->settings, name), expected);
}

/* Version 1.x is a stored format: none of these may ever change. */
GST_START_TEST (stored_values_stay_as_written)
{
  static const gchar *const cases[][2] = {
      {"labels=/a\\new\\table\\s.txt", "/a\\new\\table\\s.txt"},
      {"labels=/a\\\\b\\", "/a\\\\b\\"},
      {"labels=/a;b ;c;", "/a;b ;c;"},
      {"labels=/a#b.txt #c # d", "/a#b.txt"},
      {"labels=/a\t#b", "/a"},
      {"labels = \"/a #b.txt\" # \"c\"", "/a #b.txt"},
      {"labels='/a #b.txt'", "/a #b.txt"},
      {"labels=/hen's egg.txt # it's", "/hen's egg.txt"},
      {"labels=/a=b[1]%20.txt", "/a=b[1]%20.txt"},
      {"labels=/voilà #猫", "/voilà"},
      {"labels=/ਊ", "/ਊ"},
      {"\ufeff  LABELS\u00a0=\u00a0/a b\u00a0\r\n", "/a b"},
      {"#labels=/a\n;labels=/b\n  # [c\nlabels=/d\r[x]\rlabels=\"/d\"", "/d"},
      {"[x]\nEncoding=BGR\nname[de]=Netz\nmade by #2=me\nlabels=/a", "/a"},
  };
  g_autofree gchar *beside = g_build_filename (folder, "a\\b.txt", NULL);

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    assert_stored (cases[i][0], -1, "labels", cases[i][1]);
    for (gint big = 0; big < 2; big++) {
      gsize size;
      g_autofree gchar *marked = g_strconcat ("\ufeff", cases[i][0], NULL);
      g_autofree gchar *wide =
          g_convert (marked, -1, big ? "UTF-16BE" : "UTF-16LE", "UTF-8", NULL, &size, NULL);

      assert_stored (wide, size, "labels", cases[i][1]);
    }
  }
  assert_stored ("labels=a\\b.txt", -1, "labels", beside);
  assert_stored ("", -1, "mean", "0");
  assert_stored ("\xff\xfe", -1, "mean", "0");
}
GST_END_TEST

GST_START_TEST (a_fault_in_modelinfo_is_named_with_its_line)
{
  /* Each is added to the clean file, as line 10. */
  static const gchar *const faults[][2] = {
      {"treshold=0.3", "model.modelinfo:10:|Did you mean threshold?"},
      {"rnages=0,1", ":10:|Did you mean ranges?"},
      {"author=me", "warning|:10:|'author'"},
      {"threshold=0.3", ":10:|'0.3'|'0.5'|model.modelinfo:4"},
      {"dims=1,3,32,32", ":10:|model.modelinfo:9"},
      {"width=64", ":10:|dims at|model.modelinfo:9"},
      {"ranges=0.0,1.0", ":5:|mean|ranges at|model.modelinfo:10"},
      {"iou=0,5", ":10:|a point for decimals"},
      {"iou=50%", ":10:|from 0 to 1"},
      {"iou=1/0", ":10:|from 0 to 1"},
      {"top-k=-1", ":10:|whole number"},
      {"std=0,229;0,224;0,225", "points for decimals|std is from|model.modelinfo:10"},
      {"crop-fraction=0.9", "no effect|model.modelinfo:10|model.modelinfo:3"},
      {"channels=gray", "contradicts channels|model.modelinfo:10"},
      {"interpolation=linear", ":10:|one of bilinear"},
      {"iou: 0.5", ":10:|key=value"},
      {"iou=", ":10:|no value"},
      {"iou= # later", ":10:|no value"},
      {"=0.5", ":10:|key=value"},
      {"\r\r\n\niou=2", ":13:|from 0 to 1"},
      {"device=cpu", ":10:|on the element"},
      {"backend-options=threads=1", ":10:|on the element"},
      {"[scores", ":10:|]"},
      {"dims-order=column", ":10:|col-major"},
      {"caps=audio/x-raw,format=S16LE", ":10:|RGB"},
      {"[scores]\ndims=1,1000", ":11:|contradicts|float32 [?,10]"},
      {"[scores]\ntype=float16", ":11:|contradicts"},
      {"[scores]\ntype=float", ":11:|float32"},
      {"[scores]\ndims=1x10", ":11:|commas"},
      {"[scores]\ndir=input", ":11:|output 'scores'"},
      {"[score]\ndims=1,1000", ":10:|fits none|'scores'"},
      {"[modelinfo]\ndims=1,10", ":11:|tensor's name"},
      {"# caf\xe9", "model.modelinfo|line 10 is not UTF-8"},
  };
  g_autofree gchar *large = g_strnfill ((1 << 20) + 1, '#');
  g_autoptr (GString) many = g_string_new (NULL);

  for (gsize i = 0; i < G_N_ELEMENTS (faults); i++) {
    g_autofree gchar *text = g_strconcat (CLEAN, faults[i][0], NULL);

    save (file_names[0], text, -1);
    assert_outcome (NULL, faults[i][1]);
  }
  save (file_names[0], "[modelinfo]\nversion=2.0", -1);
  assert_outcome (NULL, ":2:|1.x");
  save (file_names[0], "[images]\nranges=0,0;1,0", -1);
  assert_outcome (NULL, ":2:|points for decimals");
  save (file_names[0], "[images]\nranges=PLACEHOLDER-RANGES-REQUIRED", -1);
  assert_outcome (NULL, ":2:|Give min,max");
  for (guint i = 0; i <= 256; i++)
    g_string_append_printf (many, "[%u]\ndir=output\n", i);
  save (file_names[0], many->str, -1);
  assert_outcome (NULL, ":514:|more than 256 sections");
  save (file_names[0], large, -1);
  assert_outcome (NULL, "model.modelinfo|larger than 1 MB");
}
GST_END_TEST

GST_START_TEST (a_fault_in_json_is_named_with_its_line)
{
  static const gchar *const faults[][2] = {
      {"\"size\": 224", "width=(int)224"},
      {"\"size\": 224,", "preprocessor_config.json:|not valid JSON"},
      {"\"rescale_factor\": 0,5", "preprocessor_config.json:3:|decimal comma"},
      {"\"image_mean\": [0,5, 0,5, 0,5]", ":3:|image_mean|points for decimals"},
      {"\"image_maen\": 0.5", ":3:|Did you mean image_mean?"},
      {"\"size\": \"224\"", ":3:|size|quotes"},
      {"\"size\": 1e9", ":3:|16384"},
      {"\"do_normalize\": \"False\"", ":3:|true or false"},
      {"\"image_std\": [1, 0, 1]", "divided|preprocessor_config.json:3"},
      {"\"keep_aspect_ratio\": true", "warning|:3:|not reproduced"},
      {"\"resample\": 1", "warning|:3:|bicubic"},
  };
  g_autofree gchar *large = g_strnfill ((8 << 20) + 1, ' ');

  for (gsize i = 0; i < G_N_ELEMENTS (faults); i++) {
    g_autofree gchar *text = g_strdup_printf (
        "\ufeff{\r\n\"image_processor_type\": \"ViTImageProcessor\",\r\n%s\r\n}", faults[i][0]);

    save (file_names[2], text, -1);
    assert_outcome (NULL, faults[i][1]);
  }
  save (file_names[2], "{\"image_processor_type\": \"NewImageProcessor\", \"size\": 8}", -1);
  assert_outcome (NULL, "warning|NewImageProcessor is not known");
  save (file_names[3], "{\"size\": 8,\n\"image_processor\": {\n\"size\": \"8\"}}", -1);
  assert_outcome (NULL, "/processor_config.json:3:|size");
  save (file_names[3], "{\"image_processor\": \"vit\"}", -1);
  assert_outcome (NULL, "/processor_config.json:1:|an object");
  save (file_names[3], "{}", -1);
  save (file_names[1], "{\"model_type\": \"vit\",\n\"id2label\": {\"cat\": \"dog\"}}", -1);
  assert_outcome (NULL, "/config.json:2:|id2label");
  save (file_names[1], "", -1);
  assert_outcome (NULL, "/config.json|JSON");
  save (file_names[1], large, -1);
  assert_outcome (NULL, "/config.json|larger than 8 MB");
}
GST_END_TEST

GST_START_TEST (a_higher_source_takes_away_what_depended_on_the_lower)
{
  save (file_names[2], "{\"image_processor_type\": \"BitImageProcessor\", \"size\": 256}", -1);
  assert_outcome (NULL, "fit=(string)crop|crop-fraction=(double)0.875");
  assert_outcome ((const gchar *[]){"fit", "stretch", NULL}, "crop-fraction=(double)1,");

  save (file_names[2], "{\"image_processor_type\": \"DetrImageProcessor\"}", -1);
  assert_outcome ((const gchar *[]){"width", "0", NULL}, "height=(int)800|longest-edge=(int)1333");
  assert_outcome ((const gchar *[]){"width", "1000", NULL}, "height=(int)1000");
  assert_outcome ((const gchar *[]){"fit", "letterbox", NULL}, "settled,|width=(int)800");

  save (file_names[0], "[images]\nranges=-1,1;-2,2;0,255", -1);
  assert_outcome (NULL, "std=(string)\"0.5\\,0.25\\,0.00392");
  assert_outcome ((const gchar *[]){"mean", "0", NULL}, "std=(string)\"0.229");
}
GST_END_TEST

GST_START_TEST (typed_settings_give_the_clean_result_or_the_cause)
{
  assert_outcome (
      (const gchar *[]){"width", " 0224 ", "height", "'8'", "scale", "1 / 4", "fit", "CROP", NULL},
      "width=(int)224|height=(int)8|scale=(double)0.25|fit=(string)crop");
  assert_outcome ((const gchar *[]){"scale", "0,5", NULL}, "a point for decimals");
  assert_outcome ((const gchar *[]){"scale", "nan", NULL}, "not a value of scale");
  assert_outcome ((const gchar *[]){"width", "224px", NULL}, "whole number");
  assert_outcome ((const gchar *[]){"width", "4294967520", NULL}, "whole number");
  assert_outcome ((const gchar *[]){"heigth", "8", NULL}, "Did you mean height?");
}
GST_END_TEST

GST_START_TEST (names_are_read_as_python_prints_them)
{
  static const gchar *const cases[][2] = {
      {"{0: 'cat', 1: \"hen's egg\", 2: 'a, b: {c}'}", "cat|hen's egg|a, b: {c}|"},
      {"['12\" \\'pie\\'', 'a\\\\b', 'Élan\\xa0\\u732b\\U0001f408',]",
       "12\" 'pie'|a\\b|Élan\u00a0猫🐈|"},
      {"{\"2\": \"dog\",\n \"0\": 7}\n", "7|1|dog|"},
      {"{}", ""},
      {"{0: 'cat'", NULL},
      {"{0: 'cat' 1: 'dog'}", NULL},
      {"{0: 'cat\\", NULL},
      {"{0: '\\u12'}", NULL},
      {"{4000000000: 'cat'}", NULL},
      {"['cat'] + ['dog']", NULL},
      {"cat,dog", NULL},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autoptr (GdlLabels) labels = gdl_labels_parse_python (cases[i][0]);
    g_autoptr (GString) names = g_string_new (NULL);

    for (guint k = 0; k < gdl_labels_count (labels); k++)
      g_string_append_printf (names, "%s|", g_quark_to_string (gdl_labels_get (labels, k)));
    fail_unless (g_strcmp0 (labels ? names->str : NULL, cases[i][1]) == 0, "%s gave %s",
                 cases[i][0], names->str);
  }
}
GST_END_TEST

GST_START_TEST (kernels_run_only_on_the_gpus_that_cuda_allows)
{
  /* Compiled for, the GPU, and whether a cubin and PTX run. */
  static const gint cases[][4] = {
      {86, 86, 1, 1}, {80, 89, 1, 1}, {89, 86, 0, 0},  {75, 80, 0, 1},   {80, 90, 0, 1},
      {90, 90, 1, 1}, {90, 80, 0, 0}, {90, 100, 0, 0}, {100, 103, 0, 0}, {120, 120, 1, 1},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++)
    for (gint has_ptx = 0; has_ptx < 2; has_ptx++)
      fail_unless (gdl_kernels_run_on (cases[i][0], has_ptx, cases[i][1]) == cases[i][2 + has_ptx],
                   "%d on %d", cases[i][0], cases[i][1]);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_checked_fixture (tests, make_folder, remove_folder);
  tcase_add_test (tests, every_way_of_saving_gives_the_clean_result);
  tcase_add_test (tests, stored_values_stay_as_written);
  tcase_add_test (tests, a_fault_in_modelinfo_is_named_with_its_line);
  tcase_add_test (tests, a_fault_in_json_is_named_with_its_line);
  tcase_add_test (tests, a_higher_source_takes_away_what_depended_on_the_lower);
  tcase_add_test (tests, typed_settings_give_the_clean_result_or_the_cause);
  tcase_add_test (tests, names_are_read_as_python_prints_them);
  tcase_add_test (tests, kernels_run_only_on_the_gpus_that_cuda_allows);
}

TEST_MAIN (TEST_CPU, add_tests)
