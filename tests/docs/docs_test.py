"""Does what the manual shows. The blocks of a page run in order, in one folder. What follows the fence says how:

sh          is run
console     has commands after `$ `, each followed by what it prints, where `...` stands for anything
python      is run
file=PATH   must be an excerpt of that file of the project
save=NAME   is saved under that name, for later blocks
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["CONVMILL"]).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/shapes/README.md"]
BLOCK = re.compile(r"^```(.*)\n([\s\S]*?)^```$", re.MULTILINE)
# These install software, run the tests themselves, or need peers or a GPU.
NOT_RUN = re.compile(
    r"^(\./dev|sudo|pip|micromamba|git clone|bundle/run|.*cmsis_nn_bench|.*python3? bench/)\b.*", re.MULTILINE
)
# The sample network stands in for the reader's own.
STAND_INS = {
    "model.onnx": "shapes.onnx",
    "model.tflite": "shapes.tflite",
    "kws.tflite": "shapes.tflite",
    "x.npy": "cross.npy",
    "photo.png": "cross.png",
    "labels.txt": "labels.txt",
}


def pattern_of(shown):
    """Indentation does not count."""
    return r"[\s\S]*".join(r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_blocks(page, tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, sample in STAND_INS.items():
        shutil.copy(ROOT / "examples/shapes" / sample, tmp_path / name)
    path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*words):
        result = subprocess.run(
            words,
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "HOME": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return result.returncode, result.stdout

    for info, text in BLOCK.findall(page.read_text()):
        language, _, option = info.partition(" ")
        kind, _, name = option.partition("=")
        if kind == "file":
            assert re.search(pattern_of(text), (ROOT / name).read_text()), text
        elif kind == "save":
            (tmp_path / name).write_text(text)
        elif language in ("sh", "python"):
            if "nvcc" in text and not shutil.which("nvcc"):
                pytest.skip("there is no CUDA toolkit")
            status, output = (
                run("bash", "-ec", NOT_RUN.sub("", text)) if language == "sh" else run("python", "-c", text)
            )
            assert status == 0, text + output
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                status, output = run("bash", "-c", command)
                assert re.fullmatch(pattern_of(shown), output.strip()), f"$ {command}\n{output}"
                assert (status != 0) == ("error:" in shown)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert {page.name for page in ROOT.glob("docs/*.md")} <= set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text()))
