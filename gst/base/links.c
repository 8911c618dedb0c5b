/* Following a pipeline's links.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/links.h"

/* FALSE lets gst_pad_forward() go on to the element's next pad. */
static gboolean
follow (GstPad *pad, gpointer found)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  if (!peer || g_ptr_array_find (found, peer, NULL))
    return FALSE;
  if (!GST_IS_PROXY_PAD (peer))
    g_ptr_array_add (found, gst_object_ref (peer));
  gst_pad_forward (peer, follow, found);
  return FALSE;
}

GPtrArray *
gdl_pad_list_linked (GstPad *pad)
{
  GPtrArray *found = g_ptr_array_new_with_free_func (gst_object_unref);

  follow (pad, found);
  return found;
}
