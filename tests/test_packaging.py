import os
import shutil
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from qnbmf import __version__

# The demo's job, on an install whose vendor extras cannot be imported.
DEMO = """
import sys
sys.modules.update(dict.fromkeys(["amplify", "dimod", "dwave", "gurobipy", "pyqubo", "qiskit", "minorminer"]))
import qnbmf.cli
assert qnbmf.__file__.startswith(sys.argv[1])
qnbmf.cli.main(["fit", "--config", "configs/digits.yaml", "--trainer.max_epochs", "2"])
qnbmf.cli.main(["configs"])
"""


def test_an_install_from_git_adds_only_qnbmf_and_runs_the_demo_read_only_in_any_locale(tmp_path, pytestconfig):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for name in ("qnbmf", "tests", "benchmarks"):
        shutil.copytree(pytestconfig.rootpath / name, clone / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(pytestconfig.rootpath / name, clone)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m."],
    ):
        subprocess.run(["git", *step], cwd=clone, check=True, capture_output=True)
    # A clone on Windows would hold a text file in place of each link.
    assert not [path for path in clone.rglob("*") if path.is_symlink()]
    # pip builds a wheel, and installs that.
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, "--target", site, f"git+{clone.as_uri()}"], check=True, capture_output=True)
    assert {path.name for path in site.iterdir()} == {"bin", "qnbmf", f"qnbmf-{__version__}.dist-info"}
    for folder in ("configs", "report/templates"):
        shipped, ours = (root / "qnbmf" / folder for root in (site, clone))
        assert {path.name for path in shipped.rglob("*")} == {path.name for path in ours.rglob("*")}

    # A file in the cache folder's place makes it unwritable even to root.
    (site / "qnbmf/annealers/kernels/__pycache__").touch()
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}  # ASCII, and the config has a ×.
    demo = subprocess.run([sys.executable, "-c", DEMO, site], env=environment, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "val/accuracy" in demo.stdout
    assert "Compiling" in demo.stderr
    assert list((tmp_path / ".cache" / "qnbmf" / "kernels").rglob("*.nbc"))


def test_the_oldest_releases_that_are_tried_are_the_lower_bounds(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (line for lines in project["optional-dependencies"].values() for line in lines)
    required = map(Requirement, [*project["dependencies"], *extras])
    bounds = {
        f"{each.name}=={bound.version}" for each in required for bound in each.specifier if bound.operator == ">="
    }
    assert set((pytestconfig.rootpath / "oldest.txt").read_text("utf-8").splitlines()[1:]) <= bounds
