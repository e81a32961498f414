"""Which image format a file is in, by its first bytes. Text is never taken for one."""

import re

HEAD = 4096  # the bytes that are needed to tell

# By Pillow's names. It has more, but EPS runs Ghostscript, IPTC can wrap EPS, and the others are
# videos, scientific data, deprecated or without a signature. Its own tests would also pass text.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0",
    "BMP": rb"BM.{4}(?:\0{4}|.{8}[\x0c\x28\x34\x38\x40\x6c\x7c]\0{3})",
    "HEIF": rb".{4}ftyp(?:avi[fs]|hei[cxms]|hev[cxms]|m[is]f1)",  # AVIF is one of this family
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n",
    "PSD": rb"8BPS\0\x01",
    "QOI": rb"qoif.{8}[\x03\x04][\0\x01]",
    "DDS": rb"DDS \x7c\0{3}",
    "BLP": rb"BLP[12][\0\x01]\0{3}",
    "SGI": rb"\x01\xda[\0\x01][\x01\x02]\0[\x01-\x03]",
    "SUN": rb"\x59\xa6\x6a\x95\0\0",
    "PCX": rb"\n[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]",
    "DCX": rb"\xb1\x68\xde\x3a",
    "MSP": rb"(?:DanM|LinS).{22}\0{6}",
    "ICNS": rb"icns\0",
    "ICO": rb"\0\0\x01\0[^\0]\0.{4}[\0\x01]\0.\0",
    "DIB": rb"[\x28\x34\x38\x6c\x7c]\0{3}..\0\0.{4}\x01\0[\x01\x04\x08\x10\x18\x20]\0",
    "TGA": rb".(?:\0[\x02\x03\x0a\x0b]\0{4}.|\x01[\x01\x09].{4}[\x10\x18\x20]).{4}"
    rb"(?!\0\0)..(?!\0\0)..[\x01\x08\x10\x18\x20][\0-\x3f]",
    "XPM": rb"/\* XPM \*/",
    "XBM": rb"#define \w*_width \d+\s+#define \w*_height \d+\s[^{]*_bits\[\]",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_NETPBM = re.compile(
    rb"P(?P<kind>[14]|(?P<shaded>[2356f]))%b(?P<width>\d{1,9})%b(?P<height>\d{1,9})"
    rb"(?(shaded)%b(?P<white>-?\d{1,5}(?:\.\d*)?))\s" % (_GAP, _GAP, _GAP)
)
_PLAIN_SAMPLES = re.compile(rb"(?:[\d\s]|#[^\r\n]*+)++")
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f\xf8-\xff]")


def image_format(head: bytes, file_size: int) -> str | None:
    if found := _SIGNATURE.match(head):
        return found.lastgroup
    return "PPM" if _is_netpbm(head[:HEAD], file_size) else None


def _is_netpbm(head: bytes, file_size: int) -> bool:
    """A list of products can start `P1 12 30` too, so the samples must follow."""
    if not (header := _NETPBM.match(head)):
        return False
    kind, width, height = header["kind"], int(header["width"]), int(header["height"])
    samples, start = width * height * (3 if kind in b"36" else 1), header.end()
    if kind in b"123":
        return file_size - start >= samples and bool(_PLAIN_SAMPLES.fullmatch(head, start))
    if kind == b"4":
        length = (width + 7) // 8 * height
    else:
        length = samples * (4 if kind == b"f" else 2 if float(header["white"]) > 255 else 1)
    return 0 <= file_size - start - length <= len(b"\r\n") or bool(_NOT_TEXT.search(head, start))
