/* The list of back ends, with the endings of the files that each opens. The build reads it too: it
 * enters the folder NAME where there is one, and otherwise makes a module of NAME.c.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#define GDL_BACKENDS(BACKEND)                                        \
  BACKEND (onnxruntime, ".onnx")                                     \
  BACKEND (python, ".py", ".safetensors", ".safetensors.index.json") \
  BACKEND (torch, ".pt2", ".pt", ".torchscript")
