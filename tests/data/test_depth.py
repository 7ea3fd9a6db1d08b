"""Images with more than 8 bits to a channel, and TIFF files with several pages."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from distnet.data.files import from_files, from_objects, read_inputs
from distnet.data.files.images.fitting import fit_image
from distnet.errors import Refused

COUNTS = np.random.default_rng(0).integers(700, size=(4, 6, 3)).astype(np.uint16)
OPAQUE = np.full((4, 6, 1), 65535, np.uint16)


def png_16(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, bands = values.shape
    header = struct.pack(">IIBBxxx", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def tiff_16(values, order="<", deflate=False, planar=1):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: 6, 257: 4, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 256, 277: 3}
    tags |= {278: 4, 279: len(data), 284: planar}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, tags[tag]) for tag in tags)
    return (start + entries).ljust(256, b"\0") + data


@pytest.fixture
def dim(save_image):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        save_image(f"d/{name}.png", COUNTS[..., 0])
    return "d"


def test_dim_images_keep_every_count(dim, stacked, save_image):
    data = from_files(path=dim)
    np.testing.assert_allclose(stacked(data.train.inputs)[0] * 257, COUNTS[..., :1], rtol=1e-6)
    np.testing.assert_allclose(data.std * 257, COUNTS[..., 0].std(), rtol=1e-4)
    save_image("bytes.png", np.full((4, 6), 2, np.uint8))
    save_image("twin.tif", np.full((40, 90), 2 * 257, np.uint16))
    save_image("signed.tif", np.full((4, 6), -514, np.int32))
    found = stacked(read_inputs(["bytes.png", "twin.tif", "signed.tif"], data.description))
    np.testing.assert_allclose(found.reshape(3, -1).T, [[2, 2, -2]] * 24, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("png", png_16(COUNTS), COUNTS),
        ("png", png_16(np.dstack([COUNTS, OPAQUE])), COUNTS),
        ("png", png_16(np.dstack([COUNTS, OPAQUE * 0])), OPAQUE[..., [0, 0, 0]]),
        ("png", png_16(np.dstack([COUNTS[..., :1], OPAQUE])), COUNTS[..., [0, 0, 0]]),
        ("tif", tiff_16(COUNTS), COUNTS),
        ("tif", tiff_16(COUNTS, ">"), COUNTS),
        ("tif", tiff_16(COUNTS, deflate=True), COUNTS),
        ("tif", tiff_16(COUNTS, ">", deflate=True), COUNTS),
        ("ppm", b"P6 6 4 65535\n" + COUNTS.astype(">u2").tobytes(), COUNTS),
    ],
    ids=range(9),
)
def test_colours_keep_their_depth(name, content, expected, here):
    for file in ("a/1", "a/2", "b/1", "b/2"):
        (here / file).parent.mkdir(exist_ok=True)
        (here / f"{file}.{name}").write_bytes(content)
    colour, grey = (from_files(path=".", channels=x).val.inputs.read(0) * 257 for x in (3, 1))
    np.testing.assert_allclose(colour, expected, rtol=1e-5)
    np.testing.assert_allclose(grey[..., 0], expected @ [0.299, 0.587, 0.114], rtol=1e-5)


def test_colours_in_planes_are_refused(dim, here):
    (here / "a.tif").write_bytes(tiff_16(COUNTS, deflate=True, planar=2))
    with pytest.raises(Refused, match=r"a\.tif .* separate planes"):
        read_inputs(["a.tif"], from_files(path=dim).description).read(0)


@pytest.mark.parametrize("whole", [False, True])
def test_a_deep_image_is_scaled_and_cropped_as_its_bytes_are(whole):
    levels = np.random.default_rng(0).integers(256, size=(20, 50), dtype=np.uint8)
    deep, plain = (
        fit_image(Image.fromarray(values), (6, 8, 3), whole=whole, deep=True)
        for values in (levels.astype(np.uint16) * 257, levels)
    )
    assert (deep.dtype, plain.dtype) == (np.float32, np.uint8)
    np.testing.assert_allclose(deep, plain, atol=1)


def test_an_objects_deep_images_and_their_files_are_read_alike(save_image):
    image = Image.fromarray(COUNTS[..., 0] // 4)
    data = from_objects([(image, row % 2) for row in range(10)], channels="last")
    save_image("a.png", image)
    for samples in (data.val.inputs, read_inputs(["a.png"], data.description)):
        np.testing.assert_allclose(samples.read(0) * 257, COUNTS[..., :1] // 4, rtol=1e-6)


def test_a_stack_is_refused_for_its_pages_but_a_thumbnail_is_no_page(dim, save_image, here):
    known, page = from_files(path=dim).description, Image.fromarray(COUNTS[..., 0])
    with TiffImagePlugin.AppendingTiffWriter("thumbnail.tif", new=True) as file:
        for kind, image in enumerate([page, page.resize((3, 2))]):
            image.save(file, "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: kind})
            file.newFrame()
    found = read_inputs(["thumbnail.tif"], known).read(0)
    np.testing.assert_allclose(found * 257, COUNTS[..., :1], rtol=1e-6)

    save_image("d/a/stack.tif", page, save_all=True, append_images=[page, page])
    with pytest.raises(Refused, match=r"stack\.tif has 3 pages"):
        read_inputs(["d/a/stack.tif"], known).read(0)
    with pytest.raises(Refused, match=r"stack\.tif has 3 pages"):
        from_files(path=dim, val=dim)
