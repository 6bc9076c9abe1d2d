"""Importing the library, or calling its core, changes nothing that the rest of a program can see."""

import subprocess
import sys

PROGRAM = """
import ast, gc, importlib, logging, os, pathlib, signal, sys, warnings

given = dict(os.environ)
import qnbmf, qnbmf.cli
assert dict(os.environ) == given

# What other packages do when they are imported is their affair, so those that we import come first.
root, ours = pathlib.Path(qnbmf.__file__).parent, []
for path in sorted(set(root.rglob("*.py")) - {root / "__main__.py"}):
    imports = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.Import | ast.ImportFrom)]
    try:
        for line in map(ast.unparse, imports):
            if not line.split()[1].startswith(("qnbmf", "__future__")):
                exec(line, {})
    except ImportError:  # An extra that is not installed.
        continue
    ours.append(".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"))

import matplotlib, numpy, torch
torch.optim.SGD([torch.zeros(1)]).step()  # torch finishes importing itself here.
theirs = [module for name, module in sys.modules.items() if not name.startswith(("qnbmf", "__main__"))]
classes = [value for module in theirs for value in list(vars(module).values()) if issubclass(type(value), type)]
loggers = [logging.root, *(each for each in logging.root.manager.loggerDict.values() if hasattr(each, "handlers"))]


def state():
    from jsonargparse._common import parsing_settings

    return {
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "loggers": [(each.level, each.propagate, list(each.handlers), list(each.filters)) for each in loggers],
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "python": (list(sys.path), gc.get_threshold(), sys.getrecursionlimit()),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        "generators": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "jsonargparse": dict(parsing_settings),
    }


def is_ours(value):
    return type(value) is type(is_ours) and (value.__module__ or "").startswith("qnbmf")


before = state()
for name in ours:
    try:
        importlib.import_module(name)
    except ImportError as error:
        assert not error.name.startswith("qnbmf")
assert not (changed := [name for name, value in state().items() if value != before[name]]), changed
assert not [(owner, name) for owner in theirs + classes for name, value in vars(owner).items() if is_ours(value)]
qnbmf.core.factorize(torch.eye(6), 3)
assert dict(os.environ) == before["environment"]
"""


def test_importing_every_module_changes_no_setting_and_patches_no_package():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
