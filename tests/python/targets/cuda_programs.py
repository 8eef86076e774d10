"""What the programs in test_cuda.py have at hand. It calls the emulated driver as another library would."""

import ctypes
import weakref

import numpy as np
from support import model_of

import opsmith

CUDA = "CUDAExecutionProvider"
NEGATE = model_of("g (float[n] x) => (float[n] y) { y = Neg(x) }")
driver = ctypes.CDLL("libcuda.so.1")
Pointer = ctypes.c_void_p


def on_cuda(model, **options):
    return opsmith.InferenceSession(
        model.SerializeToString(), opsmith.SessionOptions(device="cuda", **options)
    )


def up(array, device_id=0):
    return opsmith.OrtValue.ortvalue_from_numpy(array, "cuda", device_id)


def mark():
    print("--", flush=True)


def call(function, *arguments, device_id=0):
    context = Pointer()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device_id) == 0
    driver.cuCtxPushCurrent_v2(context)
    status = getattr(driver, function)(*arguments)
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    return status


def new_stream(device_id=0):
    stream = Pointer()
    assert call("cuStreamCreate", ctypes.byref(stream), 1, device_id=device_id) == 0
    return stream.value


def is_idle(stream=None, device_id=0):
    return call("cuStreamQuery", Pointer(stream), device_id=device_id) == 0


def queue_upload(address, array, stream=None, device_id=0):
    """The array has to last until something waits for that stream."""
    arguments = Pointer(address), Pointer(array.ctypes.data), ctypes.c_size_t(array.nbytes), Pointer(stream)
    assert call("cuMemcpyHtoDAsync_v2", *arguments, device_id=device_id) == 0


class Foreign:
    """Another library's tensor over a value's memory. It notes whether CUDA was idle when it came back."""

    def __init__(self, value):
        self.value, self.was_idle = value, None

    def __dlpack_device__(self):
        return self.value.__dlpack_device__()

    def __dlpack__(self, stream):
        memory = (ctypes.c_char * self.value.tensor_size_in_bytes()).from_address(self.value.data_ptr())
        weakref.finalize(memory, lambda: setattr(self, "was_idle", is_idle()))
        capsule = np.frombuffer(memory, np.float32).reshape(self.value.shape()).__dlpack__()
        contents = ctypes.PYFUNCTYPE(Pointer, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        (ctypes.c_int * 2).from_address(contents(capsule, b"dltensor") + 8)[:] = self.__dlpack_device__()
        return capsule
