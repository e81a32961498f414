import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin
from support import photo, pixels

from pipeline_alex.dataset.hashing import hash_file
from pipeline_alex.images.box import Box
from pipeline_alex.images.decode import Framing, load_pixels, to_pixels, upright_size
from pipeline_alex.images.opening import BadImage

SCENE = pixels(1, size=(48, 80))
# What a camera stores for each orientation, so that a viewer shows the scene upright.
STORED = {
    1: SCENE,
    2: SCENE[:, ::-1],
    3: SCENE[::-1, ::-1],
    4: SCENE[::-1],
    5: SCENE.transpose(1, 0, 2),
    6: np.rot90(SCENE),
    7: SCENE.transpose(1, 0, 2)[::-1, ::-1],
    8: np.rot90(SCENE, -1),
}


def gap(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def turned(path, orientation, kind, mode="RGB", scale=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = STORED[orientation].repeat(scale, 0).repeat(scale, 1)
    Image.fromarray(stored).convert(mode).save(path, kind, exif=exif, **options)
    return path


def png(path, width, height, depth, colour, rows, key=None):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    hidden = chunk(b"tRNS", key) if key else b""
    data = chunk(b"IDAT", zlib.compress(b"\0" + rows))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + hidden + data + chunk(b"IEND", b""))
    return path


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_sideways_phone_photos_come_out_upright(tmp_path, orientation, kind):
    assert gap(load_pixels(turned(tmp_path / "a", orientation, kind)), SCENE) < 5
    for resize in ("pad", "crop", "stretch"):
        framing = Framing((20, 24), resize)
        assert (
            gap(load_pixels(tmp_path / "a", framing), to_pixels(Image.fromarray(SCENE), framing))
            < 6
        )


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK"])
def test_a_sideways_tiff_comes_out_upright_in_every_mode(tmp_path, mode, compression):
    for orientation in STORED:
        path = turned(tmp_path / "a.tif", orientation, "TIFF", mode, compression=compression)
        expected = np.asarray(Image.fromarray(SCENE).convert(mode).convert("RGB"))
        assert gap(load_pixels(path), expected) < (25 if mode == "P" else 0.01)  # P is dithered
        assert upright_size(path) == SCENE.shape[:2]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_box_is_in_the_pixels_of_the_upright_photo(tmp_path, orientation, kind):
    path, box = turned(tmp_path / "a", orientation, kind), Box(7, 20, 50, 23)
    assert (load_pixels(path, None, box) == load_pixels(path)[20:43, 7:57]).all()
    assert upright_size(path, box) == (23, 50)


@pytest.mark.parametrize("resize", ["pad", "crop", "stretch"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_box_in_a_large_jpeg_keeps_its_place_and_its_detail(tmp_path, orientation, resize):
    noise = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(noise).convert("L").resize((643, 485), Image.Resampling.BICUBIC)
    image.save(path := tmp_path / "a.jpg", exif=exif, quality=95)
    whole, framing = Image.fromarray(load_pixels(path)), Framing((40, 48), resize)
    for x, y, width, height in ((35, 61, 403, 377), (301, 203, 115, 99), (13, 411, 48, 40)):
        expected = to_pixels(whole.crop((x, y, x + width, y + height)), framing)
        assert gap(load_pixels(path, framing, Box(x, y, width, height)), expected) < 2.5


def test_a_box_is_clipped_to_its_image_and_refused_if_nothing_is_left(tmp_path):
    path = turned(tmp_path / "a", 1, "PNG")
    assert (load_pixels(path, None, Box(-5, 40, 25, 99)) == SCENE[40:, :20]).all()
    for box in (Box(80, 0, 9, 9), Box(0, -9, 9, 9)):
        with pytest.raises(BadImage, match=r"outside the image \(80×48\)"):
            load_pixels(path, None, box)
    for box in (Box(3, 3, 0, 9), Box(0.1, 0.1, 0.3, 0.3), Box(float("nan"), 0, 9, 9)):
        with pytest.raises(BadImage, match="is empty"):
            load_pixels(path, None, box)


def test_a_png_with_an_editors_long_history_is_read(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "<rdf:li>a step</rdf:li>" * 400_000, zip=True)
    Image.fromarray(SCENE).save(tmp_path / "a.png", pnginfo=info)
    assert (load_pixels(tmp_path / "a.png") == SCENE).all()


@pytest.mark.parametrize(
    "text",
    ["P1 12 30\nP2 7 tops\n", "BMW,3\nAudi,4\n", "%!PS-Adobe-3.0 EPSF-3.0\n"],
)
def test_text_that_starts_like_an_image_is_none(tmp_path, text):
    (tmp_path / "a.jpg").write_text(text * 50)
    assert not hash_file(str(tmp_path / "a.jpg")).is_image
    with pytest.raises(BadImage, match="not an image"):
        load_pixels(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P2\n# by hand\n2 1\n15\n5 15\n", [85, 255]),
        (b"P5 2 1 1023\n" + struct.pack(">2H", 341, 1023), [85, 255]),
        (b"P5 2 1 65535\n" + struct.pack(">2H", 0, 255), [0, 1]),
        (b"P4 2 1\n\x80", [0, 255]),
    ],
)
def test_netpbm_is_scaled_by_its_own_white(tmp_path, content, expected):
    (tmp_path / "a").write_bytes(content)
    assert load_pixels(tmp_path / "a").tolist() == [[[level] * 3 for level in expected]]


@pytest.mark.parametrize(
    "kind",
    [
        *("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "MPO"),
        *("PPM", "JPEG2000", "TGA", "PCX", "QOI", "SGI", "DDS", "DIB"),
    ],
)
def test_a_format_is_known_by_its_content(tmp_path, kind):
    pillow_heif.register_heif_opener()
    more = {"save_all": True, "append_images": [Image.new("RGB", (80, 48))]}
    Image.fromarray(SCENE).save(tmp_path / "a.dat", kind, **more if kind in ("MPO", "GIF") else {})
    assert hash_file(str(tmp_path / "a.dat")).is_image
    assert gap(load_pixels(tmp_path / "a.dat"), SCENE) < 6


@pytest.mark.parametrize(
    ("depth", "colour", "rows", "key", "expected"),
    [
        (16, 0, struct.pack(">2H", 0x4040, 0x0101), None, [64, 1]),
        (16, 0, struct.pack(">2H", 0x4040, 0x4041), struct.pack(">H", 0x4041), [64, 255]),
        (4, 0, b"\x35", struct.pack(">H", 5), [51, 255]),
        (2, 0, b"\x60", struct.pack(">H", 2), [85, 255]),
        (1, 0, b"\x40", None, [0, 255]),
        (16, 2, b"\x10\x10" * 3 + b"\x10\x11" * 3, b"\x10\x11" * 3, [16, 255]),
        (8, 4, bytes([0, 255, 0, 128]), None, [0, 127]),
    ],
)
def test_deep_and_keyed_pngs_keep_their_shades(tmp_path, depth, colour, rows, key, expected):
    found = load_pixels(png(tmp_path / "a.png", 2, 1, depth, colour, rows, key))
    assert found.tolist() == [[[level] * 3 for level in expected]]


def test_colours_under_transparency_do_not_bleed_through(tmp_path):
    rgba = np.zeros((32, 32, 4), np.uint8)
    rgba[:, 15:] = (255, 0, 0, 0)
    rgba[:, :15, 3] = 255
    Image.fromarray(rgba).save(tmp_path / "a.png")
    found = load_pixels(tmp_path / "a.png", Framing((8, 8), background=(0, 0, 200)))
    assert found[..., 0].max() == 0
    assert found[0, -1].tolist() == [0, 0, 200]


def test_cmyk_becomes_rgb(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg")
    assert gap(load_pixels(tmp_path / "a.jpg")[0, 0], np.array([0, 255, 255])) < 2


def test_an_icc_profile_is_converted_to_srgb(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    Image.new("RGB", (8, 8), (200, 0, 0)).save(tmp_path / "a.png", icc_profile=swapped)
    assert gap(load_pixels(tmp_path / "a.png")[0, 0], np.array([0, 0, 200])) < 2


@given(st.tuples(*[st.integers(1, 90)] * 2), st.tuples(*[st.integers(8, 40)] * 2))
def test_padding_keeps_the_whole_image_in_proportion(source, size):
    found = to_pixels(Image.new("RGB", source[::-1]), Framing(size))
    dark, scale = found[..., 0] == 0, min(size[0] / source[0], size[1] / source[1])
    assert found.shape == (*size, 3)
    assert abs(dark.any(axis=1).sum() - source[0] * scale) <= 1
    assert abs(dark.any(axis=0).sum() - source[1] * scale) <= 1


def test_a_huge_image_is_refused_by_its_header(tmp_path):
    for side in (20_000, 60_000):
        with pytest.raises(BadImage, match="300 megapixels"):
            load_pixels(png(tmp_path / "a.png", side, side, 8, 0, b"no pixels follow"))


@pytest.mark.parametrize(
    "kind",
    ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "TGA", "QOI", "DDS"],
)
def test_a_truncated_file_is_an_error_and_never_half_an_image(tmp_path, kind):
    buffer = io.BytesIO()
    Image.open(photo(tmp_path / "whole.png", size=(96, 96))).save(buffer, kind)
    for share in (0.02, 0.3, 0.8):
        (tmp_path / "cut").write_bytes(buffer.getvalue()[: int(share * buffer.tell())])
        with pytest.raises(BadImage):
            load_pixels(tmp_path / "cut", Framing((16, 16)))


@pytest.mark.parametrize("shape", [(5, 9), (30, 20), (61, 47)])
@pytest.mark.parametrize("size", [(16, 16), (40, 24)])
def test_resizing_is_antialiased_bilinear_as_in_torch(shape, size):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="uint8")
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    found = to_pixels(Image.fromarray(pixels), Framing(size, "stretch"))
    np.testing.assert_allclose(found, expected[0].permute(1, 2, 0), atol=1.01)
