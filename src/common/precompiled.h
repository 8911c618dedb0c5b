/* Parsing these is most of the time that a file of the library takes to compile.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include <gio/gio.h>
#include <gst/analytics/analytics.h>
#include <gst/gst.h>
#include <gst/video/video.h>
