/* Tone mapping on the C path: to_sdr() of preprocess-hdr.cu, with each curve of tone.h read from a
 * table, since a pixel would take a dozen powers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/paths.h"

/* A signal's table has even steps. */
#define SIGNAL_STEPS 4096

/* Light's table has 128 steps for each octave, so a float's upper bits are the index. The range is
 * from far below one level up to beyond the peak of PQ, in any primaries. */
#define LEAST_LIGHT 0x1p-48F
#define MOST_LIGHT 0x1p8F
#define LIGHT_STEPS ((48 + 8) * 128)
#define BITS_BELOW_STEP (23 - 7)

/* The curve from one step to the next, as a straight line. */
typedef struct {
  gfloat value, rise;
} Step;

typedef struct {
  Step pq_to_light[SIGNAL_STEPS + 1], hlg_to_scene[SIGNAL_STEPS + 1];
  Step hlg_gain[LIGHT_STEPS + 1], eetf_gain[LIGHT_STEPS + 1], sdr_from_light[LIGHT_STEPS + 1];
} Tables;

static gfloat
signal_at (gint step)
{
  return (gfloat)step / SIGNAL_STEPS;
}

static gfloat
light_at (gint step)
{
  return ldexpf (LEAST_LIGHT * (1 + (gfloat)(step % 128) / 128), step / 128);
}

static void
tabulate (Step *table, gint n_steps, gfloat (*argument) (gint), gfloat (*curve) (gfloat))
{
  for (gint i = 0; i <= n_steps; i++)
    table[i].value = curve (argument (i));
  for (gint i = 0; i < n_steps; i++)
    table[i].rise = table[i + 1].value - table[i].value;
}

static const Tables *
get_tables (void)
{
  static Tables tables;
  static gsize filled;

  if (g_once_init_enter (&filled)) {
    tabulate (tables.pq_to_light, SIGNAL_STEPS, signal_at, gdl_pq_to_light);
    tabulate (tables.hlg_to_scene, SIGNAL_STEPS, signal_at, gdl_hlg_to_scene);
    tabulate (tables.hlg_gain, LIGHT_STEPS, light_at, gdl_hlg_gain);
    tabulate (tables.eetf_gain, LIGHT_STEPS, light_at, gdl_eetf_gain);
    tabulate (tables.sdr_from_light, LIGHT_STEPS, light_at, gdl_sdr_from_light);
    g_once_init_leave (&filled, 1);
  }
  return &tables;
}

/* @level is in 0 to 255. */
static inline gfloat
of_signal (const Step *table, gfloat level)
{
  const gfloat place = level * (SIGNAL_STEPS / 255.F);
  const gint step = (gint)place;

  return table[step].value + table[step].rise * (place - (gfloat)step);
}

static inline gfloat
of_light (const Step *table, gfloat light)
{
  /* As integers, floats keep their order, and the limits cost no branch. */
  const gint32 least = (gint32)gdl_float_bits (LEAST_LIGHT), bits = (gint32)gdl_float_bits (light);
  const gint32 place = MIN (MAX (bits, least), (gint32)gdl_float_bits (MOST_LIGHT)) - least;
  const gint32 unit = 1 << BITS_BELOW_STEP;
  const Step step = table[place >> BITS_BELOW_STEP];

  return step.value + step.rise * ((gfloat)(place & (unit - 1)) / (gfloat)unit);
}

/* A loop for each step is short enough for the processor to overlap its turns. */
void
gdl_host_tone_map (GdlTone tone, GdlHostPixel *pixels, gint count)
{
  const Tables *tables = get_tables ();
  const Step *decode =
      tone.transfer == GDL_TRANSFER_PQ ? tables->pq_to_light : tables->hlg_to_scene;
  const Step *encode = tables->sdr_from_light;

  for (GdlHostPixel *p = pixels; p < pixels + count; p++) {
    const GdlRgb own = {of_signal (decode, (*p)[0]), of_signal (decode, (*p)[1]),
                        of_signal (decode, (*p)[2])};

    *p =
        (GdlHostPixel){gdl_rgb_weigh (own, tone.to_bt709[0]), gdl_rgb_weigh (own, tone.to_bt709[1]),
                       gdl_rgb_weigh (own, tone.to_bt709[2]), gdl_rgb_weigh (own, tone.luminance)};
  }
  for (GdlHostPixel *p = pixels; p < pixels + count; p++) {
    if (tone.transfer == GDL_TRANSFER_HLG)
      *p *= of_light (tables->hlg_gain, (*p)[3]);
    *p *= of_light (tables->eetf_gain, gdl_max ((*p)[0], gdl_max ((*p)[1], (*p)[2])));
  }
  for (GdlHostPixel *p = pixels; p < pixels + count; p++)
    *p = 255 * (GdlHostPixel){of_light (encode, (*p)[0]), of_light (encode, (*p)[1]),
                              of_light (encode, (*p)[2])};
}
