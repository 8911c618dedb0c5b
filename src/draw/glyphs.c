/* A small ASCII font, for machines that have no other.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/glyphs.h"

#include <string.h>

/* In dots. A glyph has a blank column after it, a blank row below it and two above. */
#define GLYPH_COLUMNS 5
#define GLYPH_ROWS 9
#define ADVANCE 6
#define BLANK_ABOVE 2
#define LINE_ROWS 12
#define DOTS_PER_SIZE 10

/* Each pixel is the mean of this many points across and down. */
#define POINTS 4

/* From the space on. A number is a row, whose lowest bit is the rightmost dot. */
static const guint8 glyphs[][GLYPH_ROWS] = {
    {0, 0, 0, 0, 0, 0, 0},              /* space */
    {4, 4, 4, 4, 4, 0, 4},              /* ! */
    {10, 10, 0, 0, 0, 0, 0},            /* " */
    {10, 10, 31, 10, 31, 10, 10},       /* # */
    {4, 15, 20, 14, 5, 30, 4},          /* $ */
    {25, 25, 2, 4, 8, 19, 19},          /* % */
    {12, 18, 20, 8, 21, 18, 13},        /* & */
    {4, 4, 0, 0, 0, 0, 0},              /* ' */
    {2, 4, 8, 8, 8, 4, 2},              /* ( */
    {8, 4, 2, 2, 2, 4, 8},              /* ) */
    {0, 21, 14, 31, 14, 21, 0},         /* * */
    {0, 4, 4, 31, 4, 4, 0},             /* + */
    {0, 0, 0, 0, 0, 4, 4, 8},           /* , */
    {0, 0, 0, 14, 0, 0, 0},             /* - */
    {0, 0, 0, 0, 0, 0, 4},              /* . */
    {1, 1, 2, 4, 8, 16, 16},            /* / */
    {14, 17, 17, 21, 17, 17, 14},       /* 0 */
    {4, 12, 4, 4, 4, 4, 14},            /* 1 */
    {14, 17, 1, 6, 8, 16, 31},          /* 2 */
    {14, 17, 1, 6, 1, 17, 14},          /* 3 */
    {2, 6, 10, 18, 31, 2, 2},           /* 4 */
    {31, 16, 30, 1, 1, 17, 14},         /* 5 */
    {14, 16, 16, 30, 17, 17, 14},       /* 6 */
    {31, 1, 2, 2, 4, 4, 4},             /* 7 */
    {14, 17, 17, 14, 17, 17, 14},       /* 8 */
    {14, 17, 17, 15, 1, 1, 14},         /* 9 */
    {0, 0, 4, 0, 0, 0, 4},              /* : */
    {0, 0, 4, 0, 0, 4, 4, 8},           /* ; */
    {2, 4, 8, 16, 8, 4, 2},             /* < */
    {0, 0, 31, 0, 31, 0, 0},            /* = */
    {8, 4, 2, 1, 2, 4, 8},              /* > */
    {14, 17, 1, 2, 4, 0, 4},            /* ? */
    {14, 17, 23, 21, 23, 16, 15},       /* @ */
    {14, 17, 17, 31, 17, 17, 17},       /* A */
    {30, 17, 17, 30, 17, 17, 30},       /* B */
    {14, 17, 16, 16, 16, 17, 14},       /* C */
    {30, 17, 17, 17, 17, 17, 30},       /* D */
    {31, 16, 16, 30, 16, 16, 31},       /* E */
    {31, 16, 16, 30, 16, 16, 16},       /* F */
    {14, 17, 16, 19, 17, 17, 15},       /* G */
    {17, 17, 17, 31, 17, 17, 17},       /* H */
    {14, 4, 4, 4, 4, 4, 14},            /* I */
    {1, 1, 1, 1, 1, 17, 14},            /* J */
    {17, 18, 20, 24, 20, 18, 17},       /* K */
    {16, 16, 16, 16, 16, 16, 31},       /* L */
    {17, 27, 21, 21, 17, 17, 17},       /* M */
    {17, 25, 25, 21, 19, 19, 17},       /* N */
    {14, 17, 17, 17, 17, 17, 14},       /* O */
    {30, 17, 17, 30, 16, 16, 16},       /* P */
    {14, 17, 17, 17, 21, 18, 13},       /* Q */
    {30, 17, 17, 30, 18, 17, 17},       /* R */
    {14, 17, 16, 14, 1, 17, 14},        /* S */
    {31, 4, 4, 4, 4, 4, 4},             /* T */
    {17, 17, 17, 17, 17, 17, 14},       /* U */
    {17, 17, 17, 17, 10, 10, 4},        /* V */
    {17, 17, 17, 21, 21, 27, 17},       /* W */
    {17, 17, 10, 4, 10, 17, 17},        /* X */
    {17, 17, 10, 4, 4, 4, 4},           /* Y */
    {31, 1, 2, 4, 8, 16, 31},           /* Z */
    {14, 8, 8, 8, 8, 8, 14},            /* [ */
    {16, 16, 8, 4, 2, 1, 1},            /* \ */
    {14, 2, 2, 2, 2, 2, 14},            /* ] */
    {4, 10, 17, 0, 0, 0, 0},            /* ^ */
    {0, 0, 0, 0, 0, 0, 0, 31},          /* _ */
    {8, 4, 0, 0, 0, 0, 0},              /* ` */
    {0, 0, 14, 1, 15, 17, 15},          /* a */
    {16, 16, 30, 17, 17, 17, 30},       /* b */
    {0, 0, 15, 16, 16, 16, 15},         /* c */
    {1, 1, 15, 17, 17, 17, 15},         /* d */
    {0, 0, 14, 17, 31, 16, 15},         /* e */
    {7, 8, 30, 8, 8, 8, 8},             /* f */
    {0, 0, 15, 17, 17, 17, 15, 1, 14},  /* g */
    {16, 16, 30, 17, 17, 17, 17},       /* h */
    {4, 0, 12, 4, 4, 4, 14},            /* i */
    {2, 0, 6, 2, 2, 2, 2, 2, 12},       /* j */
    {16, 16, 18, 20, 28, 18, 17},       /* k */
    {12, 4, 4, 4, 4, 4, 3},             /* l */
    {0, 0, 30, 21, 21, 21, 21},         /* m */
    {0, 0, 30, 17, 17, 17, 17},         /* n */
    {0, 0, 14, 17, 17, 17, 14},         /* o */
    {0, 0, 30, 17, 17, 17, 30, 16, 16}, /* p */
    {0, 0, 15, 17, 17, 17, 15, 1, 1},   /* q */
    {0, 0, 22, 25, 16, 16, 16},         /* r */
    {0, 0, 15, 16, 14, 1, 30},          /* s */
    {8, 8, 30, 8, 8, 8, 7},             /* t */
    {0, 0, 17, 17, 17, 17, 15},         /* u */
    {0, 0, 17, 17, 10, 10, 4},          /* v */
    {0, 0, 17, 17, 21, 21, 10},         /* w */
    {0, 0, 17, 10, 4, 10, 17},          /* x */
    {0, 0, 17, 17, 17, 17, 15, 1, 14},  /* y */
    {0, 0, 31, 2, 4, 8, 31},            /* z */
    {3, 4, 4, 8, 4, 4, 3},              /* { */
    {4, 4, 4, 4, 4, 4, 4},              /* | */
    {24, 4, 4, 2, 4, 4, 24},            /* } */
    {0, 0, 8, 21, 2, 0, 0},             /* ~ */
};

