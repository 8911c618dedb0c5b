/* A back end that repeats stamps, offers every change, and has the fault that its `model` names.
 *
 * Link with --wrap=gdl_runtime_find,--wrap=gdl_batch_is_transient. It runs on the CPU only.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

typedef enum {
  FAULT_NONE,
  FAULT_FLOAT16_CANNOT_OPEN,
  FAULT_FLOAT16_DIFFERS,
  FAULT_FLOAT16_FAILS_LATE,
  FAULT_OVERFLOWS_LATE,
  FAULT_HAS_A_LARGE_STEP, /* which overflows unless it stays in float32 */
  FAULT_BATCH_CANNOT_OPEN,
  FAULT_BATCH_MIXES_ROWS,
  FAULT_FUSED_CANNOT_OPEN,
  FAULT_FUSED_DIFFERS,
  FAULT_FUSED_OVERFLOWS,
  FAULT_REFERENCE_CANNOT_OPEN,
  N_FAULTS,
} Fault;

/* The number of the frames that late faults are on. */
#define LATE_FRAME 50

/* How many copies are open. */
guint preparation_model_count_open (void);
