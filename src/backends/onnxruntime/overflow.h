/* Where a float16 model must be watched, so that no overflow goes unseen.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "steps.h"

/* Names of tensors, which belong to the model. While these are all finite, no Inf or NaN has
 * changed an output. */
GPtrArray *gdl_onnx_watched_tensors (const GdlOnnxSteps *steps);
