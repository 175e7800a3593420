"""Drive your own lamp in trials on a real arm. This one takes three bytes on a serial port.

afterglare rig --lamp my_lamp:SerialLamp --lamp-arg device=/dev/ttyACM1 ...
"""

from pathlib import Path


class SerialLamp:
    def __init__(self, device: str):
        self.port = Path(device).open("wb", buffering=0)  # noqa: SIM115

    def set(self, colour):
        """Red, green and blue, each from 0 to 255."""
        self.port.write(bytes(colour))

    def close(self):
        self.port.close()
