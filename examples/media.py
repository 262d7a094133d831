"""Saves an image, a figure and a rollout video of a pendulum as its damping grows."""

import argparse
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import rla

FPS = 30


def swing(damping: float, seconds: int = 3) -> np.ndarray:
    """Angle and speed in each frame."""
    angle, speed, states = 2.5, 0.0, []
    for _ in range(seconds * FPS):
        speed -= (9.8 * np.sin(angle) + damping * speed) / FPS
        angle += speed / FPS
        states.append((angle, speed))
    return np.array(states)


def render(states: np.ndarray) -> Iterator[np.ndarray]:
    for angle, _ in states:
        frame = Image.new("RGB", (160, 160), "white")
        x, y = 80 + 60 * np.sin(angle), 80 + 60 * np.cos(angle)
        pen = ImageDraw.Draw(frame)
        pen.line((80, 80, x, y), "grey", 3)
        pen.ellipse((x - 10, y - 10, x + 10, y + 10), "#0072B2")
        yield np.asarray(frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")

    with rla.start("pendulum", root=parser.parse_args().root) as run:
        for step in run.steps(3):
            states = swing(damping=0.8 * step)
            run.log({"final speed": abs(states[-1, 1])})
            run.log_video("rollout/video", render(states), fps=FPS)
            run.log_image("rollout/exposure", np.min(list(render(states[::4])), axis=0))

            figure = Figure((4, 3), layout="constrained")
            figure.add_subplot(xlabel="angle", ylabel="speed").plot(*states.T)
            run.log_figure("phase", figure)
        print(f"The files are in {run.results_dir}")


if __name__ == "__main__":
    main()
