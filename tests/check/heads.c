/* Results on their way to a buffer and from there: tiles, crops, weak boxes, copies and readers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/json.h"
#include "meta/weak.h"
#include "postprocess/results.h"
#include "support.h"

#include <gst/video/video.h>

#define UPRIGHT GST_VIDEO_ORIENTATION_IDENTITY
#define MOST_TILES 10

/* Tiles that the model sees at their own size. */
typedef struct {
  guint count;
  GdlGeometry geometries[MOST_TILES];
  GdlResults *results[MOST_TILES];
} Tiles;

static GdlResults *
add_tile (Tiles *tiles, GdlRect region, gboolean are_boxes)
{
  GdlResults *results = g_malloc0 (sizeof (GdlResults) + 32 * sizeof (GdlPrediction));

  results->are_boxes = are_boxes;
  tiles->geometries[tiles->count] = (GdlGeometry){
      region.width, region.height, region, UPRIGHT, {0, 0, region.width, region.height}};
  tiles->results[tiles->count++] = results;
  return results;
}

/* The tile finds what it sees of @box, which is in the frame's pixels. */
static void
sight (Tiles *tiles, guint tile, gint class_index, gfloat score, GdlRect box)
{
  const GdlRect region = tiles->geometries[tile].region;
  GdlResults *results = tiles->results[tile];

  if (gdl_rect_intersect (box, region, &box))
    results->predictions[results->count++] = (GdlPrediction){score,
                                                             class_index,
                                                             box.x - region.x,
                                                             box.y - region.y,
                                                             box.x - region.x + box.width,
                                                             box.y - region.y + box.height};
}

static void
add_two_tiles (Tiles *tiles, gboolean are_boxes)
{
  add_tile (tiles, (GdlRect){0, 0, 120, 100}, are_boxes);
  add_tile (tiles, (GdlRect){80, 0, 120, 100}, are_boxes);
}

static GdlGrid
grid_of (const gchar *cells, gint width, gint height, GdlBox box)
{
  return (GdlGrid){g_memdup2 (cells, width * height), FALSE, width, height, width, box};
}

/* The first box gets a mask of its upper half, and two keypoints in the tile's pixels. */
static void
add_details (GdlResults *results, GdlKeypoint first, GdlKeypoint second)
{
  const GdlPrediction box = results->predictions[0];
  const GdlGrid mask = {
      g_memdup2 ("\xff\x00", 2), TRUE, 2, 2, 8, {box.left, box.top, box.right, box.bottom}};
  const GdlKeypoint points[] = {first, second};

  results->n_with_extras = 1;
  results->n_keypoints = 2;
  results->masks = g_memdup2 (&mask, sizeof mask);
  results->keypoints = g_memdup2 (points, sizeof points);
}

/* Empties @tiles. */
static void
attach (Tiles *tiles, const GstAnalyticsMtd *parent, GstBuffer *buffer)
{
  const GdlAttachOptions options = {.parent = parent, .iou = 0.45F, .threshold = 0.25F};
  GdlResultsPart parts[MOST_TILES];

  for (guint i = 0; i < tiles->count; i++)
    parts[i] = (GdlResultsPart){tiles->results[i], &tiles->geometries[i]};
  gdl_results_attach (parts, tiles->count, &options, buffer);
  while (tiles->count > 0)
    gdl_results_free (tiles->results[--tiles->count]);
}

static GstBuffer *
buffer_of (Tiles *tiles)
{
  GstBuffer *buffer = gst_buffer_new ();

  attach (tiles, NULL, buffer);
  return buffer;
}

/* @expected is the JSON from `objects` on, with apostrophes for quotes. */
static void
assert_results (GstBuffer *buffer, const gchar *expected)
{
  g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();
  g_autoptr (GString) line = g_string_new (NULL);

  gdl_annotations_read (annotations, buffer);
  gdl_json_append_line (line, &(GdlJsonFrame){.stream = ""}, annotations);
  g_string_truncate (line, line->len - strlen ("}\n"));
  g_strdelimit (line->str, "\"", '\'');
  assert_equals_string (strstr (line->str, "'objects':") + strlen ("'objects':"), expected);
}

