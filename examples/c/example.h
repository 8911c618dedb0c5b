/* What the examples share: starting and stopping a pipeline, and exiting on any error.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/app/app.h>
#include <gst/dlpack/dlpack.h>

G_BEGIN_DECLS

G_NORETURN void example_fail (const gchar *message);

/* Exits if @error is set. */
void example_check (const GError *error);

/* A pipeline in the NULL state. @description has an appsink named `sink`. */
GstElement *example_parse (const gchar *description);

/* Sets a property of the element @name. Unlike a description, it needs no quoting. */
void example_set (GstElement *pipeline, const gchar *name, const gchar *property,
                  const gchar *value);

/* The appsink's next buffer, or NULL at the end of the stream. */
GstBuffer *example_pull (GstElement *pipeline, GstCaps **caps);

/* Stops and frees @pipeline. */
void example_stop (GstElement *pipeline);

/* Prints the copy count, and gives the exit status: 0 if @right and nothing was copied. */
int example_finish (gboolean right);

G_END_DECLS
