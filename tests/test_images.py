import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import layerwise as lw
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.kinds import for_kind, learn_encoder


def encode(images, encoder=None, **settings):
    encoder = encoder or learn_encoder([images], EncoderConfig(**settings))[0]
    source = encoder.encode(for_kind(images, "image"))
    return source.take(torch.arange(len(source))).values.numpy()


@pytest.fixture
def picture():
    """Smooth and lopsided, 24 high and 32 wide."""
    rows, columns = np.mgrid[:24, :32]
    return np.stack([rows * 10, columns * 8, 255 - rows * 4 - columns * 4], axis=-1).astype(
        np.uint8
    )


def test_any_layout_of_an_array_gives_the_same_images(picture):
    last = np.stack([picture, picture[::-1]])
    expected = last.transpose(0, 3, 1, 2)
    for images in (
        last,
        expected,
        torch.tensor(expected),
        last / 255,
        list(last),
        [Image.fromarray(i) for i in last],
    ):
        np.testing.assert_allclose(encode(images), expected / 255, atol=1e-6)


def test_a_mixed_folder_is_brought_faithfully_to_one_form(picture, tmp_path):
    image, grey = Image.fromarray(picture), picture[..., 0]
    files = {
        "plain.png": image,
        "large.JPG": image.resize((640, 480)),
        "cmyk.tif": image.convert("CMYK"),
        "palette.gif": image.quantize(256),
        "alpha.png": image.convert("RGBA"),
        "small.bmp": image,
        "grey.png": Image.fromarray(grey),
        "deep.png": Image.fromarray(grey.astype(np.uint16) * 257),
    }
    for name, content in files.items():
        content.save(tmp_path / name)
    values = encode([tmp_path / name for name in files])
    expected = np.stack([picture.transpose(2, 0, 1)] * 6 + [np.stack([grey] * 3)] * 2) / 255
    assert np.abs(values - expected).mean((1, 2, 3)).max() < 0.02


def test_a_shape_drawn_in_transparency_survives(tmp_path):
    stroke = np.zeros((8, 8, 4), np.uint8)
    stroke[2:4, :, 3] = 255
    Image.fromarray(stroke).save(tmp_path / "a.png")
    np.testing.assert_array_equal(encode([tmp_path / "a.png"])[0, 0], 1 - stroke[..., 3] / 255)


def test_a_photo_with_an_exif_rotation_is_upright(picture, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture)).save(
        tmp_path / "phone.jpg", exif=exif, quality=98, subsampling=0
    )
    np.testing.assert_allclose(
        encode([tmp_path / "phone.jpg"])[0], picture.transpose(2, 0, 1) / 255, atol=0.03
    )


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "gif"), ("RGBA", "png"), ("CMYK", "jpg"), ("I;16", "png")]
)
def test_an_opened_image_is_read_as_its_file_is(picture, tmp_path, mode, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = 6
    pixels = picture[..., 0] * np.uint16(257) if mode == "I;16" else picture
    Image.fromarray(pixels).convert(mode).save(path, exif=exif)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(encode([opened]), encode([path]))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(10, 10), (5, 10, 10)])
def test_scientific_tiffs_keep_every_page_and_bit_on_one_scale(tmp_path, dtype, shape):
    stacks = np.random.default_rng(0).integers(0, 4096, (2, *shape)).astype(dtype)
    stacks[1] //= 8
    paths = [tmp_path / "bright.tif", tmp_path / "dim.tif"]
    for path, stack in zip(paths, stacks, strict=True):
        tifffile.imwrite(path, stack, photometric="minisblack")
    expected = (stacks - stacks.min()) / np.ptp(stacks)
    np.testing.assert_allclose(encode(paths), expected.reshape(2, -1, 10, 10), atol=1e-6)


def test_large_images_shrink_unless_a_size_is_given():
    images = np.zeros((2, 100, 400), np.uint8)
    assert encode(images).shape == (2, 1, 32, 128)
    assert encode(images, size=100).shape == (2, 1, 50, 200)


def test_images_on_another_scale_than_in_training_are_refused(picture):
    for dtype in (np.uint8, int):
        with pytest.raises(lw.InputError, match="values from 0 to 1"):
            encode(
                picture[None] / 255,
                learn_encoder([picture[None].astype(dtype)], EncoderConfig())[0],
            )
    with pytest.raises(lw.InputError, match="scale them as in training"):
        encode(picture[None], learn_encoder([picture[None] / 255], EncoderConfig())[0])


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with pytest.raises(lw.InputError, match=r"broken\.png cannot be read"):
        encode([tmp_path / "broken.png"])
