/* Finding and loading CUPTI.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <cupti_activity.h>

typedef struct {
  __typeof__ (cuptiGetResultString) *get_result_string;
  __typeof__ (cuptiSubscribe) *subscribe;
  __typeof__ (cuptiUnsubscribe) *unsubscribe;
  __typeof__ (cuptiGetCallbackName) *get_callback_name;
  __typeof__ (cuptiEnableCallback) *enable_callback;
  __typeof__ (cuptiActivityRegisterCallbacks) *register_callbacks;
  __typeof__ (cuptiActivityEnable) *enable;
  __typeof__ (cuptiActivityDisable) *disable;
  __typeof__ (cuptiActivityFlushAll) *flush_all;
  __typeof__ (cuptiActivityGetNextRecord) *get_next_record;
  __typeof__ (cuptiActivityGetNumDroppedRecords) *get_dropped_records;
} GdlCupti;

/* Initialises the driver, without making a context, and loads a CUPTI that suits it, for good. */
gboolean gdl_cupti_load (GdlCupti *cupti, GError **error);
