"""Finding and reading configs and the classes that they name, and `qnbmf configs`."""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import qnbmf
from qnbmf.errors import InputError

FOLDER = Path(qnbmf.__file__).with_name("configs")
_DOTTED_NAME = re.compile(r"(?<![\w./\\-])([^\W\d][\w.]*)\.(\w+)")


def find_config(name: str) -> Path:
    """Return the file `name`, else the bundled config that is called so: `digits` or `configs/digits.yaml`."""
    if Path(name).is_file():
        return Path(name)
    bundled = FOLDER / f"{Path(name).as_posix().removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not bundled.is_file():
        raise InputError(f"There is no file {name}, nor a bundled config of that name. `qnbmf configs` lists those.")
    return bundled


def read_config(path: os.PathLike[str]) -> str:
    """Return the text of a config, which is UTF-8 whatever the locale, with the user's own classes made importable."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    import_own_classes(re.split(r"(?:^|\s)#", line)[0] for line in text.splitlines())
    return text


def import_own_classes(texts: Iterable[str]) -> None:
    """Let Python find the modules in the current folder, if `texts` name something in one, such as `mine.Annealer`.

    Otherwise that folder stays off the path, so that no file there runs just because a library looks for its name.
    """
    for module, name in (match.groups() for text in texts for match in _DOTTED_NAME.finditer(text)):
        path = Path(*module.split("."))
        is_class = name[0].isupper() and not name.isupper()  # As opposed to a function, or a suffix such as .CSV.
        if Path(f"{path}.py").is_file() or (path / "__init__.py").is_file():
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            if is_class:  # A checkpoint's model must be defined before the config is parsed.
                importlib.import_module(module)


def run(command: str, arguments: list[str]) -> None:
    """List the bundled configs with their first comments, or print one."""
    parser = argparse.ArgumentParser(f"qnbmf {command}", description=run.__doc__)
    parser.add_argument("name", nargs="?", help="the config to print")
    if name := parser.parse_args(arguments).name:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # It is being saved as a config.
        print(find_config(name).read_text("utf-8"), end="")
        return
    for path in sorted(FOLDER.rglob("*.yaml")):
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{path.relative_to(FOLDER).with_suffix('').as_posix():<32}{summary}")
