"""A phone's largest photo costs little memory, even by the way that copies its file most often."""

import re
from pathlib import Path

from PIL import Image

from tests.support.gateway import Gateway
from tests.support.pictures import data_url, noise, png, pull_seeing, saved


def test_a_50_megapixel_jpeg_over_http_takes_under_300_mb_more_than_a_small_picture(tmp_path):
    photo = saved(noise((1632, 1224)).resize((8160, 6120), Image.Resampling.BILINEAR), "JPEG", 6, quality=88)
    assert len(photo) > 18e6
    pull_seeing(tmp_path / "source", tmp_path / "models/seeing", "idefics3")
    with Gateway(tmp_path / "models", "--threads", 1) as gateway:

        def peak_bytes(file):
            Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
            content = [{"type": "image_url", "image_url": {"url": data_url(file)}}]
            gateway.ok(
                "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
            )
            status = Path(f"/proc/{gateway.process.pid}/status").read_text()
            return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

        small = peak_bytes(png())
        more = peak_bytes(photo) - small
        assert more < 300e6
