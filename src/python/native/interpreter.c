/* Reaching Python from deleters, which run on any thread and at any time.
 *
 * A thread that asks for the GIL during finalisation never returns. So calls pass a gate, which the
 * package closes at exit. What is released after that is left to the operating system.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include "backends/exit-gate.h"

/* An application that embeds Python can import us too late for our exit handler to run. */
static gboolean
gate_enter (void)
{
  return Py_IsInitialized () && gdl_exit_gate_enter ();
}

void
gdl_py_drop (GDestroyNotify function, gpointer data)
{
  PyObject *type, *value, *traceback;

  PyErr_Fetch (&type, &value, &traceback);
  GDL_PY_WITHOUT_GIL (function (data));
  PyErr_Restore (type, value, traceback);
}

void
gdl_py_call_while_alive (GDestroyNotify function, gpointer data)
{
  if (gate_enter ()) {
    function (data);
    gdl_exit_gate_leave ();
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
  gdl_exit_gate_leave ();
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
  GDL_PY_WITHOUT_GIL (gdl_exit_gate_close ());
  Py_RETURN_NONE;
}
