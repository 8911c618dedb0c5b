/* The places where ONNX Runtime and NVIDIA's libraries get installed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

#define GDL_ORT_VARIABLE "GST_DLPACK_ONNXRUNTIME"

/* Returns TRUE to end the search. */
typedef gboolean (*GdlOrtVisit) (const gchar *place, gpointer user_data);

/* Visits, best first, the places that may hold the library: files and folders, which need not
 * exist and may repeat, and the bare name for the system's loader. Returns whether a visit ended
 * the search. */
gboolean gdl_ort_search_library (GdlOrtVisit visit, gpointer user_data);

/* The same for the package folders of the host process and of the Python on PATH. */
gboolean gdl_ort_search_python (GdlOrtVisit visit, gpointer user_data);

/* The paths under @folder that match the shell pattern @pattern, sorted. */
GStrv gdl_ort_glob (const gchar *folder, const gchar *pattern);