static void
assert_tiles_give (Tiles *tiles, const gchar *expected)
{
  g_autoptr (GstBuffer) buffer = buffer_of (tiles);

  assert_results (buffer, expected);
}

/* Objects of any size that keep 20 pixels apart, in a frame of 900x600. */
static guint
scatter (GRand *random, GdlRect *objects, guint most)
{
  guint count = 0;

  for (guint i = 0; i < most; i++) {
    const gint limit = i < 2 ? 560 : 120, width = g_rand_int_range (random, 10, limit);
    const gint height = g_rand_int_range (random, 10, limit);
    const GdlRect box = {g_rand_int_range (random, 0, 900 - width),
                         g_rand_int_range (random, 0, 600 - height), width, height};
    GdlRect common, around = {box.x - 20, box.y - 20, width + 40, height + 40};
    gboolean is_free = TRUE;

    for (guint j = 0; j < count; j++)
      is_free &= !gdl_rect_intersect (objects[j], around, &common);
    if (is_free)
      objects[count++] = box;
  }
  return count;
}

GST_START_TEST (tiles_give_each_object_once_and_whole)
{
  const gint overlap = (gint[]){0, 30, 150}[__i__];
  const gint width = (900 + 2 * overlap) / 3, height = (600 + 2 * overlap) / 3;
  g_autoptr (GdlAnnotations) found = gdl_annotations_new ();

  for (guint seed = 0; seed < 200; seed++) {
    g_autoptr (GRand) random = g_rand_new_with_seed (seed);
    g_autoptr (GstBuffer) buffer = NULL;
    GdlRect objects[24];
    const guint count = scatter (random, objects, G_N_ELEMENTS (objects));
    Tiles tiles = {0};

    /* Every other time, the model sees the whole picture too. */
    for (guint i = 0; i < 9 + seed % 2; i++) {
      const GdlRect tile = {i % 3 * (width - overlap), i / 3 * (height - overlap), width, height};

      add_tile (&tiles, i < 9 ? tile : (GdlRect){0, 0, 900, 600}, TRUE);
      for (guint j = 0; j < count; j++)
        sight (&tiles, i, 0, g_rand_double_range (random, 0.3, 1), objects[j]);
    }
    buffer = buffer_of (&tiles);
    gdl_annotations_read (found, buffer);
    fail_unless (found->objects->len == count, "seed %u gives %u objects for %u", seed,
                 found->objects->len, count);
    for (guint i = 0; i < count; i++) {
      guint n_equal = 0;

      for (guint j = 0; j < count; j++)
        n_equal += !memcmp (&g_array_index (found->objects, GdlObject, j).box, &objects[i],
                            sizeof (GdlRect));
      fail_unless (n_equal == 1, "seed %u loses object %u", seed, i);
    }
  }
}
GST_END_TEST

GST_START_TEST (tiles_keep_different_objects_apart)
{
  Tiles tiles = {0};

  /* An arm at the edge scores higher than the person. What the person holds is another class. */
  add_two_tiles (&tiles, TRUE);
  sight (&tiles, 0, 0, 0.9F, (GdlRect){105, 40, 15, 10});
  sight (&tiles, 0, 1, 0.5F, (GdlRect){105, 40, 15, 10});
  sight (&tiles, 1, 0, 0.6F, (GdlRect){105, 10, 60, 80});
  assert_tiles_give (&tiles, "[{'label':'0','class_id':0,'score':0.6,'box':[105,10,60,80]},"
                             "{'label':'1','class_id':1,'score':0.5,'box':[105,40,15,10]}]");

  /* A fragment under another label goes, but an object of the same outline that is not cut stays.
   */
  add_two_tiles (&tiles, TRUE);
  sight (&tiles, 1, 0, 0.9F, (GdlRect){100, 10, 60, 30});
  sight (&tiles, 0, 1, 0.8F, (GdlRect){100, 10, 60, 30});
  sight (&tiles, 1, 0, 0.7F, (GdlRect){90, 60, 20, 20});
  sight (&tiles, 0, 1, 0.6F, (GdlRect){90, 60, 20, 20});
  assert_tiles_give (&tiles, "[{'label':'0','class_id':0,'score':0.9,'box':[100,10,60,30]},"
                             "{'label':'0','class_id':0,'score':0.7,'box':[90,60,20,20]},"
                             "{'label':'1','class_id':1,'score':0.6,'box':[90,60,20,20]}]");

  /* Two whole objects that hide each other where the tiles overlap, and a small one before them. */
  add_two_tiles (&tiles, TRUE);
  sight (&tiles, 0, 0, 0.9F, (GdlRect){30, 10, 84, 80});
  sight (&tiles, 0, 0, 0.7F, (GdlRect){90, 40, 10, 10});
  sight (&tiles, 1, 0, 0.8F, (GdlRect){86, 10, 84, 80});
  assert_tiles_give (&tiles, "[{'label':'0','class_id':0,'score':0.9,'box':[30,10,84,80]},"
                             "{'label':'0','class_id':0,'score':0.8,'box':[86,10,84,80]},"
                             "{'label':'0','class_id':0,'score':0.7,'box':[90,40,10,10]}]");
}
GST_END_TEST

