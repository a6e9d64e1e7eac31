"""Record which files a user's code reads during a job, so that a change to one of them changes the cache key."""

import builtins
import os
import site
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FrameType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import tva
from tva.errors import TvaError
from tva.jobspec import JobHeader
from tva.storage.custom_reads import READS_SUFFIX, VARIABLE_PREFIX, Read, get_file_status, hash_path, load_reads
from tva.storage.files import compute_digest, write_json

MONITORING_TOOL_ID = 4
STDLIB_PREFIXES = (sysconfig.get_path("stdlib"), "<frozen")
LIBRARY_DIRECTORIES = (
    *site.getsitepackages(),
    *tva.__path__,
    *(f"{prefix}/{name}" for prefix in (sys.prefix, sys.base_prefix, "/usr") for name in ("lib", "share", "ssl")),
    *("/dev", "/etc", "/lib", "/proc", "/sys"),
)
# These read for their own purposes, even when custom code calls them.
IGNORED_CALLERS = (
    "_frozen_importlib",
    "importlib",
    "linecache",
    "torch._",
    "triton",
    "tva.steps.",
    "huggingface_hub.utils",
)
EXISTENCE_CHECKS = {"exists", "is_file", "isfile"}
BUILTIN_IDS = set(map(id, vars(builtins).values()))


class ReadTracker:
    def __init__(self, header: JobHeader, directory: Path) -> None:
        self._roots, self._custom_modules, self._directory = header.roots, set(header.custom_modules), directory
        self._name, self._is_cumulative = header.name, header.cache_key == directory.name
        self._reads = load_reads(directory, header.name) if self._is_cumulative else {}
        self._observed: dict[Path, tuple[list[int] | None, bool]] = {}
        self._written: set[Path] = set()
        self._variables: dict[str, str] = {}

    def start(self) -> None:
        """Audit events report what Python opens. Native readers such as safetensors are found by their arguments."""
        if not self._custom_modules:
            return
        sys.addaudithook(self._on_audit_event)
        sys.monitoring.use_tool_id(MONITORING_TOOL_ID, "tva")
        sys.monitoring.register_callback(MONITORING_TOOL_ID, sys.monitoring.events.CALL, self._on_call)
        sys.monitoring.set_events(MONITORING_TOOL_ID, sys.monitoring.events.CALL)
        get_variable = type(os.environ).__getitem__

        def get_and_record_variable(environment: Any, name: str) -> str:
            value = get_variable(environment, name)
            if os.path.exists(value) and self._is_called_by_custom_code(sys._getframe(1), directly=True):  # noqa: PTH110
                self._variables[VARIABLE_PREFIX + name] = value
            return value

        type(os.environ).__getitem__ = get_and_record_variable  # type: ignore[method-assign, assignment]

    def flush(self) -> None:
        """Store the reads so far. This precedes every output's checksum, so a killed job leaves none unexplained."""
        if not self._custom_modules:
            return
        reads = {name: Read(compute_digest(value)) for name, value in self._variables.items()}
        for path, (status, is_absolute) in self._observed.copy().items():
            if path in self._written or (status and not path.exists()):
                continue
            if get_file_status(path) != status:
                raise TvaError(f"{path} changed while custom code was using it: run the study again")
            reads[self._roots.contract(path)] = Read(hash_path(path), status, str(path) if is_absolute else None)
        if reads.items() <= self._reads.items() and self._path.exists():
            return
        for name, earlier in (load_reads(self._directory) if self._is_cumulative else {}).items():
            if name in reads and reads[name].content != earlier.content:
                raise TvaError(f"{name} changed while the study was running: run it again")
        self._reads |= reads
        write_json(self._path, self._reads)

    @property
    def _path(self) -> Path:
        return self._directory / f"{self._name}.{READS_SUFFIX}"

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and self._is_called_by_custom_code(sys._getframe(1)):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT)
            self._observe(arguments[0] or ".", is_write=bool(is_write))
        elif event == "exec" and (frame := sys._getframe(1)).f_globals.get("__name__") == "importlib._bootstrap":
            # A module that is imported dynamically, and so has no source digest in the cache key.
            filename = getattr(arguments[0], "co_filename", "")
            files = (getattr(sys.modules.get(name), "__file__", None) for name in self._custom_modules)
            if filename.endswith(".py") and filename not in files and self._has_custom_caller(frame):
                self._observe(filename)

    def _on_call(self, code: CodeType, _offset: int, function: Any, argument: Any) -> Any:
        is_library_call = code.co_filename.startswith(STDLIB_PREFIXES) and "site-packages" not in code.co_filename
        if is_library_call or id(function) in BUILTIN_IDS or not issubclass(type(argument), str | os.PathLike):
            return sys.monitoring.DISABLE
        frame, name = sys._getframe(1), getattr(function, "__name__", "").lower()
        is_custom = frame.f_globals.get("__name__") in self._custom_modules
        if is_custom and name in EXISTENCE_CHECKS and not os.path.isdir(argument):  # noqa: PTH112
            self._observe(argument)
        elif isinstance(function, FunctionType | MethodType | MethodDescriptorType):
            return sys.monitoring.DISABLE
        elif self._is_called_by_custom_code(frame) and ("write" in name or os.path.isfile(argument)):  # noqa: PTH113
            self._observe(argument, is_write="write" in name)
        return None

    def _observe(self, argument: Any, *, is_write: bool = False) -> None:
        if isinstance(argument, int):
            return
        given_path = Path(os.fsdecode(argument))
        path = given_path.absolute()
        if is_write:
            self._written.add(path)
        elif not any(map(path.is_relative_to, (*LIBRARY_DIRECTORIES, str(self._roots.cwd / self._directory)))):
            self._observed.setdefault(path, (get_file_status(path), given_path.is_absolute()))

    def _is_called_by_custom_code(self, frame: FrameType | None, *, directly: bool = False) -> bool:
        while frame:
            module = frame.f_globals.get("__name__") or ""
            if module in self._custom_modules:
                return True
            if module.startswith(IGNORED_CALLERS) or (directly and module not in ("os", "collections.abc")):
                return False
            frame = frame.f_back
        return False

    def _has_custom_caller(self, frame: FrameType | None) -> bool:
        while frame and frame.f_globals.get("__name__") not in self._custom_modules:
            frame = frame.f_back
        return frame is not None
