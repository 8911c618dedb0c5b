/* Reaching Python from deleters, which run on any thread and at any time.
 *
 * A thread that asks for the GIL during finalisation never returns. So calls pass a gate, which the
 * package closes at exit. What is released after that is left to the operating system.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static struct {
  GMutex lock; /* guards the rest; never held while waiting for the GIL */
  GCond emptied;
  guint inside;
  gboolean closed;
} gate;

static gboolean
gate_enter (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&gate.lock);

  /* An application that embeds Python can import us too late for our exit handler to run. */
  if (gate.closed || !Py_IsInitialized ())
    return FALSE;
  gate.inside++;
  return TRUE;
}

static void
gate_leave (void)
{
  g_mutex_lock (&gate.lock);
  if (--gate.inside == 0)
    g_cond_broadcast (&gate.emptied);
  g_mutex_unlock (&gate.lock);
}

void
gdl_py_drop (GDestroyNotify function, gpointer data)
{
  PyObject *type, *value, *traceback;
  PyThreadState *thread;

  PyErr_Fetch (&type, &value, &traceback);
  thread = PyEval_SaveThread ();
  function (data);
  PyEval_RestoreThread (thread);
  PyErr_Restore (type, value, traceback);
}

void
gdl_py_call_while_alive (GDestroyNotify function, gpointer data)
{
  if (gate_enter ()) {
    function (data);
    gate_leave ();
  }
}

void
gdl_py_call_unlocked (GDestroyNotify function, gpointer data)
{
  if (!gate_enter ()) {
    function (data);
    return;
  }
  /* The stable ABI cannot say whether a thread holds the GIL, only whether it ever could. */
  if (PyGILState_GetThisThreadState ()) {
    PyGILState_STATE state = PyGILState_Ensure ();

    gdl_py_drop (function, data);
    PyGILState_Release (state);
  } else {
    function (data);
  }
  gate_leave ();
}

static void
drop_reference (gpointer object)
{
  PyGILState_STATE state = PyGILState_Ensure ();

  Py_DECREF ((PyObject *)object);
  PyGILState_Release (state);
}

void
gdl_py_release (gpointer object)
{
  gdl_py_call_while_alive (drop_reference, object);
}

PyObject *
gdl_py_shut_down (PyObject *module, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();

  g_mutex_lock (&gate.lock);
  gate.closed = TRUE;
  while (gate.inside)
    g_cond_wait (&gate.emptied, &gate.lock);
  g_mutex_unlock (&gate.lock);
  PyEval_RestoreThread (thread);
  Py_RETURN_NONE;
}