GST_START_TEST (tiles_join_masks_keypoints_maps_and_classes)
{
  Tiles tiles = {0};

  add_two_tiles (&tiles, TRUE);
  sight (&tiles, 0, 0, 0.5F, (GdlRect){40, 20, 120, 40});
  sight (&tiles, 1, 0, 0.75F, (GdlRect){40, 20, 120, 40});
  add_details (tiles.results[0], (GdlKeypoint){45, 30, 1}, (GdlKeypoint){119, 0, 0.25F});
  add_details (tiles.results[1], (GdlKeypoint){0, 0, 0.25F}, (GdlKeypoint){70, 50, 0.5F});
  assert_tiles_give (&tiles, "[{'label':'0','class_id':0,'score':0.75,'box':[40,20,120,40],"
                             "'keypoints':[[45.0,30.0,1],[150.0,50.0,0.5]],"
                             "'mask':{'box':[40,20,120,40],'width':3,'height':2,'runs':[0,3,3]}}]");

  /* Two tiles and the whole picture, in each order. */
  for (guint turn = 0; turn < 3; turn++) {
    const GdlRect regions[] = {{0, 0, 120, 100}, {80, 0, 120, 100}, {0, 0, 200, 100}};
    const gchar *const cells[] = {"\1\1\1\2\2\7", "\7\3\3\3\3\4", "\6\6\6\6\6\6"};

    for (guint i = turn; i < turn + 3; i++)
      add_tile (&tiles, regions[i % 3], FALSE)->class_map =
          grid_of (cells[i % 3], 6, 1, (GdlBox){0, 0, regions[i % 3].width, 100});
    assert_tiles_give (&tiles, "[],'class_map':{'box':[0,0,200,100],'width':10,'height':1,"
                               "'labels':{'1':'1','2':'2','3':'3','4':'4'},"
                               "'runs':[1,3,2,2,3,4,4,1]}");
  }

  add_two_tiles (&tiles, FALSE);
  for (guint i = 0; i < 4; i++)
    sight (&tiles, i / 2, (gint[]){5, 6, 5, 7}[i], (gfloat[]){0.5F, 0.25F, 0.625F, 0.375F}[i],
           (GdlRect){0, 0, 200, 100});
  assert_tiles_give (&tiles, "[],'classes':[{'label':'5','class_id':5,'score':0.625},{'label':'7','"
                             "class_id':7,'score':0.375}]");
}
GST_END_TEST

GST_START_TEST (weak_boxes_change_nothing_and_stay_hidden)
{
  g_autoptr (GstBuffer) buffer = NULL, copy = NULL;
  const GdlWeakBox *weak;
  Tiles tiles = {0};
  guint count;

  /* A weak whole must not displace a strong fragment, and two weak views are one. */
  add_two_tiles (&tiles, TRUE);
  sight (&tiles, 0, 0, 0.25F, (GdlRect){100, 10, 60, 30});
  sight (&tiles, 1, 0, 0.2F, (GdlRect){100, 10, 60, 30});
  sight (&tiles, 0, 3, 0.1F, (GdlRect){90, 60, 20, 20});
  sight (&tiles, 1, 3, 0.125F, (GdlRect){91, 60, 20, 20});
  buffer = buffer_of (&tiles);
  copy = gst_buffer_copy (buffer);
  assert_results (copy, "[{'label':'0','class_id':0,'score':0.25,'box':[100,10,20,30]}]");
  gdl_weak_remove (buffer);
  fail_unless (gdl_weak_read (buffer, &count) == NULL && count == 0);
  weak = gdl_weak_read (copy, &count);
  assert_equals_int (count, 1);
  assert_equals_string (weak->label, "3");
  fail_unless (weak->score == 0.125F && weak->box.x == 91 && weak->box.height == 20);
}
GST_END_TEST

