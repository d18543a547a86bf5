"""A card on the CPU: it runs the real kernel sources through the real planning and launch code."""

from tests.emulator.arrays import DeviceArray
from tests.emulator.compiler import KernelFault
from tests.emulator.device import EmulatedDevice

__all__ = ["DeviceArray", "EmulatedDevice", "KernelFault"]
