/* The best pairing of rows with columns, by shortest augmenting paths (the Hungarian method).
 *
 * A box overlaps few others, so only the allowed pairs are stored, and a search visits only the
 * columns that its row competes for. Any row may stay unpaired, for a gain of 0.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/assignment.h"

typedef struct {
  guint column;
  gdouble gain;
} Pair;

typedef struct {
  guint first_pair, end_pair;
  guint column; /* or GDL_UNPAIRED */
  gdouble gain; /* of that pair */
} Row;

typedef struct {
  guint row;     /* or GDL_UNPAIRED */
  gdouble price; /* the dual variable: at these prices no row would rather have another column */

  /* The cheapest way here that the current search knows. */
  gboolean is_reached, is_settled;
  gdouble cost;
  guint from_row;
  gdouble from_gain;
} Column;

struct GdlAssignment {
  GArray *pairs, *rows, *columns;
  GArray *reached; /* guint: the columns of the current search */
};

/* Where a path ends: at a free column, or else with @row left unpaired. */
typedef struct {
  gdouble cost;
  guint column, row;
} End;

GdlAssignment *
gdl_assignment_new (void)
{
  GdlAssignment *assignment = g_new0 (GdlAssignment, 1);

  assignment->pairs = g_array_new (FALSE, FALSE, sizeof (Pair));
  assignment->rows = g_array_new (FALSE, FALSE, sizeof (Row));
  assignment->columns = g_array_new (FALSE, FALSE, sizeof (Column));
  assignment->reached = g_array_new (FALSE, FALSE, sizeof (guint));
  return assignment;
}

void
gdl_assignment_free (GdlAssignment *assignment)
{
  g_array_unref (assignment->pairs);
  g_array_unref (assignment->rows);
  g_array_unref (assignment->columns);
  g_array_unref (assignment->reached);
  g_free (assignment);
}

static Column *
column_at (const GdlAssignment *assignment, guint index)
{
  return &g_array_index (assignment->columns, Column, index);
}

static Row *
row_at (const GdlAssignment *assignment, guint index)
{
  return &g_array_index (assignment->rows, Row, index);
}

void
gdl_assignment_begin (GdlAssignment *assignment, guint n_columns)
{
  g_array_set_size (assignment->pairs, 0);
  g_array_set_size (assignment->rows, 0);
  g_array_set_size (assignment->columns, n_columns);
  for (guint i = 0; i < n_columns; i++)
    *column_at (assignment, i) = (Column){.row = GDL_UNPAIRED};
}

void
gdl_assignment_allow (GdlAssignment *assignment, guint column, gdouble gain)
{
  const Pair pair = {column, gain};

  g_array_append_val (assignment->pairs, pair);
}

/* The row, which it has cost @cost to set free, tries its columns. */
static void
reach_from (GdlAssignment *assignment, guint index, gdouble cost)
{
  const Row *row = row_at (assignment, index);

  for (guint i = row->first_pair; i < row->end_pair; i++) {
    const Pair *pair = &g_array_index (assignment->pairs, Pair, i);
    Column *column = column_at (assignment, pair->column);
    const gdouble total = cost + column->price - pair->gain;

    if (column->is_settled || (column->is_reached && column->cost <= total))
      continue;
    if (!column->is_reached)
      g_array_append_val (assignment->reached, pair->column);
    column->is_reached = TRUE;
    column->cost = total;
    column->from_row = index;
    column->from_gain = pair->gain;
  }
}

/* The cheapest column that is not settled and costs less than @limit, or GDL_UNPAIRED. */
static guint
find_cheapest (const GdlAssignment *assignment, gdouble limit)
{
  guint cheapest = GDL_UNPAIRED;

  for (guint i = 0; i < assignment->reached->len; i++) {
    const guint index = g_array_index (assignment->reached, guint, i);
    const Column *column = column_at (assignment, index);

    /* Among equals, a free column ends the search at once. */
    if (!column->is_settled &&
        (column->cost < limit || (column->cost == limit && column->row == GDL_UNPAIRED))) {
      cheapest = index;
      limit = column->cost;
    }
  }
  return cheapest;
}

/* Dijkstra's search. */
static End
find_path (GdlAssignment *assignment, guint new_row)
{
  End end = {0, GDL_UNPAIRED, new_row};
  guint index;

  reach_from (assignment, new_row, 0);
  while ((index = find_cheapest (assignment, end.cost)) != GDL_UNPAIRED) {
    Column *column = column_at (assignment, index);
    gdouble cost;

    if (column->row == GDL_UNPAIRED)
      return (End){column->cost, index, GDL_UNPAIRED};
    column->is_settled = TRUE;
    cost = column->cost + row_at (assignment, column->row)->gain - column->price;
    if (cost < end.cost)
      end = (End){cost, GDL_UNPAIRED, column->row};
    reach_from (assignment, column->row, cost);
  }
  return end;
}

static void
shift_along_path (GdlAssignment *assignment, End end)
{
  guint index = end.column;

  if (index == GDL_UNPAIRED) {
    index = row_at (assignment, end.row)->column;
    row_at (assignment, end.row)->column = GDL_UNPAIRED;
  }
  while (index != GDL_UNPAIRED) {
    Column *column = column_at (assignment, index);
    Row *row = row_at (assignment, column->from_row);
    const guint given_up = row->column;

    column->row = column->from_row;
    row->column = index;
    row->gain = column->from_gain;
    index = given_up;
  }
}

void
gdl_assignment_end_row (GdlAssignment *assignment)
{
  const guint index = assignment->rows->len;
  const Row row = {index > 0 ? row_at (assignment, index - 1)->end_pair : 0, assignment->pairs->len,
                   GDL_UNPAIRED};
  End end;

  g_array_append_val (assignment->rows, row);
  end = find_path (assignment, index);
  shift_along_path (assignment, end);

  for (guint i = 0; i < assignment->reached->len; i++) {
    Column *column = column_at (assignment, g_array_index (assignment->reached, guint, i));

    if (column->is_settled)
      column->price += end.cost - column->cost;
    column->is_reached = column->is_settled = FALSE;
  }
  g_array_set_size (assignment->reached, 0);
}

guint
gdl_assignment_get_row (const GdlAssignment *assignment, guint column)
{
  return column_at (assignment, column)->row;
}
