# HEIC files as phones write them: a grid of tiles, among other pictures.
# SPDX-License-Identifier: LGPL-2.1-or-later

import struct


def box(kind, *parts):
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind.encode()) + body


def full_box(kind, *parts, version=0):
    return box(kind, struct.pack(">B3x", version), *parts)


def size(width, height):
    return full_box("ispe", struct.pack(">II", width, height))


def aperture(width, height, right, down):
    """A crop, whose middle is that far from the picture's."""
    return box("clap", struct.pack(">8i", width, 1, height, 1, right, 1, down, 1))


def split_mp4(content):
    """The hvcC box and the samples of an MP4 file with one track of HEVC."""
    tables = content.rindex(b"moov")
    at = content.index(b"hvcC", tables) - 4
    setup = content[at : at + int.from_bytes(content[at : at + 4], "big")]
    at = content.index(b"stsz", tables) + 8
    common, count = struct.unpack_from(">II", content, at)
    sizes = [common] * count if common else struct.unpack_from(f">{count}I", content, at + 8)
    start = content.index(b"mdat") + 4
    return setup, [content[start + sum(sizes[:i]) :][: sizes[i]] for i in range(count)]


def write(items, primary, links):
    """`items` are (type, data, properties), numbered from 1. `links` are (type, from, [to])."""
    properties = list(dict.fromkeys(each for _, _, own in items for each in own))
    infos, assigned = [], []
    for number, (kind, _, own) in enumerate(items, 1):
        infos.append(full_box("infe", struct.pack(">HH4sx", number, 0, kind.encode()), version=2))
        places = bytes(properties.index(each) + 1 for each in own)
        assigned.append(struct.pack(">HB", number, len(own)) + places)
    references = [
        box(kind, struct.pack(f">{2 + len(to)}H", of, len(to), *to)) for kind, of, to in links
    ]

    def head(start):
        offsets, places = {False: start, True: 0}, []
        for number, (kind, data, _) in enumerate(items, 1):
            inline = kind == "grid"
            places.append(struct.pack(">4H2I", number, inline, 0, 1, offsets[inline], len(data)))
            offsets[inline] += len(data)
        ipma = full_box("ipma", struct.pack(">I", len(items)), *assigned)
        return box("ftyp", b"heic", bytes(4), b"mif1heic") + full_box(
            "meta",
            full_box("hdlr", bytes(4), b"pict", bytes(13)),
            full_box("pitm", struct.pack(">H", primary)),
            full_box("iinf", struct.pack(">H", len(items)), *infos),
            full_box("iref", *references),
            box("iprp", box("ipco", *properties), ipma),
            box("idat", *(data for kind, data, _ in items if kind == "grid")),
            full_box("iloc", struct.pack(">HH", 0x4400, len(items)), *places, version=1),
        )

    coded = box("mdat", *(data for kind, data, _ in items if kind != "grid"))
    return head(len(head(0)) + 8) + coded
