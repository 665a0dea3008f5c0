"""The wasm-simd target's module, in Node and in the example page."""

import cmath
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from playwright.sync_api import expect, sync_playwright

EXAMPLES = Path(__file__).parents[2] / "examples"


def build(folder, *options):
    """Builds the sample network by the command in its module's first lines."""
    model = EXAMPLES / "shapes/shapes.onnx"
    subprocess.run([os.environ["CONVMILL"], "compile", model, "--target=wasm-simd", "-o", folder, *options], check=True)
    subprocess.run(
        re.search(r"//\s+(clang .*)", (folder / "shapes.mjs").read_text())[1].split(), cwd=folder, check=True
    )


@pytest.mark.parametrize("io", ["separate", "arena"])
def test_the_module_runs_in_node(tmp_path, io):
    build(tmp_path, f"--io={io}")
    picture = np.load(EXAMPLES / "shapes/triangle.npy") * np.float32(0.3)
    script = f"""import {{load}} from './shapes.mjs';
      const run = await load(), picture = Float32Array.from({picture.ravel().tolist()});
      const refusal = (...given) => {{ try {{ run(...given); }} catch (error) {{ return error.message; }} }};
      const [first] = run(picture);
      run(new Float32Array(picture.length));
      console.log(JSON.stringify([[...first], refusal(picture.slice(1)), refusal([...picture]), refusal()]));"""
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=tmp_path)
    scores, *refusals = json.loads(printed)
    expected = ReferenceEvaluator(onnx.load(EXAMPLES / "shapes/shapes.onnx")).run(None, {"picture": picture})[0]
    np.testing.assert_allclose(scores, expected[0], atol=1e-4)
    assert refusals == ["the input picture must be a Float32Array of 576 values"] * 2 + ["shapes takes 1 inputs, not 0"]


def polygon(corners, radius):
    return [[radius * cmath.exp(2j * cmath.pi * (k + 0.3) / corners) for k in range(corners + 1)]]


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium")
def test_the_page_names_what_is_drawn(tmp_path):
    build(tmp_path)
    shutil.copy(EXAMPLES / "web/index.html", tmp_path)
    strokes = {
        "circle": polygon(24, 100),
        "square": polygon(4, 110),
        "triangle": polygon(3, 110),
        "cross": [[-100, 100], [-100j, 100j]],
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        # The browser gets the files from the test itself, so nothing is served.
        types = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}

        def answer(route):
            file = tmp_path / route.request.url.rpartition("/")[2]
            route.fulfill(path=file, content_type=types[file.suffix])

        page.route("**/*", answer)
        page.goto("http://localhost/index.html")
        for name, lines in strokes.items():
            page.get_by_role("button").click()
            expect(page.locator("output")).to_have_text("Ready.")
            box = page.locator("canvas").bounding_box()
            for line in lines:
                for k, point in enumerate(line):
                    page.mouse.move(box["x"] + 144 + point.real, box["y"] + 144 + point.imag)
                    if k == 0:
                        page.mouse.down()
                page.mouse.up()
            expect(page.locator("output")).to_have_text(f"It is a {name}.")
        page.screenshot(path=os.environ.get("CONVMILL_SCREENSHOT", tmp_path / "page.png"))
