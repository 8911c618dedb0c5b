/* Where a recording may begin within a transport stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/ts-starts.h"

#include <string.h>

#define SYNC_BYTE 0x47

/* A packet's header and the byte after it, which is the length of any adaptation field. */
#define HEADER_SIZE 5
#define IS_FIRST_PAT(header) (((header) & 0xffdfff1e00) == 0x4740001000)
#define HAS_NO_PAYLOAD(header) (((header) & 0xff000030ff) == 0x47000020b7)

static GdlTsStart *
get_latest (GdlTsStarts *starts)
{
  return &starts->latest[(starts->count - 1) % G_N_ELEMENTS (starts->latest)];
}

void
gdl_ts_starts_search (GdlTsStarts *starts, gint64 position, const guint8 *data, gsize size)
{
  const guint8 *at = data, *end = data + size;

  while (at < end && (starts->n_wanted > 0 || (at = memchr (at, SYNC_BYTE, end - at)))) {
    starts->n_wanted = (*at == SYNC_BYTE ? HEADER_SIZE : starts->n_wanted) - 1;
    starts->bytes = starts->bytes << 8 | *at++;

    const gint64 here = position + (at - data) - HEADER_SIZE;
    if (IS_FIRST_PAT (starts->bytes)) {
      starts->count++;
      *get_latest (starts) = (GdlTsStart){here, (gint)(starts->bytes >> 8 & 0xf)};
    } else if (HAS_NO_PAYLOAD (starts->bytes) && !get_latest (starts)->clock_position) {
      get_latest (starts)->clock_position = here;
    }
  }
}

const GdlTsStart *
gdl_ts_starts_find (const GdlTsStarts *starts, gint64 after, gint64 before)
{
  const GdlTsStart *found = NULL;

  for (guint i = 0; i < MIN (starts->count, G_N_ELEMENTS (starts->latest)); i++) {
    const GdlTsStart *start = &starts->latest[i];

    if (start->position > (found ? found->position : after) && start->position < before)
      found = start;
  }
  return found;
}
