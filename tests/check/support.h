/* What the C tests share. Each program takes `cpu` or `cuda` as its argument.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

#include <gst/check/gstcheck.h>

/* The device of this run. */
GdlDevice *test_device (void);

typedef enum {
  TEST_CPU = 1 << 0,
  TEST_CUDA = 1 << 1,
  TEST_BOTH = TEST_CPU | TEST_CUDA,
} TestDevices;

/* Fills @tests, which is in @suite already. */
typedef void (*TestAddFunc) (Suite *suite, TCase *tests);

/* Registers our elements and runs the suite, in this process. Gives 77, meaning skipped, where the
 * device is absent or is not among @devices. */
int test_main (int argc, char **argv, TestDevices devices, TestAddFunc add_tests);

#define TEST_MAIN(devices, add_tests)                  \
  int main (int argc, char **argv)                     \
  {                                                    \
    return test_main (argc, argv, devices, add_tests); \
  }

/* Keeps @stream busy for @milliseconds. CUDA only. */
void test_delay (GdlStream stream, guint milliseconds);

/* Copies between the host and the test's device, and waits for that. */
void test_copy (gpointer to, gconstpointer from, gsize size);

/* A temporary WebM file of 160x144 from `videotestsrc @source` and `vp8enc @encoder`. */
gchar *test_make_clip (const gchar *source, guint frame_rate, const gchar *encoder);

/* A counter among @element's `stats`. Fails the test where there is none of that name. */
guint64 test_get_stat (GstElement *element, const gchar *name);

static inline guint8 *
test_data (GstMemory *tensor)
{
  return gst_dlpack_memory_get_tensor (tensor)->data;
}

/* Fails the test where @error is set. */
#define assert_no_error(error) fail_unless ((error) == NULL, "%s", (error) ? (error)->message : "")

/* Fails the test unless @error is set and its message has @words in it. */
#define assert_error_mentions(error, words)                                                 \
  fail_unless ((error) && strstr ((error)->message, words), "expected '%s' in '%s'", words, \
               (error) ? (error)->message : "(no error)")
