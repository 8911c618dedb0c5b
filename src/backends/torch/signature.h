/* The inputs that a package was compiled for. Compiled code does not check them: given anything
 * else, it reads the wrong memory and reports nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/shape.h"

#include <stdexcept>
#include <string>
#include <vector>

namespace gdl
{

/* An error in our own words, with the remedy. */
struct Failure : std::runtime_error {
  enum Kind {
    MODEL,
    INVALID,
    NO_DEVICE,
  } kind;

  explicit Failure (const std::string &text, Kind of_kind = MODEL)
      : std::runtime_error (text), kind (of_kind)
  {
  }
};

struct Extent {
  gint64 min = 0, max = G_MAXINT64;
};

struct Declaration {
  std::string name;
  std::string dtype; /* NumPy's name */
  std::vector<Extent> shape;

  GdlTensorInfo info () const;
};

using Signature = std::vector<Declaration>;

/* From `image:float16[1..32,224,224,3];mask:bool[1..32]`. */
Signature parse_signature (const std::string &text);

/* From the checks that AOTInductor writes into a package's wrapper source, and leaves switched off.
 * Empty where there are none. */
Signature signature_of_wrapper (const std::string &source);

void check_inputs (const Signature &signature, DLManagedTensorVersioned *const *inputs,
                   guint count);

/* The keys of a dict of tensors, from PyTorch's serialised tree spec; otherwise empty. */
std::vector<std::string> keys_of_tree_spec (const std::string &json);

} // namespace gdl
