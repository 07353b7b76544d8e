"""Draws the manual's pictures of fits, each with the code of the page that shows it.

python docs/images/draw.py
"""

import re
import tempfile
from contextlib import chdir, redirect_stdout
from io import BytesIO, StringIO
from pathlib import Path

from PIL import Image

HERE = Path(__file__).resolve().parent
# A block of code, and the picture that follows it, if one does. That is of the block's variable `figure`.
BLOCK = re.compile(
    r"^```python\n(.*?)^```\n(?:\n!\[[^\]]*\]\(images/(\w+\.png)\))?", re.MULTILINE | re.DOTALL
)


def save(figure, path):
    """With few colours, which takes a third of the space."""
    figure.savefig(pixels := BytesIO(), format="png", dpi=min(100, 1000 / figure.get_figwidth()))
    Image.open(pixels).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


for page in sorted(HERE.parent.glob("*.md")):
    blocks, names = BLOCK.findall(page.read_text("utf-8")), {}
    while blocks and not (blocks[-1][1] and "figure" in blocks[-1][0]):
        blocks.pop()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(StringIO()):
        for code, image in blocks:
            exec(code, names)
            if image and "figure" in code:
                save(names["figure"], HERE / image)
