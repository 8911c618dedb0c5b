/* The engine: one model, shared by all elements that use it, and batched across them.
 *
 * It never pushes and never waits on anything downstream. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/batch-queue.h"

/* One element's place at an engine. */
typedef struct GdlClient GdlClient;

/* Opens the model, or joins the engine that has it open. With a NULL @runtime the engine only
 * preprocesses. @max_wait is how long this client's requests may wait for a fuller batch;
 * GST_CLOCK_TIME_NONE leaves that to the engine. */
GdlClient *gdl_client_join (GdlDevice *device, const GdlRuntime *runtime, GstClockTime max_wait,
                            GError **error);

/* Cancel the client's requests first. The last client to leave closes the model. */
void gdl_client_leave (GdlClient *client);

/* For the model's description and its warnings. Valid until the client leaves. */
GdlInstance *gdl_client_get_instance (const GdlClient *client);

/* The clients of its engine, and those that are joining it. */
guint gdl_client_count_members (const GdlClient *client);

/* Has the model prepared for the likes of @request, which is not run. TRUE while that loads. */
gboolean gdl_client_prepare (GdlClient *client, const GdlRequest *request);

typedef struct GdlWorker GdlWorker;

/* One frame's requests. Takes references of its own. Usually NULL: for a live frame that is sure to
 * be quick, it gives the work to the caller, who passes it to gdl_worker_run_once() with no lock
 * held. Waking a thread would add a tenth to that frame's latency. */
G_GNUC_WARN_UNUSED_RESULT GdlWorker *gdl_client_submit (GdlClient *client,
                                                        const GPtrArray *requests);
void gdl_worker_run_once (GdlWorker *worker);

/* Those of one frame's @requests that have not started never will. With @all_or_none, it does
 * nothing and returns FALSE where one has. */
gboolean gdl_client_cancel (GdlClient *client, const GPtrArray *requests, gboolean all_or_none);

/* Says why the client will submit nothing for now, so that no batch waits for it. The next
 * submission ends that. */
void gdl_client_set_state (GdlClient *client, GdlClientState state);
