"""The report, in a real browser."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

NAME = '</td><img src="x" onerror="document.title = 1"><script>document.title = 2</script>&amp;'


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium")
def test_the_page_draws_the_manifest(tmp_path):
    model = onnx.load(Path(__file__).parents[2] / "examples/shapes/shapes-int8.onnx")
    for node in model.graph.node:
        node.name = NAME
    onnx.save(model, tmp_path / "net.onnx")
    subprocess.run(
        [os.environ["CONVMILL"], "compile", "net.onnx", "--target=c", "-o", ".", "--report=net.html"],
        cwd=tmp_path,
        check=True,
    )
    layers = json.loads((tmp_path / "net.json").read_text())["layers"]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "net.html").as_uri())
        page.screenshot(path=os.environ.get("CONVMILL_SCREENSHOT", tmp_path / "report.png"), full_page=True)
        assert (requests, complaints, page.title()) == ([page.url], [], "net for c")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        assert page.locator("img, script").count() == 0
        assert page.locator("td.name").all_text_contents() == [layer["name"] for layer in layers]
        assert NAME in [layer["name"] for layer in layers]
        assert page.locator("li").count() == sum(layer["fallback"] is not None for layer in layers)

        bars = page.locator("td.bar:nth-child(6)").evaluate_all(
            "cells => cells.map(cell => getComputedStyle(cell).backgroundImage)"
        )
        most = max(layer["macs"] for layer in layers)
        for bar, layer in zip(bars, layers, strict=True):
            assert f") {100 * layer['macs'] // most}%" in bar

        # The tensors lie within the arena's height, which the peak's frame has, and one of them reaches each end.
        peak = page.locator("rect.peak").bounding_box()
        boxes = [box.bounding_box() for box in page.locator("rect.tensor, rect.scratch").all()]
        assert peak["height"] > 200
        assert min(box["y"] for box in boxes) == pytest.approx(peak["y"], abs=3)
        assert max(box["y"] + box["height"] for box in boxes) == pytest.approx(peak["y"] + peak["height"], abs=3)

        before, after = page.locator("#layer1 pre").all()
        expect(before).to_be_hidden()
        page.locator("#layer1 summary").click()
        expect(before).to_be_visible()
        expect(after).to_contain_text("kernel ")
        assert before.bounding_box()["x"] < after.bounding_box()["x"]
