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
      "\"0\",\"cat\"\n\"1\",\"hot dog, big\"\n\"2\",\"Élan 猫\"\n",
  };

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
  assert_reads ("1,2-diol\nwater\n", -1, "1,2-diol|water|");
  assert_reads ("5 dollars\n10 dollars\n20\n", -1, "5 dollars|10 dollars|20|");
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
  g_autoptr (GError) missing = NULL;
  g_autoptr (GError) folder = NULL;

  assert_refused ("", -1, "0 labels");
  assert_refused ("\r\n\n", -1, "0 labels");
  assert_refused ("cat\r\ncaf\xe9\r\n", -1, "line 2 is not UTF-8");
  assert_refused ("c\0a\0t\0", 6, "line 1 is not UTF-8");
  assert_refused ("\xff\xfez", -1, "UTF-16");
  assert_refused ("0,cat\n1,dog\n1,hen\n", -1, "line 3 names class 1 a second time");
  assert_refused ("O,cat\n1,dog\n2,hen\n", -1, "line 1 has no index");
  assert_refused ("0,cat\ndog\n2,hen\n", -1, "line 2 has no index");
  assert_refused ("0,cat\n99999999999999999999999,dog\n", -1, "index on line 2");
  assert_refused (large, too_many, "larger than 8 MB");
  fail_unless (gdl_labels_load ("no-such.names", &missing) == NULL);
  assert_error_mentions (missing, "'no-such.names'");
  fail_unless (gdl_labels_load (g_get_tmp_dir (), &folder) == NULL);
  assert_error_mentions (folder, "Set labels to a text file");
}
GST_END_TEST

static Suite *
make_suite (void)
{
  Suite *suite;
  TCase *tests;

  if (gdl_device_is_cuda (test_device ()))
    return NULL;
  suite = suite_create ("labels");
  tests = tcase_create ("labels");
  suite_add_tcase (suite, tests);
  tcase_add_test (tests, every_spelling_gives_the_same_labels);
  tcase_add_test (tests, names_stay_as_written);
  tcase_add_test (tests, a_class_without_a_name_has_its_number);
  tcase_add_test (tests, bad_files_are_refused);
  return suite;
}

int
main (int argc, char **argv)
{
  return test_main (argc, argv, make_suite);
}
