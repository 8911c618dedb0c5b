# Helpers that the Python tests share, and the places where things are.
# SPDX-License-Identifier: LGPL-2.1-or-later

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
