# SPDX-License-Identifier: LGPL-2.1-or-later
"""GStreamer frames and tensors for any DLPack or CUDA-array consumer, without a copy."""

from . import _hangup, _library  # noqa: F401
from ._audit import Audit, CopyGroup, audit
from ._description import quote
from ._errors import ContextError, Error, PipelineError, PipelineWarning
from ._frame import Frame
from ._native import VERSION as __version__
from ._open import Batch, Reader, SourceError, SourceReport, open
from ._pipeline import Message, Pipeline
from ._results import Classification, DepthMap, Detection, Event, Keypoint, Mask
from ._streams import Streams
from ._tensor import Tensor, as_tensor, copy_stats
from ._video import Video

__all__ = [
    "Audit",
    "Batch",
    "Classification",
    "ContextError",
    "CopyGroup",
    "DepthMap",
    "Detection",
    "Error",
    "Event",
    "Frame",
    "Keypoint",
    "Mask",
    "Message",
    "Pipeline",
    "PipelineError",
    "PipelineWarning",
    "Reader",
    "SourceError",
    "SourceReport",
    "Streams",
    "Tensor",
    "Video",
    "__version__",
    "as_tensor",
    "audit",
    "copy_stats",
    "open",
    "quote",
]
