/* The CUDA graphs of one model. Replaying one needs neither the GIL nor the model's thread.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"

typedef struct GdlPythonGraphs GdlPythonGraphs;

/* What is known of one input of transient runs. */
typedef struct GdlPythonGraph GdlPythonGraph;

GdlPythonGraphs *gdl_python_graphs_new (const GdlBackendHost *host);
void gdl_python_graphs_free (GdlPythonGraphs *graphs);

/* Borrowed. NULL where @run is to have no graph. */
GdlPythonGraph *gdl_python_graphs_find (GdlPythonGraphs *graphs, const GdlBackendRun *run);

/* Takes the host's @captured, and the outputs of @recorded, which it writes. NULL counts as a
 * failed attempt. */
void gdl_python_graph_set (GdlPythonGraph *graph, gpointer captured, GdlBackendRun *recorded);

gboolean gdl_python_graph_is_captured (const GdlPythonGraph *graph);

/* Sets the outputs of @run, and leaves its inputs alone. */
gboolean gdl_python_graph_replay (GdlPythonGraph *graph, GdlBackendRun *run, GError **error);
