/* Finding the libraries of the CUDA Toolkit, wherever they were installed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* As dlopen(), and then in Python's environment and in the toolkit's usual places. */
gpointer gdl_toolkit_open_library (const gchar *name);
