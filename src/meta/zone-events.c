/* What dlpackzones leaves on a frame: its zones and lines, their counts, and the frame's events.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/zone-events.h"

#include "meta/json.h"
#include "meta/relations.h"

#define EXITS "dlpack-exits"

typedef struct {
  GstMeta meta;
  GdlZoneResults results;
} ZoneMeta;

static const struct {
  const gchar *type, *direction;
} names[GDL_ZONE_N_EVENT_TYPES] = {
    [GDL_ZONE_ENTER] = {"enter"},
    [GDL_ZONE_EXIT] = {"exit"},
    [GDL_ZONE_DWELL] = {"dwell"},
    [GDL_ZONE_CROSS_LEFT] = {"cross", "left"},
    [GDL_ZONE_CROSS_RIGHT] = {"cross", "right"},
};

static gboolean
init_meta (GstMeta *meta, gpointer params, GstBuffer *buffer)
{
  ((ZoneMeta *)meta)->results = (GdlZoneResults){
      .counts = g_array_new (FALSE, FALSE, sizeof (GdlZoneCounts)),
      .points = g_array_new (FALSE, FALSE, sizeof (GdlPoint)),
      .members = g_array_new (FALSE, FALSE, sizeof (GdlZoneMember)),
      .events = g_array_new (FALSE, FALSE, sizeof (GdlZoneEvent)),
  };
  return TRUE;
}

static void
free_meta (GstMeta *meta, GstBuffer *buffer)
{
  const GdlZoneResults *results = &((ZoneMeta *)meta)->results;

  g_array_unref (results->counts);
  g_array_unref (results->points);
  g_array_unref (results->members);
  g_array_unref (results->events);
}

/* A compositor adds several frames' results to one buffer. */
static gboolean
transform_meta (GstBuffer *to, GstMeta *meta, GstBuffer *from, GQuark type, gpointer how)
{
  const GdlZoneResults *source = &((ZoneMeta *)meta)->results;
  GdlZoneResults *copy;

  if (!gdl_transform_point (type, how, &(gfloat){0}, &(gfloat){0}))
    return FALSE;
  copy = gdl_zone_results_ensure (to);
  for (guint i = 0; i < source->counts->len; i++) {
    GdlZoneCounts zone = g_array_index (source->counts, GdlZoneCounts, i);

    zone.first_point += copy->points->len;
    g_array_append_val (copy->counts, zone);
  }
  for (guint i = 0; i < source->points->len; i++) {
    const GdlPoint point = g_array_index (source->points, GdlPoint, i);
    gfloat x = (gfloat)point.x, y = (gfloat)point.y;

    gdl_transform_point (type, how, &x, &y);
    g_array_append_vals (copy->points, &(GdlPoint){x, y}, 1);
  }
  g_array_append_vals (copy->members, source->members->data, source->members->len);
  g_array_append_vals (copy->events, source->events->data, source->events->len);
  return TRUE;
}

static const GstMetaInfo *
get_info (void)
{
  static const GstMetaInfo *info;

  if (g_once_init_enter_pointer (&info)) {
    const GType api = gst_meta_api_type_register ("GstDLPackZoneMetaAPI", gdl_position_tags ());

    g_once_init_leave_pointer (&info,
                               gst_meta_register (api, "GstDLPackZoneMeta", sizeof (ZoneMeta),
                                                  init_meta, free_meta, transform_meta));
  }
  return info;
}

GdlZoneResults *
gdl_zone_results_ensure (GstBuffer *buffer)
{
  GstMeta *meta = gst_buffer_get_meta (buffer, get_info ()->api);

  return &((ZoneMeta *)(meta ? meta : gst_buffer_add_meta (buffer, get_info (), NULL)))->results;
}

const GdlZoneResults *
gdl_zone_results_peek (GstBuffer *buffer)
{
  const ZoneMeta *meta = (const ZoneMeta *)gst_buffer_get_meta (buffer, get_info ()->api);

  return meta ? &meta->results : NULL;
}

GstEvent *
gdl_event_new_exits (const GArray *events)
{
  g_autoptr (GstBuffer) holder = gst_buffer_new ();

  g_array_append_vals (gdl_zone_results_ensure (holder)->events, events->data, events->len);
  return gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM,
                               gst_structure_new (EXITS, "holder", GST_TYPE_BUFFER, holder, NULL));
}

const GdlZoneResults *
gdl_event_get_exits (GstEvent *event)
{
  const GValue *holder = gst_event_has_name (event, EXITS)
                             ? gst_structure_get_value (gst_event_get_structure (event), "holder")
                             : NULL;

  return GST_VALUE_HOLDS_BUFFER (holder) ? gdl_zone_results_peek (gst_value_get_buffer (holder))
                                         : NULL;
}

guint
gdl_zone_results_count_events (const GdlZoneResults *results)
{
  guint count = 0;

  for (guint i = 0; results && i < results->events->len; i++)
    count += !g_array_index (results->events, GdlZoneEvent, i).is_announced;
  return count;
}

static gboolean
has_duration (const GdlZoneEvent *event)
{
  return event->type == GDL_ZONE_EXIT || event->type == GDL_ZONE_DWELL ||
         (event->type == GDL_ZONE_ENTER && event->duration > 0);
}

