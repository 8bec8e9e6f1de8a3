import pytest

from tests.support.pictures import ANIMATED_GIF, GIF, LOSSY_WEBP, WEBP, jpeg, png
from toolbay_agent.errors import ToolError
from toolbay_agent.files.images import check_image, media_type_of
from toolbay_agent.text.masking import Masker


def refusal(image):
    try:
        check_image(image, media_type_of(image), "It is an image", 2000, Masker({"TOKEN": "s3cret-value"}))
    except ToolError as error:
        return f"{error.code}: {error.message}"
    return None


@pytest.mark.parametrize("image", [png(9, 7), jpeg(20, 20, thumbnail=jpeg(8, 8)), GIF, WEBP, LOSSY_WEBP])
def test_a_whole_image_passes_and_no_part_of_it_does(image):
    assert refusal(image) is None
    assert all("cut short" in refusal(image[:size]) for size in range(16, len(image)))


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (png(9, 7, rows=6), "rows are missing"),
        (png(9, 7)[:70] + bytes(8) + png(9, 7)[78:], "checksum"),
        (png(0, 0), "no pixels"),
        (png(1, 2001), "too_large: It is an image and 1x2001 pixels"),
        (jpeg(2001, 8), "2001x8 pixels"),
        (GIF[:6] + b"\x28\x23" + GIF[8:], "9000x1 pixels"),
        (WEBP[:21] + b"\x27\x23" + WEBP[23:], "9000x1 pixels"),
        (LOSSY_WEBP[:28] + b"\x28\x23" + LOSSY_WEBP[30:], "1x9000 pixels"),
        (ANIMATED_GIF, "animated"),
        (png(1, 1, comment=b"s3cret-value"), "the secret TOKEN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_a_model_must_not_get_is_refused_with_the_cause(image, expected):
    assert expected in refusal(image)


def test_an_image_at_the_limit_passes():
    assert refusal(png(2000, 600)) is None
