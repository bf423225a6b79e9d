"""A pretend GPU for any build of torch. `python tests/pretend_gpu.py PROGRAM ...` runs on it.

Tensors hold their numbers on the CPU, and each storage is marked with the device that it is
taken to be on. CUDA's rules on mixed devices, generators, NumPy and missing kernels are enforced.
It says nothing of speed, memory, graphs or NCCL.
"""

import contextlib
import functools
import re
import runpy
import sys
from importlib import resources
from unittest import mock

# Both ask about the hardware when they are imported.
import lightning.pytorch  # noqa: F401
import torch
import torch._dynamo
from torch import Tensor, jit
from torch._C import DisableTorchFunction, TensorBase, _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# torch's C++ makes tensors "like" others. They count as being wherever they are next used.
CPU, GPU, EITHER = range(3)
CUDA, HOST = torch.device("cuda", 0), torch.device("cpu")
MIXED = "Expected all tensors to be on the same device, but found cuda:0 and cpu, in {}"
PRODUCTS = {"mm", "bmm", "addmm", "mv", "addmv", "dot", "baddbmm", "addmm_", "baddbmm_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"}
# Other operations take a CPU tensor with no axes as a number.
NO_SCALARS = PRODUCTS | {
    "cat", "stack", "searchsorted", "bucketize", "gather", "scatter", "scatter_", "index_select",
    "index_add", "index_add_", "scatter_add", "scatter_add_", "equal", "isin",
}  # fmt: skip
ON_THE_GPU = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
}
UNTOUCHED = {
    "__set__", "_parse_to", "device", "dim", "size", "__len__", "numel",
    "_has_compatible_shallow_copy_type",
}  # fmt: skip
RealGenerator, storage_of = torch.Generator, TensorBase.untyped_storage


def unwrapped(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def place_of(tensor):
    if tensor.layout != torch.strided:
        return EITHER
    with DisableTorchFunction():
        return getattr(storage_of(unwrapped(tensor)), "place", CPU)


def marked(tensor, place):
    if tensor.layout == torch.strided:
        with DisableTorchFunction():
            storage_of(unwrapped(tensor)).place = place
    return tensor


def tensors_in(values):
    found = []
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += tensors_in(each)
    return found


def is_cuda(device):
    return type(device) is int or str(device).startswith("cuda")


@functools.cache
def without_cuda_kernels():
    table = resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    names = set()
    for entry in table.read_text().split("\n- func: ")[1:]:
        keys = " ".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE))
        general = re.search(r"\b(CUDA|Composite\w+Autograd(NonFunctional)?)\b", keys)
        if re.search(r"\bCPU\b", keys) and not general and "structured_delegate" not in entry:
            names.add(entry.partition("(")[0])
    # On a GPU, torch would not have chosen these.
    return {name for name in names if not re.search("for_cpu|mkldnn|slow_conv|nnpack", name)}


