/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "graphs.h"

#include <string.h>

/* Foreign threads can spoil any attempt by synchronising the device. */
#define CAPTURE_ATTEMPTS 3

struct GdlPythonGraphs {
  const GdlBackendHost *host;
  GPtrArray *all;
  gboolean gave_up;
};

struct GdlPythonGraph {
  GdlPythonGraphs *owner;
  DLTensor input;
  gint64 shape[GDL_MAX_DIMS];
  guint failed_captures;
  gpointer captured;
  GdlBackendRun *recorded; /* an atomic RcBox, which each output of a replay holds */
};

static void
release_outputs (gpointer data)
{
  GdlBackendRun *recorded = data;

  gdl_backend_clear_tensors (recorded->outputs, recorded->n_outputs);
}

static void
graph_free (gpointer data)
{
  GdlPythonGraph *graph = data;

  if (graph->captured) {
    graph->owner->host->free_graph (graph->captured);
    g_atomic_rc_box_release_full (graph->recorded, release_outputs);
  }
  g_free (graph);
}

GdlPythonGraphs *
gdl_python_graphs_new (const GdlBackendHost *host)
{
  GdlPythonGraphs *graphs = g_new0 (GdlPythonGraphs, 1);

  graphs->host = host;
  graphs->all = g_ptr_array_new_with_free_func (graph_free);
  return graphs;
}

void
gdl_python_graphs_free (GdlPythonGraphs *graphs)
{
  g_ptr_array_unref (graphs->all);
  g_free (graphs);
}

static gboolean
is_for (const GdlPythonGraph *graph, const DLTensor *input)
{
  return graph->input.data == input->data && graph->input.byte_offset == input->byte_offset &&
         gdl_dtype_equal (graph->input.dtype, input->dtype) && graph->input.ndim == input->ndim &&
         memcmp (graph->shape, input->shape, (gsize)input->ndim * sizeof (gint64)) == 0;
}

GdlPythonGraph *
gdl_python_graphs_find (GdlPythonGraphs *graphs, const GdlBackendRun *run)
{
  if (!run->transient || run->n_inputs != 1)
    return NULL;

  const DLTensor *input = &run->inputs[0]->dl_tensor;
  for (guint i = 0; i < graphs->all->len; i++) {
    GdlPythonGraph *known = graphs->all->pdata[i];

    if (is_for (known, input))
      return known->captured || !graphs->gave_up ? known : NULL;
  }
  if (graphs->gave_up)
    return NULL;

  GdlPythonGraph *graph = g_new0 (GdlPythonGraph, 1);
  graph->owner = graphs;
  graph->input = (DLTensor){
      .data = input->data,
      .ndim = input->ndim,
      .dtype = input->dtype,
      .byte_offset = input->byte_offset,
  };
  memcpy (graph->shape, input->shape, (gsize)input->ndim * sizeof (gint64));
  g_ptr_array_add (graphs->all, graph);
  return graph;
}

void
gdl_python_graph_set (GdlPythonGraph *graph, gpointer captured, GdlBackendRun *recorded)
{
  graph->captured = captured;
  if (captured)
    graph->recorded = g_atomic_rc_box_dup (sizeof *recorded, recorded);
  else if (++graph->failed_captures == CAPTURE_ATTEMPTS)
    graph->owner->gave_up = TRUE;
}

gboolean
gdl_python_graph_is_captured (const GdlPythonGraph *graph)
{
  return graph->captured != NULL;
}

static void
return_output (DLManagedTensorVersioned *output)
{
  g_atomic_rc_box_release_full (output->manager_ctx, release_outputs);
  g_free (output);
}

gboolean
gdl_python_graph_replay (GdlPythonGraph *graph, GdlBackendRun *run, GError **error)
{
  const GdlBackendHost *host = graph->owner->host;
  GdlBackendRun *recorded = graph->recorded;

  if (!host->replay (host, graph->captured, error))
    return FALSE;
  for (guint i = 0; i < recorded->n_outputs; i++) {
    run->outputs[i] = g_memdup2 (recorded->outputs[i], sizeof *run->outputs[i]);
    run->outputs[i]->manager_ctx = g_atomic_rc_box_acquire (recorded);
    run->outputs[i]->deleter = return_output;
    run->output_names[i] = recorded->output_names[i];
  }
  run->n_outputs = recorded->n_outputs;
  return TRUE;
}