/* Smaller dots than pixels cannot be read. */
static gint
legible (gint size)
{
  return MAX (size, DOTS_PER_SIZE);
}

gint
gdl_glyphs_get_height (gint size)
{
  return LINE_ROWS * legible (size) / DOTS_PER_SIZE;
}

gint
gdl_glyphs_get_width (const gchar *ascii, gint size)
{
  return (gint)strlen (ascii) * ADVANCE * legible (size) / DOTS_PER_SIZE;
}

static gboolean
has_dot (const gchar *ascii, gsize length, gint x, gint y)
{
  const guint glyph = (gsize)x / ADVANCE < length ? (guint)(ascii[x / ADVANCE] - ' ') : 0;
  const gint column = x % ADVANCE, row = y - BLANK_ABOVE;

  return glyph < G_N_ELEMENTS (glyphs) && column < GLYPH_COLUMNS && row >= 0 && row < GLYPH_ROWS &&
         (glyphs[glyph][row] >> (GLYPH_COLUMNS - 1 - column) & 1);
}

void
gdl_glyphs_render (const gchar *ascii, gint size, guint8 *rows, gint width)
{
  const gint height = gdl_glyphs_get_height (size), points_per_size = POINTS * legible (size);
  const gsize length = strlen (ascii);

  for (gint pixel = 0; pixel < width * height; pixel++) {
    gint count = 0;

    for (gint point = 0; point < POINTS * POINTS; point++) {
      const gint x = pixel % width * POINTS + point % POINTS;
      const gint y = pixel / width * POINTS + point / POINTS;

      count += has_dot (ascii, length, x * DOTS_PER_SIZE / points_per_size,
                        y * DOTS_PER_SIZE / points_per_size);
    }
    rows[pixel] = count * 255 / (POINTS * POINTS);
  }
}