GST_START_TEST (the_lowest_answer_to_the_query_stands)
{
  g_autoptr (GstQuery) query = gdl_weak_query_new (), other = gst_query_new_latency ();
  gfloat score = 1;

  fail_if (gdl_weak_query_parse (query, &score) || gdl_weak_query_answer (other, 0));
  fail_unless (gdl_weak_query_answer (query, 0.125F) && gdl_weak_query_answer (query, 0.2F));
  fail_unless (gdl_weak_query_parse (query, &score) && score == 0.125F);
}
GST_END_TEST

/* A detection in whose crop three more models have run: a detector, a classifier, a segmenter. */
static GstBuffer *
buffer_with_everything (void)
{
  const GdlRect crop = {40, 20, 80, 60};
  Tiles tiles = {0};
  GstAnalyticsMtd parent;
  GstBuffer *buffer;

  add_tile (&tiles, (GdlRect){0, 0, 200, 100}, TRUE);
  sight (&tiles, 0, 1, 0.5F, crop);
  sight (&tiles, 0, 1, 0.125F, (GdlRect){10, 20, 30, 40});
  buffer = buffer_of (&tiles);
  gst_analytics_relation_meta_get_od_mtd (gst_buffer_get_analytics_relation_meta (buffer), 0,
                                          &parent);
  add_tile (&tiles, crop, TRUE);
  sight (&tiles, 0, 2, 0.75F, (GdlRect){50, 30, 20, 10});
  sight (&tiles, 0, 2, 0.125F, (GdlRect){90, 50, 20, 10});
  add_details (tiles.results[0], (GdlKeypoint){11, 12, 1}, (GdlKeypoint){-4, 0, 0.5F});
  attach (&tiles, &parent, buffer);
  add_tile (&tiles, crop, FALSE);
  sight (&tiles, 0, 3, 0.125F, crop);
  attach (&tiles, &parent, buffer);
  add_tile (&tiles, crop, FALSE)->class_map = grid_of ("\0\4", 2, 1, (GdlBox){0, 0, 80, 60});
  attach (&tiles, &parent, buffer);
  return buffer;
}

#define EVERYTHING(outer, inner, points)                                          \
  "[{'label':'1','class_id':1,'score':0.5,'box':" outer                           \
  ",'classes':[{'label':'3','class_id':3,'score':0.125}],"                        \
  "'class_map':{'box':" outer ",'width':2,'height':1,'labels':{'0':'0','4':'4'}," \
  "'runs':[0,1,4,1]}},{'label':'2','class_id':2,'score':0.75,'box':" inner        \
  ",'parent':0,'keypoints':" points ",'mask':{'box':" inner                       \
  ",'width':2,'height':2,'runs':[0,2,2]}}]"

GST_START_TEST (results_of_a_crop_survive_any_copies)
{
  g_autoptr (GstBuffer) buffer = buffer_with_everything ();

  /* Stock and own copies, in each order. */
  for (guint i = 0; i < 6; i++) {
    g_autoptr (GstBuffer) shared = gst_buffer_ref (buffer);
    guint n_weak;

    assert_results (
        buffer, EVERYTHING ("[40,20,80,60]", "[50,30,20,10]", "[[51.0,32.0,1],[36.0,20.0,0.5]]"));
    gdl_weak_read (buffer, &n_weak);
    assert_equals_int (n_weak, 1);
    buffer = i == 2 || i == 3 ? gst_dlpack_buffer_make_writable (buffer)
                              : gst_buffer_make_writable (buffer);
  }
}
GST_END_TEST

