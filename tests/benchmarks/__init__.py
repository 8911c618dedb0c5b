# SPDX-License-Identifier: LGPL-2.1-or-later
"""The code of scripts/bench. docs/reference/performance.md explains the method."""
