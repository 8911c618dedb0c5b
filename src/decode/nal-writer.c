/* Writing the NAL units of H.264 and HEVC.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/nal.h"

void
gdl_nal_put (GstBitWriter *unit, guint32 value, guint n_bits)
{
  gst_bit_writer_put_bits_uint32 (unit, value, n_bits);
}

void
gdl_nal_put_golomb (GstBitWriter *unit, guint32 value)
{
  const guint n_bits = g_bit_storage (value + 1);

  /* The whole code can have more bits than the writer takes at once. */
  if (n_bits > 1)
    gdl_nal_put (unit, 0, n_bits - 1);
  gdl_nal_put (unit, value + 1, n_bits);
}

void
gdl_nal_put_text (GstBitWriter *unit, const gchar *bits)
{
  for (; *bits; bits++)
    if (*bits != ' ')
      gdl_nal_put (unit, *bits == '1', 1);
}

void
gdl_nal_align (GstBitWriter *unit)
{
  gdl_nal_put (unit, 1, 1);
  gst_bit_writer_align_bytes (unit, 0);
}

void
gdl_nal_end_unit (GstBitWriter *unit, GByteArray *stream)
{
  guint zeros = 0;

  gdl_nal_align (unit);
  g_byte_array_append (stream, (const guint8 *)"\0\0\0\1", 4);
  for (guint i = 0; i < gst_bit_writer_get_size (unit) / 8; i++) {
    const guint8 byte = gst_bit_writer_get_data (unit)[i];

    if (zeros == 2 && byte <= 3) {
      g_byte_array_append (stream, (const guint8 *)"\3", 1);
      zeros = 0;
    }
    g_byte_array_append (stream, &byte, 1);
    zeros = byte ? 0 : zeros + 1;
  }
  gst_bit_writer_reset (unit);
  gst_bit_writer_init (unit);
}
