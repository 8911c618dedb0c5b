/* Lines of text on plates, upright for the viewer and inside the picture.
 *
 * Numbers are put together from single digits, so that new scores and ids need no new words.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/caption.h"

/* A label, # with 20 digits, and 100%. */
#define MOST_WORDS 26

typedef struct {
  GdlWord words[MOST_WORDS];
  gint starts[MOST_WORDS];
  gint n_words;
  gint width; /* with the margins */
} Line;

/* Between buffer pixels and those of the picture as it is shown. */

static GdlRect
mirror (const GdlPage *page, GdlRect rect)
{
  if (page->turn.mirror_x)
    rect.x = page->sketch->picture.width - rect.x - rect.width;
  if (page->turn.mirror_y)
    rect.y = page->sketch->picture.height - rect.y - rect.height;
  return rect;
}

static GdlRect
transpose (const GdlPage *page, GdlRect rect)
{
  return page->turn.transpose ? (GdlRect){rect.y, rect.x, rect.height, rect.width} : rect;
}

static GdlRect
to_shown (const GdlPage *page, GdlRect rect)
{
  rect.x -= page->sketch->picture.x;
  rect.y -= page->sketch->picture.y;
  return transpose (page, mirror (page, rect));
}

static GdlRect
to_buffer (const GdlPage *page, GdlRect rect)
{
  rect = mirror (page, transpose (page, rect));
  rect.x += page->sketch->picture.x;
  rect.y += page->sketch->picture.y;
  return rect;
}

static gint
get_margin (const GdlPage *page)
{
  return (gdl_font_get_height (page->font) + 3) / 4;
}

static void
append_word (const GdlPage *page, Line *line, const gchar *text)
{
  line->words[line->n_words] = gdl_font_get_word (page->font, text);
  line->starts[line->n_words] = line->width;
  line->width += line->words[line->n_words++].width;
}

/* A number that does not fit whole would mislead, so it is left out. */
static void
append_number (const GdlPage *page, Line *line, const gchar *number, gint room)
{
  const Line before = *line;

  if (line->n_words > 0)
    line->width += get_margin (page) * 3 / 2;
  for (; *number; number++)
    append_word (page, line, (gchar[]){*number, '\0'});
  if (line->width + get_margin (page) > room)
    *line = before;
}

static Line
set_line (const GdlPage *page, const GdlCaption *caption, gint room)
{
  Line line = {.width = get_margin (page)};
  gchar number[24];

  if (*caption->label)
    append_word (page, &line, caption->label);
  if (caption->has_track) {
    g_snprintf (number, sizeof number, "#%" G_GUINT64_FORMAT, caption->track);
    append_number (page, &line, number, room);
  }
  if (caption->score >= 0 && caption->score <= 1) {
    g_snprintf (number, sizeof number, "%ld%%", lroundf (caption->score * 100));
    append_number (page, &line, number, room);
  }
  line.width += get_margin (page);
  return line;
}

static void
draw_word (const GdlPage *page, GdlWord word, gint x, gint y, GdlInk ink)
{
  const GdlRect rect =
      to_buffer (page, (GdlRect){x, y, word.width, gdl_font_get_height (page->font)});
  gint step_x = page->turn.transpose ? word.width : 1;
  gint step_y = page->turn.transpose ? 1 : word.width;

  if (page->turn.mirror_x) {
    word.start += (rect.width - 1) * step_x;
    step_x = -step_x;
  }
  if (page->turn.mirror_y) {
    word.start += (rect.height - 1) * step_y;
    step_y = -step_y;
  }
  gdl_sketch_text (page->sketch, rect, word.start, step_x, step_y, ink);
}

/* @box is as it is shown. */
static void
write_above (const GdlPage *page, GdlRect box, const GdlCaption *lines, guint n_lines)
{
  const GdlRect shown = to_shown (page, page->sketch->picture);
  const gint padding = gdl_font_get_height (page->font) / 12;
  const gint height = gdl_font_get_height (page->font) + 2 * padding;
  gint y, total;

  n_lines = MIN (n_lines, (guint)MAX (shown.height / height, 1));
  total = (gint)n_lines * height;
  y = box.y >= total ? box.y - total : MAX (MIN (box.y, shown.height - total), 0);
  for (guint i = 0; i < n_lines; i++) {
    const Line line = set_line (page, &lines[i], shown.width);
    const gint x = MAX (MIN (box.x, shown.width - line.width), 0);

    if (line.n_words == 0)
      continue;
    gdl_sketch_fill (page->sketch, to_buffer (page, (GdlRect){x, y, line.width, height}),
                     lines[i].plate);
    for (gint word = 0; word < line.n_words; word++)
      draw_word (page, line.words[word], x + line.starts[word], y + padding, lines[i].text);
    y += height;
  }
}

void
gdl_page_write (const GdlPage *page, GdlRect box, const GdlCaption *lines, guint n_lines)
{
  if (gdl_rect_intersect (box, page->sketch->picture, &box))
    write_above (page, to_shown (page, box), lines, n_lines);
}

void
gdl_page_write_footer (const GdlPage *page, const GdlCaption *lines, guint n_lines)
{
  write_above (page, (GdlRect){.y = to_shown (page, page->sketch->picture).height}, lines, n_lines);
}
