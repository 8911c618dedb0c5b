# What this process holds: memory, GPU memory, threads and descriptors.
# SPDX-License-Identifier: LGPL-2.1-or-later

import collections
import contextlib
import ctypes
import gc
import os
import time
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
# An odd size, which no other process is likely to allocate and free at the same moments.
_PROBE_BYTES = 202 * MIB
_GPU_PAGE = 2 * MIB


class Usage(NamedTuple):
    resident: float
    heap: float  # What malloc has handed out. Unlike `resident`, it falls with every free.
    gpu: float
    threads: float
    descriptors: float

    def __str__(self):
        sizes = "".join(f"{size / MIB:13.1f}" for size in self[:3])
        return f"{sizes}{self.threads:9.0f}{self.descriptors:13.0f}"


HEADING = f"{'resident MiB':>13}{'heap MiB':>13}{'GPU MiB':>13}{'threads':>9}{'descriptors':>13}"


def growth(before, after, allowed, when):
    """A sentence for each figure that has grown by more than `allowed` has for it."""
    return [
        f"{name} grew from {old:,.0f} to {new:,.0f} {when}; {limit:,.0f} more is allowed"
        for name, old, new, limit in zip(Usage._fields, before, after, allowed, strict=True)
        if not new - old <= limit
    ]


def describe_threads():
    """How many threads there are of each name."""
    names = collections.Counter()
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names[path.read_text().strip()] += 1
    return ", ".join(f"{count} {name}" for name, count in sorted(names.items()))


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        ("arenas", c_size_t * 4),
        ("mapped", c_size_t),
        ("unused", c_size_t * 2),
        ("in_use", c_size_t),
        ("free", c_size_t * 2),
    ]


class _NvmlProcess(ctypes.Structure):
    _fields_ = [("pid", c_uint), ("used", c_uint64), ("instances", c_uint * 2)]


class _Gpu:
    """Ways to read GPU memory. Each gives a dict of counters, of which one may be ours."""

    def __init__(self, index):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.context, device = c_void_p(), c_int()
        if (
            self.cuda.cuInit(0)
            or self.cuda.cuDeviceGet(byref(device), index)
            or self.cuda.cuDevicePrimaryCtxRetain(byref(self.context), device)
        ):
            raise OSError("no GPU")
        self.nvml = None
        with contextlib.suppress(OSError):
            self.nvml = ctypes.CDLL("libnvidia-ml.so.1")
            self.nvml.nvmlInit_v2()

    @contextlib.contextmanager
    def entered(self):
        self.cuda.cuCtxPushCurrent_v2(self.context)
        try:
            yield
        finally:
            self.cuda.cuCtxPopCurrent_v2(byref(c_void_p()))

    def by_nvml(self):
        """this process's, from NVML"""
        list_processes = getattr(self.nvml, "nvmlDeviceGetComputeRunningProcesses_v3", None)
        counters, index, gpu = {}, 0, c_void_p()
        while list_processes and not self.nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu)):
            count, processes = c_uint(1024), (_NvmlProcess * 1024)()
            if not list_processes(gpu, byref(count), processes):
                pids = [each.pid for each in processes[: count.value]]
                # Some containers show every process under one number.
                unique = (each for each in processes[: count.value] if pids.count(each.pid) == 1)
                counters |= {(index, each.pid): each.used for each in unique}
            index += 1
        return counters

    def by_address(self):
        """this process's, by asking the driver about its address space (without NVDEC's own)"""
        memory_type, device_memory = 2, 2
        found, total = c_uint(), 0
        attributes, values = (c_int * 1)(memory_type), (c_void_p * 1)(ctypes.addressof(found))
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, access = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            # The driver keeps the addresses of device memory from the host by reserving them.
            if access.startswith("---"):
                for page in range(start + -start % _GPU_PAGE, end, _GPU_PAGE):
                    found.value = 0
                    self.cuda.cuPointerGetAttributes(1, attributes, values, c_uint64(page))
                    total += _GPU_PAGE * (found.value == device_memory)
        return {"own": total}

    def by_device(self):
        """the whole device's, other processes included"""
        free, total = c_size_t(), c_size_t()
        self.cuda.cuMemGetInfo_v2(byref(free), byref(total))
        return {"all": total.value - free.value}

    def find_counter(self, read):
        """The counter that follows an allocation of ours. Process numbers differ in a container."""
        before, probe = read(), c_uint64()
        if self.cuda.cuMemAlloc_v2(byref(probe), c_size_t(_PROBE_BYTES)):
            return None
        during = read()
        self.cuda.cuMemFree_v2(probe)
        after = read()
        for key in before.keys() & during.keys() & after.keys():
            steps = during[key] - before[key], during[key] - after[key]
            if all(abs(step - _PROBE_BYTES) <= 2 * _GPU_PAGE for step in steps):
                return key
        return None


class Gauge:
    def __init__(self, device):
        self._libc = ctypes.CDLL(None)
        self._libc.mallinfo2.restype = _Mallinfo
        self._gpu = None
        self.gpu_measure = "none is used"
        if device != "cpu":
            with contextlib.suppress(OSError):
                self._gpu = _Gpu(int(device.partition(":")[2] or 0))
        if self._gpu:
            self._read_gpu, self._counter = self._choose_measure()
            self.gpu_measure = self._read_gpu.__doc__

    def _choose_measure(self):
        with self._gpu.entered():
            for read in (self._gpu.by_nvml, self._gpu.by_address):
                if counter := self._gpu.find_counter(read):
                    return read, counter
        return self._gpu.by_device, "all"

    def _gpu_bytes(self):
        if not self._gpu:
            return 0
        with self._gpu.entered():
            for _ in range(10):
                if (used := self._read_gpu().get(self._counter)) is not None:
                    return used
                time.sleep(0.1)
        # Growth from or to this fails the run, where a 0 could pass it.
        return float("nan")

    def read(self):
        heap = self._libc.mallinfo2()
        return Usage(
            resident=int(Path("/proc/self/statm").read_text().split()[1])
            * os.sysconf("SC_PAGESIZE"),
            heap=heap.in_use + heap.mapped,
            gpu=self._gpu_bytes(),
            threads=len(os.listdir("/proc/self/task")),
            descriptors=len(os.listdir("/proc/self/fd")),
        )

    def read_at_rest(self):
        """With no stream present: the least of a few readings, while threads finish."""
        glib = ctypes.CDLL("libglib-2.0.so.0")
        # A stream that never stops is caught by the limit on the whole run.
        # Idle decoders close by themselves, on a thread that then ends.
        while any(name in describe_threads() for name in ("dlpack-remove", "dlpack-decoders")):
            time.sleep(0.1)
        gc.collect()
        readings = []
        for _ in range(15):
            # GLib keeps idle threads for a quarter of a minute, and can stop one only after it has
            # waited half a second for more work.
            glib.g_thread_pool_stop_unused_threads()
            time.sleep(0.1)
            readings.append(self.read())
        least = Usage(*map(min, zip(*readings, strict=True)))
        # The process has one of these for good, from whenever it first has to defer a release.
        return least._replace(threads=least.threads - ("1 dlpack-release" in describe_threads()))
