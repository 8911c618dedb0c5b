/* Marks that tell a frame in which nothing was found from one that was not searched.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Once for each model that has looked for boxes or a class map in @buffer, which is writable. An
 * element that drops the results drops these marks with them. */
void gdl_buffer_add_search (GstBuffer *buffer);
guint gdl_buffer_count_searches (GstBuffer *buffer);

/* The frame may show objects that have no box: its boxes are a tracker's predictions, or there were
 * more than a frame can have. */
void gdl_buffer_mark_incomplete (GstBuffer *buffer);
gboolean gdl_buffer_is_incomplete (GstBuffer *buffer);

/* The frame has shown more of which classes its detector can give, so labels that were checked
 * against those are due again. */
void gdl_buffer_mark_new_traits (GstBuffer *buffer);
gboolean gdl_buffer_has_new_traits (GstBuffer *buffer);
