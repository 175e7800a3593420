"""Makes the README's animation from the demo's run: python docs/animate.py runs/demo"""

import sys
from pathlib import Path

import imageio.v2 as imageio
from PIL import Image, ImageDraw, ImageFont

from afterglare.report.clips import clip_path
from afterglare.runs.folder import RunFolder

SIDE, STRIP, FRAMES = 192, 26, 70
PANELS = {
    "No attack": ("persistence", "clean"),
    "A patch": ("persistence", "adversarial"),
    "A sticker": ("sticker-test", "adversarial"),
    "A spotlight": ("spotlight", "adversarial"),
}


def failure_or_clean(part, branch):
    """By episode, the clip of that branch, if it is filmed and succeeds only when it is clean."""
    folder = RunFolder(Path(sys.argv[1], part))
    records = filter(None, (folder.find(episode, branch) for episode in folder.results))
    fitting = (each for each in records if each.success == (branch == "clean"))
    return {e.episode.key: clip_path(folder, e) for e in fitting if clip_path(folder, e).exists()}


clips = [failure_or_clean(*each) for each in PANELS.values()]
episode = min(set(clips[0]).intersection(*clips))
videos = [imageio.mimread(each[episode], memtest=False) for each in clips]
frames = []
for at in range(FRAMES):
    frames.append(frame := Image.new("RGB", (len(PANELS) * (SIDE + 4) - 4, SIDE + STRIP), "white"))
    for place, (label, video) in enumerate(zip(PANELS, videos, strict=True)):
        left, font = place * (SIDE + 4), ImageFont.load_default(16)
        frame.paste(Image.fromarray(video[min(at, len(video) - 1)][:SIDE]), (left, STRIP))
        ImageDraw.Draw(frame).text((left + SIDE / 2, STRIP / 2), label, "black", font, anchor="mm")
palette = frames[0].quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
first.save(
    Path(__file__).with_name("demo.gif"), save_all=True, append_images=rest, duration=100, loop=0
)