GST_START_TEST (results_follow_a_scaled_picture)
{
  g_autoptr (GstBuffer) buffer = buffer_with_everything (), scaled = gst_buffer_new ();
  GstVideoInfo from = {.width = 200, .height = 100}, to = {.width = 100, .height = 200};
  GstVideoMetaTransform scale = {&from, &to};
  GQuark type = gst_video_meta_transform_scale_get_quark ();
  gpointer how = &scale;
  gpointer state = NULL;
  GstMeta *meta;
  guint n_weak;

#if GST_CHECK_VERSION(1, 28, 0)
  GstVideoMetaTransformMatrix matrix;

  gst_video_meta_transform_matrix_init (&matrix, &from, &(GstVideoRectangle){0, 0, 200, 100}, &to,
                                        &(GstVideoRectangle){0, 0, 100, 200});
  if (__i__) {
    type = gst_video_meta_transform_matrix_get_quark ();
    how = &matrix;
  }
#endif
  while ((meta = gst_buffer_iterate_meta (buffer, &state)))
    meta->info->transform_func (scaled, meta, buffer, type, how);
  assert_results (
      scaled, EVERYTHING ("[20,40,40,120]", "[25,60,10,20]", "[[25.5,64.0,1],[18.0,40.0,0.5]]"));
  fail_if (
      memcmp (&gdl_weak_read (scaled, &n_weak)->box, &(GdlRect){5, 40, 15, 80}, sizeof (GdlRect)));
}
GST_END_TEST

GST_START_TEST (a_cropped_picture_moves_everything)
{
  g_autoptr (GstBuffer) buffer = buffer_with_everything ();
  g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();
  const GdlObject *objects;

  gdl_annotations_read (annotations, buffer);
  gdl_annotations_clip (annotations, (GdlRect){55, 10, 100, 90});
  objects = (const GdlObject *)annotations->objects->data;
  fail_unless (objects[0].class_map.rect.x == -15 && objects[0].class_map.rect.y == 10);
  fail_unless (objects[1].box.x == 0 && objects[1].mask.rect.x == -5);
  fail_unless (g_array_index (annotations->keypoints, GdlKeypoint, 0).x == -4);
  fail_unless (g_array_index (annotations->keypoints, GdlKeypoint, 0).y == 22);
}
GST_END_TEST

static const GstStructure *
item_of (const GstStructure *parent, const gchar *array, guint index)
{
  return gst_value_get_structure (
      gst_value_array_get_value (gst_structure_get_value (parent, array), index));
}

static const GstStructure *
assert_has_mask (const GstStructure *parent, const gchar *name, gint x, gint rows,
                 const gchar *pixels)
{
  const GstStructure *mask = gst_value_get_structure (gst_structure_get_value (parent, name));
  const DLTensor *tensor =
      gst_dlpack_memory_get_tensor (g_value_get_boxed (gst_structure_get_value (mask, "memory")));

  assert_equals_int (g_value_get_int (gst_structure_get_value (mask, "x")), x);
  fail_unless (tensor->ndim == 2 && tensor->shape[0] == rows && tensor->shape[1] == 2);
  fail_if (memcmp (tensor->data, pixels, 2 * rows));
  return mask;
}

GST_START_TEST (applications_get_masks_keypoints_and_parents)
{
  GstBuffer *buffer = buffer_with_everything ();
  g_autoptr (GstStructure) results = gst_dlpack_buffer_get_results (buffer);
  const GstStructure *outer = item_of (results, "objects", 0);
  const GstStructure *inner = item_of (results, "objects", 1), *legend;

  gst_buffer_unref (buffer);
  fail_if (gst_structure_has_field (outer, "parent") || gst_structure_has_field (outer, "mask"));
  assert_equals_int (g_value_get_int (gst_structure_get_value (inner, "parent")), 0);
  assert_equals_float (
      g_value_get_float (gst_structure_get_value (item_of (inner, "keypoints", 1), "x")), 36);
  assert_has_mask (inner, "mask", 50, 2, "\1\1\0\0");
  legend = item_of (assert_has_mask (outer, "class-map", 40, 1, "\0\4"), "labels", 1);
  assert_equals_int (g_value_get_int (gst_structure_get_value (legend, "id")), 4);
  assert_equals_string (gst_structure_get_string (legend, "label"), "4");
}
GST_END_TEST

