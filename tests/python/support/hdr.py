# PQ and HLG by the formulas of ITU-R BT.2100, BT.2390 and BT.2408, in float64. Light is in cd/m2.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np

WHITE, PEAK = 203, 1000
M1, M2, C1, C2, C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
A = 0.17883277
B, C = 1 - 4 * A, 0.5 - A * np.log(4 * A)
PRIMARIES = {
    "bt709": [(0.64, 0.33), (0.3, 0.6), (0.15, 0.06)],
    "bt2020": [(0.708, 0.292), (0.17, 0.797), (0.131, 0.046)],
    "p3": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
}


def to_xyz(primaries):
    *columns, white = [
        (x / y, 1, (1 - x - y) / y) for x, y in [*PRIMARIES[primaries], (0.3127, 0.329)]
    ]
    matrix = np.transpose(columns)
    return matrix * np.linalg.solve(matrix, white)


def pq_to_light(signal):
    root = signal ** (1 / M2)
    return 10000 * (np.maximum(root - C1, 0) / (C2 - C3 * root)) ** (1 / M1)


def pq_from_light(light):
    y = (light / 10000) ** M1
    return ((C1 + C2 * y) / (1 + C3 * y)) ** M2


def hlg_to_light(signal, primaries):
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - C) / A) + B) / 12)
    return PEAK * (scene @ to_xyz(primaries)[1])[..., None] ** 0.2 * scene


def eetf(light):
    top = pq_from_light(PEAK)
    e, most = np.minimum(pq_from_light(light) / top, 1), pq_from_light(WHITE) / top
    knee = 1.5 * most - 0.5
    t = (e - knee) / (1 - knee)
    spline = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee)
    spline += (3 * t**2 - 2 * t**3) * most
    return pq_to_light(np.where(e < knee, e, spline) * top)


def tone_map(image, transfer, primaries="bt2020"):
    """From an HDR signal to that of BT.709, both in 0 to 255."""
    light = pq_to_light(image / 255) if transfer == "pq" else hlg_to_light(image / 255, primaries)
    light = np.maximum(light @ np.linalg.solve(to_xyz("bt709"), to_xyz(primaries)).T, 0)
    brightest = np.maximum(light.max(-1, keepdims=True), 1e-9)
    return 255 * (light * eetf(brightest) / brightest / WHITE) ** (1 / 2.4)


def from_sdr(image, transfer):
    """BT.2408's display-referred mapping of BT.709 into BT.2020, both in 0 to 255."""
    light = WHITE * (image / 255) ** 2.4 @ np.linalg.solve(to_xyz("bt2020"), to_xyz("bt709")).T
    if transfer == "pq":
        return 255 * pq_from_light(light)
    luminance = np.maximum(light @ to_xyz("bt2020")[1], 1e-9)[..., None]
    scene = light / PEAK * (luminance / PEAK) ** (-0.2 / 1.2)
    upper = A * np.log(np.maximum(12 * scene - B, 1e-9)) + C
    return 255 * np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
