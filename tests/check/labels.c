/* Label files, as people and their programs save them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels.h"
#include "support.h"

#include <glib/gstdio.h>

static GdlLabels *
load (const gchar *bytes, gssize size, GError **error)
{
  g_autofree gchar *path = NULL;
  GdlLabels *labels;

  g_close (g_file_open_tmp (NULL, &path, NULL), NULL);
  fail_unless (g_file_set_contents_full (path, bytes, size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
  labels = gdl_labels_load (path, error);
  g_unlink (path);
  return labels;
}

/* @expected has `|` after each name. */
static void
assert_reads (const gchar *bytes, gssize size, const gchar *expected)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GdlLabels) labels = load (bytes, size, &error);
  g_autoptr (GString) names = g_string_new (NULL);

  assert_no_error (error);
  for (guint i = 0; i < gdl_labels_count (labels); i++)
    g_string_append_printf (names, "%s|", g_quark_to_string (gdl_labels_get (labels, i)));
  assert_equals_string (names->str, expected);
}

static void
assert_refused (const gchar *bytes, gssize size, const gchar *words)
{
  g_autoptr (GError) error = NULL;

  fail_unless (load (bytes, size, &error) == NULL);
  assert_error_mentions (error, words);
}

GST_START_TEST (every_spelling_gives_the_same_labels)
{
  /* NOLINTBEGIN(bugprone-suspicious-missing-comma): long texts take two lines. */
  static const gchar *const spellings[] = {
      "cat\nhot dog, big\nÉlan 猫",
      "\ufeffcat\r\nhot dog, big\r\nÉlan 猫\r\n\r\n \r\n",
      "cat\rhot dog, big\rÉlan 猫\r",
      "  cat\t\nhot dog, big\u00a0\nÉlan 猫\n",
      "\"cat\"\n\"hot dog, big\"\nÉlan 猫\n",
      "0,cat\n1,hot dog, big\n2,Élan 猫\n",
      "2: Élan 猫\n\n0: cat\n1: hot dog, big\n",
      "0\tcat\n1\thot dog, big\n2\tÉlan 猫\n",
      "0.0,cat,\n,,\n1.0,hot dog, big,\n2.0,Élan 猫,\n,,\n",
      "id;name\n0;cat\n1;hot dog, big\n2;Élan 猫\n",
      "# my classes\n#\n\ncat\n\n# food, mostly\nhot dog, big\n// and\nÉlan 猫\n# end\n",
      "#my classes\n0,cat\n1,hot dog, big\n#2,hen\n2,Élan 猫\n",
      "cat;hot dog, big;Élan 猫",
      "cat; \"hot dog, big\" ;Élan 猫;\r\n",
      "0  cat\n1  hot dog, big\n2  Élan 猫\n",
      "0 - cat\n1 - hot dog, big\n2 - Élan 猫\n",
      "0=cat\n1 = hot dog, big\n2|Élan 猫\n",
      "cat,0\n\"hot dog, big\",1\nÉlan 猫,2\n",
      "n02123045 cat\nn07697537 hot dog, big\nn02430045\tÉlan 猫\n",
      "index,mid,display_name\n0,/m/1,cat\n1,/m/2,\"hot dog, big\"\n2,/m/3,Élan 猫\n",
      "My classes\nName;Colour;ID\nÉlan 猫;red;2\n;;\ncat;;0\nhot dog, big;blue;1\n",
      ",name,count\n0,cat,5\n1,\"hot dog, big\",6\n2,Élan 猫,7\n",
      "label,name\n0,cat\n1,hot dog, big\n2,Élan 猫\n",
      "[\"cat\", \"hot dog, big\", \"\\u00c9lan \\u732b\"]",
      "[\n\t\"cat\",\n\t\"hot dog, big\",\n\t\"Élan 猫\",\n]\n",
      "{\"2\": \"Élan 猫\", \"0\": \"cat\", \"1\": \"hot dog, big\"}",
      "{\"Élan 猫\": 2, \"cat\": 0, \"hot dog, big\": 1}",
      "{\"0\": [\"n01\", \"cat\"], \"1\": [\"n02\", \"hot dog, big\"], \"2\": [\"n03\", \"Élan "
      "猫\"]}",
      "{\"a\": 1.5, \"id2label\": {\"0\": \"cat\", \"1\": \"hot dog, big\", \"2\": \"Élan 猫\"}}",
      "{\"categories\": [{\"id\": 2, \"name\": \"Élan 猫\"}, {\"id\": 0, \"name\": \"cat\"},"
      "{\"id\": 1, \"name\": \"hot dog, big\"}]}",
      "{0: 'cat',\n 1: 'hot dog, big',\n 2: '\\xc9lan 猫'}",
      "// mine\n[\"cat\", \"hot dog, big\", \"Élan 猫\"]",
      "[cat, 'hot dog, big', Élan 猫]",
      "- cat\n- hot dog, big\n- Élan 猫\n",
      "names: {0: cat, 1: 'hot dog, big', 2: Élan 猫}",
      "names:\n0: cat\n1: hot dog, big\n2: Élan 猫\n",
      "train: ../a\nnc: 3\nnames: ['cat', 'hot dog, big',\n  Élan 猫]\nroboflow:\n  version: 1\n",
      "# 🚀\npath: a # b\ntest:\n\nnames:\n  0: cat # c\n  1: hot dog, big\n  2: Élan 猫\n\n"
      "download: |\n  names: [x]\n",
      "# map\nitem {\n name: \"/m/1\"\n id: 0\n display_name: \"cat\"\n keypoints { id: 7 }\n}\n"
      "item { id: 2, name: 'Élan 猫' }\nitem: { id: 1 name: 'hot dog, big' }\n",
      "\"0\",\"cat\"\n\"1\",\"hot dog, big\"\n\"2\",\"Élan 猫\"\n",
  };
  /* NOLINTEND(bugprone-suspicious-missing-comma) */

  for (gsize i = 0; i < G_N_ELEMENTS (spellings); i++)
    assert_reads (spellings[i], -1, "cat|hot dog, big|Élan 猫|");
  for (gint big = 0; big < 2; big++) {
    gsize size;
    g_autofree gchar *wide =
        g_convert (spellings[1], -1, big ? "UTF-16BE" : "UTF-16LE", "UTF-8", NULL, &size, NULL);

    assert_reads (wide, size, "cat|hot dog, big|Élan 猫|");
  }
}
GST_END_TEST

