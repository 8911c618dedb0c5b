/* The properties that an element has, for the options of the command.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

/* Only those of our own classes, and not those that every bin or transform has. */
static gboolean
is_setting (const GParamSpec *spec)
{
  return (spec->flags & G_PARAM_WRITABLE) &&
         g_str_has_prefix (g_type_name (spec->owner_type), "GstDLPack");
}

static PyObject *
from_choices (GParamSpec *spec)
{
  const GEnumClass *values =
      G_IS_PARAM_SPEC_ENUM (spec) ? G_PARAM_SPEC_ENUM (spec)->enum_class : NULL;
  PyObject *choices = PyList_New (values ? values->n_values : 0);

  for (guint i = 0; choices && values && i < values->n_values; i++) {
    PyObject *nick = gdl_py_from_text (values->values[i].value_nick);

    if (!nick || PyList_SetItem (choices, i, nick) < 0)
      Py_CLEAR (choices);
  }
  return choices;
}

static GParamSpec **
list_properties (const gchar *name)
{
  g_autoptr (GstElement) element = gst_element_factory_make (name, NULL);

  return element ? g_object_class_list_properties (G_OBJECT_GET_CLASS (element), NULL) : NULL;
}

static PyObject *
element_properties (PyObject *module, PyObject *arguments)
{
  g_autofree GParamSpec **specs = NULL;
  PyThreadState *thread;
  const gchar *name;
  PyObject *list;

  if (!PyArg_ParseTuple (arguments, "s", &name))
    return NULL;
  thread = PyEval_SaveThread ();
  specs = list_properties (name);
  PyEval_RestoreThread (thread);
  if (!specs)
    Py_RETURN_NONE;

  list = PyList_New (0);
  for (GParamSpec **spec = specs; list && *spec; spec++) {
    PyObject *fields;

    if (!is_setting (*spec))
      continue;
    fields = Py_BuildValue (
        "(sNNN)", (*spec)->name, gdl_py_from_text (g_param_spec_get_blurb (*spec)),
        gdl_py_from_value (g_param_spec_get_default_value (*spec)), from_choices (*spec));
    if (!fields || PyList_Append (list, fields) < 0)
      Py_CLEAR (list);
    Py_XDECREF (fields);
  }
  return list;
}

gboolean
gdl_py_add_properties (PyObject *module)
{
  static PyMethodDef functions[] = {
      {"element_properties", element_properties, METH_VARARGS},
      {NULL},
  };

  return PyModule_AddFunctions (module, functions) == 0;
}
