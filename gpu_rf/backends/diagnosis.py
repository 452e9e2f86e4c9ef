"""Says why a GPU can't be used, and what to do. NVML answers even where CUDA does not start."""

import os
from dataclasses import dataclass
from importlib.metadata import distributions

import pynvml

# The oldest driver and compute capability for each major version of CUDA.
_NEEDS = {12: (525, (5, 0)), 13: (580, (7, 5))}
_CUDA_INITIALIZATION_ERROR = 3
_CUDA_NO_DEVICE = 100

FORKED = (
    "this process was forked after CUDA had started. Start workers with the 'spawn' or "
    "'forkserver' method, or fork before the first use of the GPU."
)


@dataclass(frozen=True)
class Problem:
    """Why a GPU can't be used. `cause` follows "can't be used:", and says what to do."""

    cause: str
    has_gpu: bool = True


@dataclass(frozen=True)
class _Hardware:
    name: str
    driver: int
    capability: tuple[int, int]


def diagnose(error: Exception, index: int) -> Problem:
    """Explain an error from `cupy_device.check_gpu(index)`."""
    status = getattr(error, "status", None)
    if isinstance(error, IndexError):
        return Problem(f"{error}. Choose one of them, or check CUDA_VISIBLE_DEVICES.")
    if status == _CUDA_NO_DEVICE or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Problem("no GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES.", False)
    try:
        hardware = _hardware(index)
    except pynvml.NVMLError as nvml_error:
        if nvml_error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            return Problem("the NVIDIA driver's library and kernel module differ. Reboot.")
        hardware = None
    if hardware is None:
        return Problem(
            "no NVIDIA GPU with a driver was found. Check nvidia-smi, and start a container "
            "with --gpus.",
            has_gpu=False,
        )
    return Problem(FORKED if status == _CUDA_INITIALIZATION_ERROR else _cause(error, hardware))


def _cause(error: Exception, hardware: _Hardware) -> str:
    usable = [
        major
        for major, (driver, capability) in _NEEDS.items()
        if hardware.driver >= driver and hardware.capability >= capability
    ]
    card = "the {} has compute capability {}.{}".format(hardware.name, *hardware.capability)
    if hardware.capability < _NEEDS[12][1]:
        return f"{card}, which is too old for CUDA 12. Use a newer GPU."
    if not usable:
        return f"driver {hardware.driver} is too old. Update it to {_NEEDS[12][0]} or newer."
    install = f"pip install 'gpu-rf[cuda{max(usable)}]'"
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"CuPy is not installed. Run: {install}"
    if isinstance(error, ImportError) and error.name == "cupy":
        return f"{error}. Uninstall it, and run: {install}"
    if isinstance(error, OSError) and error.errno is not None:
        return (
            f"CuPy can't write its kernel cache ({error}). Set CUPY_CACHE_DIR to a writable folder."
        )
    if 13 not in usable and _is_installed("cupy-cuda13x"):
        swap = f"pip uninstall cupy-cuda13x && {install}"
        if hardware.capability < _NEEDS[13][1]:
            return f"{card}, which is too old for CuPy's CUDA 13 build. Run: {swap}"
        return (
            f"driver {hardware.driver} is too old for CuPy's CUDA 13 build. Update it to "
            f"{_NEEDS[13][0]} or newer, or run: {swap}"
        )
    if "nvrtc" in str(error).lower() and type(error).__name__ == "DynamicLibNotFoundError":
        return f"NVRTC, which compiles the kernels, is not installed. Run: {install}"
    return (
        f"CUDA did not start ({type(error).__name__}: {error}). Check with nvidia-smi that the GPU "
        f"is free, and that CuPy was installed by: {install}"
    )


def _is_installed(name: str) -> bool:
    return any(distributions(name=name))


def _hardware(index: int) -> _Hardware | None:
    pynvml.nvmlInit()
    try:
        n_gpus = pynvml.nvmlDeviceGetCount()
        if n_gpus == 0:
            return None
        # NVML ignores CUDA_VISIBLE_DEVICES, and CUDA is not there to give the PCI address.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        if index < len(visible) and visible[index].strip().isdecimal():
            index = int(visible[index])
        handle = pynvml.nvmlDeviceGetHandleByIndex(min(index, n_gpus - 1))
        return _Hardware(
            pynvml.nvmlDeviceGetName(handle),
            int(pynvml.nvmlSystemGetDriverVersion().split(".")[0]),
            pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        )
    finally:
        pynvml.nvmlShutdown()