static void
append_event (const GdlZoneEvent *event, GString *line)
{
  const gchar *direction = names[event->type].direction;

  g_string_append_printf (line, "{\"type\":\"%s\",\"name\":", names[event->type].type);
  gdl_json_append_string (line, event->name);
  if (direction)
    g_string_append_printf (line, ",\"direction\":\"%s\"", direction);
  g_string_append_printf (line, ",\"track\":%" G_GUINT64_FORMAT ",\"label\":", event->track);
  gdl_json_append_string (line, event->label);
  g_string_append_printf (line, ",\"count\":%" G_GUINT64_FORMAT, event->count);
  if (!direction)
    g_string_append_printf (line, ",\"inside\":%u", event->inside);
  if (has_duration (event))
    g_string_append_printf (line, ",\"duration_ns\":%" G_GUINT64_FORMAT, event->duration);
  g_string_append (line, event->is_lost ? ",\"lost\":true}" : "}");
}

void
gdl_zone_results_append_events (const GdlZoneResults *results, GString *line)
{
  const gsize start = line->len;

  for (guint i = 0; results && i < results->events->len; i++) {
    const GdlZoneEvent *event = &g_array_index (results->events, GdlZoneEvent, i);

    if (event->is_announced)
      continue;
    g_string_append (line, line->len == start ? ",\"events\":[" : ",");
    append_event (event, line);
  }
  if (line->len > start)
    g_string_append_c (line, ']');
}

void
gdl_zone_results_append_zones (const GdlZoneResults *results, guint64 track, GString *line)
{
  const gsize start = line->len;

  for (guint i = 0; results && i < results->members->len; i++) {
    const GdlZoneMember *member = &g_array_index (results->members, GdlZoneMember, i);

    if (member->track != track)
      continue;
    g_string_append (line, line->len == start ? ",\"zones\":[" : ",");
    gdl_json_append_string (line, member->zone);
  }
  if (line->len > start)
    g_string_append_c (line, ']');
}

static GstStructure *
describe_event (const GdlZoneEvent *event)
{
  GstStructure *fields =
      gst_structure_new ("event", "type", G_TYPE_STRING, names[event->type].type, "name",
                         G_TYPE_STRING, event->name, "track", G_TYPE_UINT64, event->track, "label",
                         G_TYPE_STRING, event->label, "count", G_TYPE_UINT64, event->count, NULL);

  if (names[event->type].direction)
    gst_structure_set (fields, "direction", G_TYPE_STRING, names[event->type].direction, NULL);
  else
    gst_structure_set (fields, "inside", G_TYPE_UINT64, (guint64)event->inside, NULL);
  if (has_duration (event))
    gst_structure_set (fields, "duration", G_TYPE_UINT64, event->duration, NULL);
  if (event->type == GDL_ZONE_EXIT)
    gst_structure_set (fields, "lost", G_TYPE_BOOLEAN, event->is_lost, NULL);
  return fields;
}

static GstStructure *
describe_counts (const GdlZoneCounts *zone)
{
  const gboolean is_line = zone->n_points == 2;
  GstStructure *fields =
      gst_structure_new (is_line ? "line" : "zone", "name", G_TYPE_STRING, zone->name, NULL);

  if (!is_line)
    gst_structure_set (fields, "inside", G_TYPE_UINT64, (guint64)zone->inside, NULL);
  for (guint type = 0; type < GDL_ZONE_N_EVENT_TYPES; type++)
    if (is_line == (names[type].direction != NULL))
      gst_structure_set (fields, is_line ? names[type].direction : names[type].type, G_TYPE_UINT64,
                         zone->counts[type], NULL);
  return fields;
}

void
gdl_zone_results_describe (const GdlZoneResults *results, GstStructure *frame)
{
  GValue events = G_VALUE_INIT, counts = G_VALUE_INIT;

  if (!results)
    return;
  gst_value_array_init (&events, results->events->len);
  for (guint i = 0; i < results->events->len; i++)
    gdl_array_take_structure (&events,
                              describe_event (&g_array_index (results->events, GdlZoneEvent, i)));
  gst_structure_take_value (frame, "events", &events);
  gst_value_array_init (&counts, results->counts->len);
  for (guint i = 0; i < results->counts->len; i++)
    gdl_array_take_structure (&counts,
                              describe_counts (&g_array_index (results->counts, GdlZoneCounts, i)));
  gst_structure_take_value (frame, "counts", &counts);
}

void
gdl_zone_results_describe_zones (const GdlZoneResults *results, guint64 track, GstStructure *object)
{
  GValue zones = G_VALUE_INIT;

  if (!results)
    return;
  gst_value_array_init (&zones, 0);
  for (guint i = 0; i < results->members->len; i++) {
    const GdlZoneMember *member = &g_array_index (results->members, GdlZoneMember, i);
    GValue name = G_VALUE_INIT;

    if (member->track != track)
      continue;
    g_value_set_static_string (g_value_init (&name, G_TYPE_STRING), member->zone);
    gst_value_array_append_and_take_value (&zones, &name);
  }
  gst_structure_take_value (object, "zones", &zones);
}
