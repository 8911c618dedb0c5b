/* Lines of text on coloured backgrounds, upright for the viewer and inside the picture.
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
mirror (const GdlTextTarget *target, GdlRect rect)
{
  if (target->turn.mirror_x)
    rect.x = target->list->picture.width - rect.x - rect.width;
  if (target->turn.mirror_y)
    rect.y = target->list->picture.height - rect.y - rect.height;
  return rect;
}

static GdlRect
transpose (const GdlTextTarget *target, GdlRect rect)
{
  return target->turn.transpose ? (GdlRect){rect.y, rect.x, rect.height, rect.width} : rect;
}

static GdlRect
to_shown (const GdlTextTarget *target, GdlRect rect)
{
  rect.x -= target->list->picture.x;
  rect.y -= target->list->picture.y;
  return transpose (target, mirror (target, rect));
}

static GdlRect
to_buffer (const GdlTextTarget *target, GdlRect rect)
{
  rect = mirror (target, transpose (target, rect));
  rect.x += target->list->picture.x;
  rect.y += target->list->picture.y;
  return rect;
}

static gint
get_margin (const GdlTextTarget *target)
{
  return (target->font->height + 3) / 4;
}

static void
append_word (const GdlTextTarget *target, Line *line, const gchar *text)
{
  line->words[line->n_words] = gdl_font_get_word (target->font, text);
  line->starts[line->n_words] = line->width;
  line->width += line->words[line->n_words++].width;
}

/* A number that does not fit whole would mislead, so it is left out. */
static void
append_number (const GdlTextTarget *target, Line *line, const gchar *number, gint room)
{
  const Line before = *line;

  if (line->n_words > 0)
    line->width += get_margin (target) * 3 / 2;
  for (; *number; number++)
    append_word (target, line, (gchar[]){*number, '\0'});
  if (line->width + get_margin (target) > room)
    *line = before;
}

static Line
set_line (const GdlTextTarget *target, const GdlCaption *caption, gint room)
{
  Line line = {.width = get_margin (target)};
  gchar number[24];

  if (*caption->label)
    append_word (target, &line, caption->label);
  if (caption->has_track) {
    g_snprintf (number, sizeof number, "#%" G_GUINT64_FORMAT, caption->track);
    append_number (target, &line, number, room);
  }
  if (caption->score >= 0 && caption->score <= 1) {
    g_snprintf (number, sizeof number, "%ld%%", lroundf (caption->score * 100));
    append_number (target, &line, number, room);
  }
  line.width += get_margin (target);
  return line;
}

static void
draw_word (const GdlTextTarget *target, GdlWord word, gint x, gint y, GdlInk ink)
{
  const GdlRect rect = to_buffer (target, (GdlRect){x, y, word.width, target->font->height});
  gint step_x = target->turn.transpose ? word.width : 1;
  gint step_y = target->turn.transpose ? 1 : word.width;

  if (target->turn.mirror_x) {
    word.start += (rect.width - 1) * step_x;
    step_x = -step_x;
  }
  if (target->turn.mirror_y) {
    word.start += (rect.height - 1) * step_y;
    step_y = -step_y;
  }
  gdl_display_list_text (target->list, rect, word.start, step_x, step_y, ink);
}

/* @box is as it is shown. */
static void
write_above (const GdlTextTarget *target, GdlRect box, const GdlCaption *lines, guint n_lines)
{
  const GdlRect shown = to_shown (target, target->list->picture);
  const gint padding = target->font->height / 12;
  const gint height = target->font->height + 2 * padding;
  gint y, total;

  n_lines = MIN (n_lines, (guint)MAX (shown.height / height, 1));
  total = (gint)n_lines * height;
  y = box.y >= total ? box.y - total : MAX (MIN (box.y, shown.height - total), 0);
  for (guint i = 0; i < n_lines; i++) {
    const Line line = set_line (target, &lines[i], shown.width);
    const gint x = MAX (MIN (box.x, shown.width - line.width), 0);

    if (line.n_words == 0)
      continue;
    gdl_display_list_fill (target->list, to_buffer (target, (GdlRect){x, y, line.width, height}),
                           lines[i].background);
    for (gint word = 0; word < line.n_words; word++)
      draw_word (target, line.words[word], x + line.starts[word], y + padding, lines[i].text);
    y += height;
  }
}

void
gdl_captions_draw (const GdlTextTarget *target, GdlRect box, const GdlCaption *lines, guint n_lines)
{
  if (gdl_rect_intersect (box, target->list->picture, &box))
    write_above (target, to_shown (target, box), lines, n_lines);
}

void
gdl_captions_draw_footer (const GdlTextTarget *target, const GdlCaption *lines, guint n_lines)
{
  write_above (target, (GdlRect){.y = to_shown (target, target->list->picture).height}, lines,
               n_lines);
}