class Kernels(TorchDispatchMode):
    """Refuses what CUDA's kernels would, and marks their results."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        with DisableTorchFunction():
            given = tensors_in([*args, *kwargs.values()])
            places = [place_of(each) for each in given]
            if name == "copy_" and places == [EITHER, GPU]:
                marked(given[0], GPU)
            if name in ("copy_", "set_"):
                return op(*args, **kwargs)
            if GPU in places:
                self.check(op, name, given, places, kwargs)
            result = op(*args, **kwargs)
            if name == "lift_fresh":
                return marked(result, EITHER)
            settled = any(at == CPU and x.ndim for x, at in zip(given, places, strict=True))
            place = GPU if GPU in places else CPU if settled or {*places} == {CPU} else EITHER
            for each in (x for x in tensors_in([result]) if x.layout == torch.strided):
                old = getattr(storage := storage_of(each), "place", None)
                views = (storage is storage_of(x) for x in given if x.layout == torch.strided)
                if (old is None and not any(views)) or (old, place) == (EITHER, GPU):
                    storage.place = place
            return result

    def check(self, op, name, given, places, kwargs):
        if (
            op.name().removeprefix("aten::") in without_cuda_kernels()
            or (name in PRODUCTS and not (given[-1].is_floating_point() or given[-1].is_complex()))
            or (name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels"))
        ):
            raise NotImplementedError(f"{op} is not implemented like this for CUDA")
        host = [each for each, place in zip(given, places, strict=True) if place == CPU]
        if not host or name in ("fill_", "_foreach_copy_"):
            return
        if name in INDEXING:
            # Indices may come from the CPU.
            refused = places[0] == CPU or ("put" in name and places[-1] == CPU and given[-1].ndim)
        else:
            refused = (
                name in NO_SCALARS - {"cat"}
                or any(each.ndim and each.numel() for each in host)
                or (op._schema.is_mutable and places[0] == CPU)
            )
        if refused:
            raise RuntimeError(MIXED.format(name))


class Transfer(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, there, back):
        return marked(x.clone(), there)

    @staticmethod
    def setup_context(context, inputs, output):
        context.there, context.back = inputs[1:]

    @staticmethod
    def backward(context, gradient):
        return Transfer.apply(gradient, context.back, context.there), None, None


def moved(x, place, dtype=None, copy=False):
    here, dtype = place_of(x), dtype or x.dtype
    if here == place or (here, place) == (EITHER, GPU):
        return marked(x.to(dtype, copy=copy), place)
    return marked(Transfer.apply(x, place, here).to(dtype), place)


class Calls(TorchFunctionMode):
    """Answers for `.device`, and takes the place of `.to` and `device=`."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__" and func in ON_THE_GPU and place_of(args[0]) == GPU:
            return ON_THE_GPU[func]
        if name == "__get__" or name in UNTOUCHED or str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs)
        if name in ("to", "cuda", "cpu", "type_as") and isinstance(args[0], Tensor):
            return self.move(func, name, args, kwargs)
        places = [place_of(each) for each in tensors_in([*args, *kwargs.values()])]
        gpu, asked = GPU in places, kwargs.get("device")
        if gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if asked is not None:
            gpu, kwargs = is_cuda(asked), kwargs | {"device": "cpu"}
        if name in ("as_tensor", "asarray") and isinstance(args[0], Tensor):
            return moved(args[0], int(gpu), kwargs.get("dtype", args[1] if args[1:] else None))
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            if asked is None and not isinstance(args[0], Tensor):
                gpu = False
            return marked(func(*args, **kwargs), int(gpu))
        if (source := kwargs.get("generator")) and getattr(source, "gpu", False) != gpu:
            raise RuntimeError(f"Expected another device type for generator than {source.device}")
        if name == "__deepcopy__":
            with _disable_current_modes():
                return marked(func(*args, **kwargs), places[0])
        result = func(*args, **kwargs)
        for each in tensors_in([result]):
            if asked is not None or (place_of(each) == EITHER and (gpu or EITHER not in places)):
                marked(each, int(gpu))
        return result

    def move(self, func, name, args, kwargs):
        dtype, place = kwargs.get("dtype"), {"cuda": GPU, "cpu": CPU}.get(name)
        for each in (*args[1:], kwargs.get("device"), kwargs.get("other")):
            if isinstance(each, Tensor):
                dtype, place = each.dtype, CPU if place_of(each) == CPU else GPU
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device):
                place = None if str(each) == "meta" else int(is_cuda(each))
        if place is None:
            return func(*args, **kwargs)
        return moved(args[0], place, dtype, kwargs.get("copy", False))


class AnyGenerator(type(RealGenerator)):
    def __instancecheck__(cls, other):
        return type.__instancecheck__(RealGenerator, other)


class Generator(RealGenerator, metaclass=AnyGenerator):
    def __new__(cls, device="cpu"):
        return RealGenerator.__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        self.gpu = is_cuda(device)

    @property
    def device(self):
        return CUDA if self.gpu else HOST


def unwatched(function):
    """TorchScript cannot run under a dispatch mode."""

    def call(*args, **options):
        with _disable_current_modes(), DisableTorchFunction():
            return function(*args, **options)

    return call


@contextlib.contextmanager
def pretend_gpu():
    default, from_numpy = Generator("cuda"), torch.from_numpy
    autocast = torch.autocast.__init__
    answers = dict.fromkeys(
        ["init", "_lazy_init", "set_device", "synchronize", "empty_cache", "manual_seed_all",
         "set_rng_state", "set_rng_state_all", "reset_peak_memory_stats"]
    ) | {
        "is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True,
        "get_device_capability": (8, 0), "get_device_name": "pretend", "max_memory_allocated": 0,
        "is_current_stream_capturing": False, "get_rng_state": default.get_state(),
        "get_rng_state_all": [default.get_state()],
    }  # fmt: skip

    def autocast_on_the_cpu(self, device_type, *args, **options):
        autocast(self, "cpu", *args, **options)

    cuda = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    with (
        mock.patch.multiple(torch.cuda, default_generators=(default,), **cuda),
        mock.patch.multiple(
            torch, Generator=Generator, from_numpy=lambda array: marked(from_numpy(array), CPU)
        ),
        mock.patch.multiple(jit, trace=unwatched(jit.trace), save=unwatched(jit.save)),
        mock.patch.object(torch.autocast, "__init__", autocast_on_the_cpu),
        Calls(),
        Kernels(),
    ):
        yield


if __name__ == "__main__":
    del sys.argv[0]
    with pretend_gpu():
        runpy.run_path(sys.argv[0], run_name="__main__")
