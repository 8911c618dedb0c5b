/* A Python object with read() and seek() as a GInputStream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#define GDL_TYPE_PY_FILE (gdl_py_file_get_type ())
G_DECLARE_FINAL_TYPE (GdlPyFile, gdl_py_file, GDL, PY_FILE, GInputStream)

struct _GdlPyFile {
  GInputStream parent;
  PyObject *object;
  gboolean can_seek;
  goffset position;
};

static void init_seekable (GSeekableIface *seekable);

G_DEFINE_FINAL_TYPE_WITH_CODE (GdlPyFile, gdl_py_file, G_TYPE_INPUT_STREAM,
                               G_IMPLEMENT_INTERFACE (G_TYPE_SEEKABLE, init_seekable))

/* A read where there is @data, and otherwise a seek. */
typedef struct {
  GdlPyFile *file;
  gpointer data;
  gint64 amount;
  gint whence;
  gint64 result;
  gchar *failure;
} Call;

static PyObject *
call_method (const Call *call)
{
  PyObject *object = call->file->object;

  return call->data
             ? PyObject_CallMethod (object, "read", "L", (long long)call->amount)
             : PyObject_CallMethod (object, "seek", "Li", (long long)call->amount, call->whence);
}

/* The library would take Ctrl-C for damage to the file. So it is noted for the package to raise
 * afterwards, and only a second one in the same call ends that call. */
static PyObject *
call_in_spite_of_ctrl_c (const Call *call)
{
  PyObject *answer = call_method (call);

  if (answer || !PyErr_ExceptionMatches (PyExc_KeyboardInterrupt))
    return answer;
  PyErr_Clear ();
  return PyObject_SetAttrString (call->file->object, "was_interrupted", Py_True) < 0
             ? NULL
             : call_method (call);
}

static void
call_with_gil (gpointer data)
{
  Call *call = data;
  PyGILState_STATE state = PyGILState_Ensure ();
  PyObject *answer = call_in_spite_of_ctrl_c (call);
  Py_ssize_t size;
  gchar *bytes;

  if (answer && !call->data) {
    call->result = PyLong_AsLongLong (answer);
  } else if (answer && PyBytes_AsStringAndSize (answer, &bytes, &size) == 0 &&
             size <= call->amount) {
    memcpy (call->data, bytes, size);
    call->result = size;
  }
  if (PyErr_Occurred ())
    call->failure = gdl_py_take_exception ("%R");
  Py_XDECREF (answer);
  PyGILState_Release (state);
}

static gint64
make_call (Call call, GError **error)
{
  call.result = -1;
  gdl_py_call_while_alive (call_with_gil, &call);
  if (call.result >= 0)
    call.file->position = call.result + (call.data ? call.file->position : 0);
  else
    g_set_error (error, G_IO_ERROR, G_IO_ERROR_FAILED, "its %s() failed with %s",
                 call.data ? "read" : "seek", call.failure ? call.failure : "a wrong answer");
  g_free (call.failure);
  return call.result;
}

static gssize
read_bytes (GInputStream *stream, void *data, gsize size, GCancellable *cancellable, GError **error)
{
  return make_call ((Call){GDL_PY_FILE (stream), data, (gint64)size}, error);
}

static gboolean
seek (GSeekable *stream, goffset offset, GSeekType type, GCancellable *cancellable, GError **error)
{
  const gint whence = type == G_SEEK_SET ? SEEK_SET : type == G_SEEK_END ? SEEK_END : SEEK_CUR;

  return make_call ((Call){GDL_PY_FILE (stream), NULL, offset, whence}, error) >= 0;
}

static goffset
tell (GSeekable *stream)
{
  return GDL_PY_FILE (stream)->position;
}

static gboolean
can_seek (GSeekable *stream)
{
  return GDL_PY_FILE (stream)->can_seek;
}

static void
init_seekable (GSeekableIface *seekable)
{
  seekable->tell = tell;
  seekable->can_seek = can_seek;
  seekable->seek = seek;
}

static void
gdl_py_file_finalize (GObject *object)
{
  gdl_py_release (GDL_PY_FILE (object)->object);
  G_OBJECT_CLASS (gdl_py_file_parent_class)->finalize (object);
}

static void
gdl_py_file_class_init (GdlPyFileClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_py_file_finalize;
  G_INPUT_STREAM_CLASS (klass)->read_fn = read_bytes;
}

static void
gdl_py_file_init (GdlPyFile *self)
{
}

GInputStream *
gdl_py_to_input_stream (PyObject *object)
{
  PyObject *seekable = PyObject_GetAttrString (object, "can_seek");
  GdlPyFile *self;

  if (!seekable)
    return NULL;
  self = g_object_new (GDL_TYPE_PY_FILE, NULL);
  self->object = Py_NewRef (object);
  self->can_seek = seekable == Py_True;
  Py_DECREF (seekable);
  return G_INPUT_STREAM (self);
}