GST_START_TEST (names_stay_as_written)
{
  assert_reads ("12\" pizza\n\"a\" or \"b\"\n\"say \"\"hi\"\"\"\n\"\n<b>\\n\n", -1,
                "12\" pizza|\"a\" or \"b\"|say \"hi\"|\"|<b>\\n|");
  assert_reads ("\xff\xfex\0\n\0y\0z\0", 10, "x|yz|");
  assert_reads ("['it\\'s', 'a\\\\', '\"', \"'\", 'a\\tb']", -1, "it's|a\\|\"|'|a b|");
  assert_reads ("{0:'cat',1:'dog'}", -1, "cat|dog|");
  assert_reads ("12\" pizza;\"a;\"\"b\"\"\";;c;;", -1, "12\" pizza|a;\"b\"|2|c|");
  assert_reads ("1,2-diol\nwater\n", -1, "1,2-diol|water|");
  assert_reads ("5 dollars\n10 dollars\n20\n", -1, "5 dollars|10 dollars|20|");
  assert_reads ("1 euro\n2 euro\n", -1, "1 euro|2 euro|");
  assert_reads ("!\n#\n$\n\"# of legs\"\nC#\n", -1, "!|#|$|# of legs|C#|");
  assert_reads ("0,cat\n1, # of legs\n", -1, "cat|# of legs|");
  assert_reads ("#\n0\n1\n", -1, "#|0|1|");
  assert_reads ("#fff\n#000\n", -1, "#fff|#000|");
  assert_reads ("[unknown]\na, b\n[other]\n", -1, "[unknown]|a, b|[other]|");
  assert_reads ("[\n{\n}\n]\n", -1, "[|{|}|]|");
  assert_reads ("a;b\nc;d\n", -1, "a;b|c;d|");
  assert_reads ("\"a;b\"\n", -1, "a;b|");
  assert_reads ("0;cat\n", -1, "cat|");
  assert_reads ("0;1;2\n", -1, "0|1|2|");
  assert_reads ("names\nfaces\n", -1, "names|faces|");
  assert_reads ("names: [no, 007, null]", -1, "no|007|null|");
  assert_reads ("names: {0: 1, 1: 0}", -1, "1|0|");
  assert_reads ("[\"\\ud83d\\udc08\", 7]", -1, "🐈|7|");
}
GST_END_TEST