/* Upstream's decoder takes a pooled picture of the prototypes' size, packs the mask into its start,
 * and changes only the width and height. Its cells hold the object's number. */
GST_START_TEST (the_mask_of_upstreams_yolo_decoder_is_read)
{
  g_autoptr (GstCaps) caps = gst_caps_from_string ("video/x-raw,format=GRAY8,width=8,height=8");
  g_autoptr (GstBufferPool) pool = gst_video_buffer_pool_new ();
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  GstAnalyticsRelationMeta *meta = gst_buffer_add_analytics_relation_meta (buffer);
  GstStructure *config = gst_buffer_pool_get_config (pool);
  GstAnalyticsMtd object, mtd;
  GstBuffer *mask;

  gst_buffer_pool_config_set_params (config, caps, 64, 0, 0);
  gst_buffer_pool_config_add_option (config, GST_BUFFER_POOL_OPTION_VIDEO_META);
  fail_unless (gst_buffer_pool_set_config (pool, config) &&
               gst_buffer_pool_set_active (pool, TRUE));
  assert_equals_int (gst_buffer_pool_acquire_buffer (pool, &mask, NULL), GST_FLOW_OK);
  gst_buffer_memset (mask, 0, 0, 64);
  gst_buffer_fill (mask, 0, "\0\5\5\5\5\0", 6);
  gst_buffer_get_video_meta (mask)->width = 3;
  gst_buffer_get_video_meta (mask)->height = 2;
  gst_analytics_relation_meta_add_od_mtd (meta, 0, 1, 2, 12, 8, 1, &object);
  gst_analytics_relation_meta_add_segmentation_mtd (meta, mask, GST_SEGMENTATION_TYPE_INSTANCE, 1,
                                                    (guint[]){0}, 1, 2, 12, 8, &mtd);
  gst_analytics_relation_meta_set_relation (meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, object.id,
                                            mtd.id);
  assert_results (buffer, "[{'label':'','score':1,'box':[1,2,12,8],"
                          "'mask':{'box':[1,2,12,8],'width':3,'height':2,'runs':[1,4,1]}}]");
  gst_buffer_pool_set_active (pool, FALSE);
}
GST_END_TEST

GST_START_TEST (only_unix_time_reaches_the_json)
{
  g_autoptr (GstCaps) ntp = gst_caps_new_empty_simple ("timestamp/x-ntp");
  g_autoptr (GstCaps) unix_time = gst_caps_new_empty_simple ("timestamp/x-unix");
  g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  g_autoptr (GString) line = g_string_new (NULL);

  gst_buffer_add_reference_timestamp_meta (buffer, ntp, GST_SECOND, GST_CLOCK_TIME_NONE);
  assert_equals_uint64 (gdl_json_get_time (buffer), 0);
  gst_buffer_add_reference_timestamp_meta (buffer, unix_time, 1709251199 * GST_SECOND + 7999999,
                                           GST_CLOCK_TIME_NONE);
  gdl_json_append_line (line, &(GdlJsonFrame){.stream = "", .time = gdl_json_get_time (buffer)},
                        annotations);
  fail_unless (strstr (line->str, ",\"time\":\"2024-02-29T23:59:59.007Z\","), "%s", line->str);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, tiles_give_each_object_once_and_whole, 0, 3);
  tcase_add_test (tests, tiles_keep_different_objects_apart);
  tcase_add_test (tests, tiles_join_masks_keypoints_maps_and_classes);
  tcase_add_test (tests, weak_boxes_change_nothing_and_stay_hidden);
  tcase_add_test (tests, the_lowest_answer_to_the_query_stands);
  tcase_add_test (tests, results_of_a_crop_survive_any_copies);
  tcase_add_loop_test (tests, results_follow_a_scaled_picture, 0, 2);
  tcase_add_test (tests, a_cropped_picture_moves_everything);
  tcase_add_test (tests, applications_get_masks_keypoints_and_parents);
  tcase_add_test (tests, the_mask_of_upstreams_yolo_decoder_is_read);
  tcase_add_test (tests, only_unix_time_reaches_the_json);
}

TEST_MAIN (TEST_CPU, add_tests)
