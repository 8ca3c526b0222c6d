"""These tests cache a trivial function in a stand-in package, because the real kernels take long to compile."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
from numba import njit

import emcore.engine
from emcore.engine.kernels import cache


def double(x):
    return 2 * x


@pytest.fixture
def count_cache_hits(tmp_path, monkeypatch):
    """Return a function that simulates a new process with emcore at <root>/code/emcore, and counts its cache hits."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def count(root, files):
        for relative_path, content in files.items():
            path = tmp_path / root / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        monkeypatch.setattr(emcore, "__file__", str(tmp_path / root / "code/emcore/__init__.py"))
        monkeypatch.setattr(emcore.engine, "__file__", str(tmp_path / root / "code/emcore/engine/__init__.py"))
        spec = importlib.util.spec_from_file_location("reloaded_cache", cache.__file__)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        kernel = module.enable_caching(njit(double))
        assert kernel(2) == 4
        return kernel.stats.cache_hits.total()

    return count


READ_ONLY_PACKAGE = {"code/emcore/engine/__pycache__": "a file, so that the directory cannot be created"}


@pytest.mark.parametrize("source", ["kernels/simd.py", "kernels/nested/any_name.py", "e_step.py"])
def test_editing_any_engine_source_invalidates_the_cache(count_cache_hits, source):
    path = f"code/emcore/engine/{source}"
    hits = [count_cache_hits("installation", {path: content}) for content in ("WIDTH = 8", "WIDTH = 8", "WIDTH = 4")]
    assert hits == [0, 1, 0]


def test_read_only_package_and_mlflow_model_share_the_user_cache(count_cache_hits):
    assert count_cache_hits("installation", READ_ONLY_PACKAGE) == 0
    assert count_cache_hits("model", {"MLmodel": ""}) == 1


def test_kernel_runs_without_a_writable_directory(count_cache_hits, tmp_path):
    (tmp_path / "home").touch()
    assert [count_cache_hits("installation", READ_ONLY_PACKAGE) for _ in range(2)] == [0, 0]


def test_all_compiled_code_is_in_the_kernels_package():
    compiler_import = re.compile(r"^\s*from (numba|llvmlite|emcore\.engine\.kernels\.simd)\b|\bnumba\.n?jit\b", re.M)
    sources = Path(emcore.__file__).parent.rglob("*.py")
    directories = {path.parent for path in sources if compiler_import.search(path.read_text(encoding="utf-8"))}
    assert directories == {Path(cache.__file__).parent}
