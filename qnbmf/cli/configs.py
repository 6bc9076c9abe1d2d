"""Finding and reading configs and the classes that they name, and `qnbmf configs`."""

import argparse
import contextlib
import io
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import qnbmf
from qnbmf.errors import InputError

FOLDER = Path(qnbmf.__file__).with_name("configs")
# The functions that turn a class path into its class: jsonargparse's, and the one behind `pydoc.locate`.
_CLASS_LOADERS = {("jsonargparse", "import_object"), ("pydoc", "safeimport")}


def find_config(name: str) -> Path:
    """Return the file `name`, else the bundled config that is called so: `digits` or `configs/digits.yaml`."""
    if Path(name).is_file():
        return Path(name)
    bundled = FOLDER / f"{Path(name).as_posix().removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not bundled.is_file():
        raise InputError(f"There is no file {name}, nor a bundled config of that name. `qnbmf configs` lists those.")
    return bundled


class _OwnClasses:
    """Finds a module in `folder` when a class path names it, and for no other import.

    So no file there runs because a label looks like a class path, or because a library looks for its name.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        frames = traceback.walk_stack(sys._getframe(1))
        callers = ((frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name) for frame, _ in frames)
        importer = next(caller for caller in callers if "importlib" not in caller[0])
        if path is not None or importer not in _CLASS_LOADERS:
            return None
        if spec := PathFinder.find_spec(name, [self.folder]):
            sys.path.append(self.folder)  # For the modules that this one imports, and for spawned processes.
        return spec


@contextlib.contextmanager
def own_classes() -> Iterator[None]:
    """Meanwhile, let a class path such as `mine.Annealer` name a module in the current folder."""
    finder, search_path = _OwnClasses(str(Path.cwd())), list(sys.path)
    sys.meta_path.append(finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = search_path


def run(command: str, arguments: list[str]) -> None:
    """List the bundled configs with their first comments, or print one."""
    parser = argparse.ArgumentParser(
        f"qnbmf {command}",
        description="List the configs that come with qnbmf, or print one. A config is a YAML file that describes a "
        "run for `qnbmf fit`, `compare` or `benchmark`. To edit one, save a copy: qnbmf configs digits > mine.yaml",
    )
    parser.add_argument("name", nargs="?", help="the config to print, such as digits; without it, all are listed")
    if name := parser.parse_args(arguments).name:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # It is being saved as a config.
        print(find_config(name).read_text("utf-8"), end="")
        return
    for path in sorted(FOLDER.rglob("*.yaml")):
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{path.relative_to(FOLDER).with_suffix('').as_posix():<32}{summary}")
