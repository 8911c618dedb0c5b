/* A build without CUDA has no device that would get here.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/nvdec.h"

GdlNvdec *
gdl_nvdec_new (GdlDevice *device, const GdlTrack *track, guint64 owner, gboolean is_one_of_many,
               GdlCopyCounter *counter, const GdlNvdecCallbacks *callbacks, gpointer user_data)
{
  return NULL;
}

guint
gdl_nvdec_count_engines (GdlDevice *device, const GdlTrack *track)
{
  return 0;
}

void
gdl_nvdec_free (GdlNvdec *nvdec)
{
  g_return_if_reached ();
}

const gchar *
gdl_nvdec_get_name (const GdlNvdec *nvdec)
{
  g_return_val_if_reached (NULL);
}

gboolean
gdl_nvdec_send (GdlNvdec *nvdec, const AVPacket *packet, GError **error)
{
  g_return_val_if_reached (FALSE);
}

gboolean
gdl_nvdec_has_refused (const GdlNvdec *nvdec)
{
  g_return_val_if_reached (TRUE);
}

void
gdl_nvdec_release (GdlNvdec *nvdec)
{
  g_return_if_reached ();
}