GST_START_TEST (a_class_without_a_name_has_its_number)
{
  assert_reads ("cat\n\ndog\n", -1, "cat|1|dog|");
  assert_reads ("1,cat\n3,dog\n", -1, "0|cat|2|dog|");
  assert_equals_string (g_quark_to_string (gdl_labels_get (NULL, 285)), "285");
}
GST_END_TEST

GST_START_TEST (bad_files_are_refused)
{
  const gsize too_many = ((gsize)8 << 20) + 1;
  g_autofree gchar *large = g_strnfill (too_many, 'a');
  g_autofree gchar *brackets = g_strnfill (1 << 20, '[');
  g_autofree gchar *nested = g_strconcat ("names: ", brackets, NULL);
  g_autoptr (GError) missing = NULL;
  g_autoptr (GError) folder = NULL;

  assert_refused ("", -1, "0 labels");
  assert_refused ("\r\n\n", -1, "0 labels");
  assert_refused ("cat\r\ncaf\xe9\r\n", -1, "line 2 is not UTF-8");
  assert_refused ("c\0a\0t\0", 6, "line 1 is not UTF-8");
  assert_refused ("\xff\xfez", -1, "UTF-16");
  assert_refused ("\xff\xe1\xeb\xee\xea\xee\n", -1, "line 1 is not UTF-8");
  assert_refused ("cat\n\x94\x4c\x81\n", -1, "line 2 is not UTF-8");
  assert_refused ("cat\n\0dog\n", 9, "line 2 is not UTF-8");
  assert_refused ("cat\n\0\0\0\0", 8, "line 2 is not UTF-8");
  assert_refused ("\xff\xfez\0\0\0z\0", 8, "UTF-8");
  assert_refused ("\xff\xfez\0\0\xd8z\0", 8, "UTF-16");
  assert_refused ("0,cat\n1,dog\n1,hen\n", -1, "on line 3, it names class 1 a second time");
  assert_refused ("O,cat\n1,dog\n2,hen\n", -1, "line 1 has no index");
  assert_refused ("0,cat\ndog\n2,hen\n", -1, "line 2 has no index");
  assert_refused ("0,cat\n99999999999999999999999,dog\n", -1, "on line 2, an index");
  assert_refused ("\u00a0\n\u00a0\n", -1, "0 labels");
  assert_refused ("[\"cat\", dog\"]", -1, "line 1 is not valid");
  assert_refused ("# nothing\n", -1, "0 labels");
  assert_refused ("[]", -1, "0 labels");
  assert_refused ("[\"cat\",\n\"dog\" \"hen\"]", -1, "line 2 is not valid");
  assert_refused ("[\"cat\", null]", -1, "entry 2");
  assert_refused ("{\"0\": \"cat\", \"one\": \"dog\"}", -1, "entry 'one'");
  assert_refused ("{\"cat\": 0, \"dog\": 0}", -1, "class 0 a second time");
  assert_refused ("{\"4000000000\": \"cat\"}", -1, "1000000 or more");
  assert_refused ("names:\n  0: cat\n 1: dog\n", -1, "line 3 is not valid YAML");
  assert_refused ("names:\n  0: cat\n  0: dog\n", -1, "comes twice");
  assert_refused ("nc: 3\nnames: [cat, dog]\n", -1, "nc is 3");
  assert_refused ("nc: 3\nnames:\n", -1, "no list of names");
  assert_refused ("item { id: 1 }", -1, "item on line 1");
  assert_refused ("name,id\ncat,0\nhot dog, big,1\n", -1, "line 3 has 3 columns");
  assert_refused ("<!DOCTYPE html>\n<html>\n", -1, "web page");
  assert_refused ("```json\n[\"cat\"]\n```\n", -1, "Markdown");
  assert_refused ("id,kind,colour\n0,cat,red\n1,dog,blue\n", -1, "heading on line 1");
  assert_refused (nested, -1, "nested too deeply");
  assert_refused (large, too_many, "larger than 8 MB");
  fail_unless (gdl_labels_load ("no-such.names", &missing) == NULL);
  assert_error_mentions (missing, "'no-such.names'");
  fail_unless (gdl_labels_load (g_get_tmp_dir (), &folder) == NULL);
  assert_error_mentions (folder, "Set labels to a text file");
}
GST_END_TEST

GST_START_TEST (a_line_that_may_be_no_name_is_ambiguous)
{
  static const gchar *const cases[][3] = {
      {"#pets\ncat\n", "#pets|cat|", "Line 1 may be a comment"},
      {"name\ncat\n", "name|cat|", "Line 1 may be a heading"},
      {"Pets:\ncat\n", "Pets:|cat|", "Line 1 may be a heading"},
      {"cat,dog", "cat,dog|", "several names"},
      {"cat\n\ndog\n\nhen\n", "cat|1|dog|3|hen|", "Every other line"},
      {"\"name\"\n\"#1\"\n#\n", "name|#1|#|", NULL},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autoptr (GdlLabels) labels = load (cases[i][0], -1, NULL);
    const gchar *ambiguity = gdl_labels_get_source (labels).ambiguity;

    assert_reads (cases[i][0], -1, cases[i][1]);
    fail_unless (cases[i][2] ? ambiguity && strstr (ambiguity, cases[i][2]) : !ambiguity, "%s",
                 cases[i][0]);
  }
}
GST_END_TEST

GST_START_TEST (an_inline_comment_is_no_part_of_the_name)
{
  static const gchar *const cases[][3] = {
      {"cat # a pet\ndog\t## barks # loudly\nhen // lays\n", "cat|dog|hen|", NULL},
      {"0,cat # a, b\n1,\"a # b\" # c\n", "cat|a # b|", NULL},
      {"id,name,kind # heading\n0,cat,pet # a, b\n", "cat|", NULL},
      {"cat;dog # both\n", "cat|dog|", NULL},
      {"cat, # a\ndog, # b\nhen\n", "cat|dog|hen|", NULL},
      {"C#\nC# code # a language\nitem #3\n12\" pizza # \"big\"\n",
       "C#|C# code|item #3|12\" pizza|", NULL},
      {"\"item # 3\"\n\"tag #cats\"\n", "item # 3|tag #cats|", NULL},
      {"cat\ndog # 1\n", "cat|dog|", "Line 2 ends in # and a number"},
      {"cat #pet\ndog\n", "cat #pet|dog|", "Line 1 keeps its #"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autoptr (GdlLabels) labels = load (cases[i][0], -1, NULL);

    assert_reads (cases[i][0], -1, cases[i][1]);
    fail_if (labels->ambiguity, "%s", cases[i][0]);
    fail_unless (cases[i][2] ? labels->warning && strstr (labels->warning, cases[i][2])
                             : !labels->warning,
                 "%s", cases[i][0]);
  }
}
GST_END_TEST

GST_START_TEST (what_does_not_look_like_a_name_is_ambiguous)
{
  static const gchar *const cases[][2] = {
      {"; my classes\ncat\n", "Line 1"},
      {"cat\n% birds\nhen\n", "Line 2"},
      {";pets\ncat\n", "Line 1"},
      {"[labels]\ncat\n", "Line 1"},
      {"3\ncat\ndog\nhen\n", "Line 1"},
      {"__ignore__\n_background_\ncat\n", "Line 1"},
      {"name,r,g,b\ncat,1,2,3\n", "Line 2"},
      {"cat:1,2,3::\ndog:4,5,6::\n", "Line 1"},
      {"CLASSES = (\n'cat',\n)\n", "Line 1"},
      {"classes = 3\ntrain = a.txt\n", "Line 1"},
      {"\"cat\",\n\"dog\"\n", "Line 1"},
      {"'cat'\n'dog'\n", "Line 1"},
      {"cat|pet\ndog|pet\n", "Line 1"},
      {"0: 'cat',\n1: 'dog',\n", "Line 1"},
      {"version https://git-lfs.example/v1\nsize 625\n", "Line 1"},
      {"<labels>\n<label>cat</label>\n</labels>\n", "Line 2"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autoptr (GdlLabels) labels = load (cases[i][0], -1, NULL);
    const gchar *ambiguity = gdl_labels_get_source (labels).ambiguity;

    fail_unless (ambiguity && g_str_has_prefix (ambiguity, cases[i][1]), "%s", cases[i][0]);
  }
}
GST_END_TEST

GST_START_TEST (names_of_real_sets_are_unambiguous)
{
  static const gchar *const cases[] = {
      "tench, Tinca tinca\njack-o'-lantern\nCD player\nSt. Bernard\n",
      "Bat (Animal)\nKitchen & dining room table\nCabinet/shelf\nbow_(weapon)\n",
      "massaging person's head\nPutting [something] on [something]\n/a/airfield\n",
      "???\nperson\n???\nN/A\n",
      "__background__\nperson\n",
      "person;individual\ncar;auto\n",
      "1 star\n2 stars\n3 stars\n",
      "0-10\n11-20\n60+\n",
      "0 - 1\n1 - 2\n2 - 5\n",
      "<=18\n19 to 60\n> 60\n",
      "speed limit (30km/h)\nover 3.5 tons\n16:9\n1,000\n12\" pizza\nC#\n",
      "0\n1\nA\n,\n;\n=\n|\n(\n'\n",
      "<blank>\na\nb\n",
      "20\n30\nstop\n",
      "猫\nкошка\nقطة\nबिल्ली\n«chat»\n",
  };
  g_autoptr (GdlLabels) quoted = load ("\"3\"\n\"a = b\"\n\"; c,\"\n", -1, NULL);

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autoptr (GdlLabels) labels = load (cases[i], -1, NULL);
    g_autofree gchar *names = g_strdelimit (g_strdup (cases[i]), "\n", '|');

    assert_reads (cases[i], -1, names);
    fail_if (gdl_labels_get_source (labels).ambiguity, "%s", cases[i]);
  }
  fail_unless (quoted && !gdl_labels_get_source (quoted).ambiguity);
}
GST_END_TEST

GST_START_TEST (long_lines_take_time_in_proportion)
{
  /* A start, what is repeated, and an end. The square of their length would take hours. */
  static const gchar *const cases[][3] = {{"[", ",", ""}, {"item", " ", "x"}, {"1;", "a", ";b"}};

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    g_autofree gchar *middle = g_strnfill (2 << 20, cases[i][1][0]);
    g_autofree gchar *text = g_strconcat (cases[i][0], middle, cases[i][2], NULL);
    g_autoptr (GdlLabels) labels = load (text, -1, NULL);

    assert_equals_int (gdl_labels_count (labels), i == 2 ? 3 : 1);
  }
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, every_spelling_gives_the_same_labels);
  tcase_add_test (tests, names_stay_as_written);
  tcase_add_test (tests, a_class_without_a_name_has_its_number);
  tcase_add_test (tests, bad_files_are_refused);
  tcase_add_test (tests, a_line_that_may_be_no_name_is_ambiguous);
  tcase_add_test (tests, an_inline_comment_is_no_part_of_the_name);
  tcase_add_test (tests, what_does_not_look_like_a_name_is_ambiguous);
  tcase_add_test (tests, names_of_real_sets_are_unambiguous);
  tcase_add_test (tests, long_lines_take_time_in_proportion);
}

TEST_MAIN (TEST_CPU, add_tests)
