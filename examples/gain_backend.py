"""A backend that runs RELU and a custom operator, Gain. Running this file checks it."""

import struct

import numpy as np

from tercel.plugins import Backend, Condition, LayerSupport, Row, Workload, forms

HAS_FACTOR = Condition("one float as its options", lambda node: len(node.attrs.get("custom_options", b"")) == 4)


class Amplifier(Backend):
    name = "Amplifier"
    summary = "an example, in numpy"
    interface_version = 1
    defaults = {"lanes": 16}  # noqa: RUF012
    support = LayerSupport([*forms(["RELU"], types=["float32"]), Row("Gain", "T -> T", ("float32",), (HAS_FACTOR,))])

    def __init__(self, options):
        super().__init__(options)
        if options["lanes"] < 1:
            raise ValueError("lanes must be at least 1")

    def output_shapes(self, node):
        return [node.input(0).shape]

    def workload(self, node):
        estimates = {"cycles": -(-node.output.size // self.options["lanes"])}
        if node.op == "RELU":
            return Workload(lambda inputs: [np.maximum(inputs[0], np.float32(0))], "rectify", estimates=estimates)
        (factor,) = struct.unpack("<f", node.attrs["custom_options"])
        return Workload(lambda inputs: [inputs[0] * np.float32(factor)], "gain", f"x{factor:g}", estimates)


if __name__ == "__main__":
    import tercel
    from tercel.testing import Case, check_backend

    network = tercel.Network()
    network.output(network.op("Gain", network.input([4]), shape=[4], custom_options=struct.pack("<f", 3)))
    x = np.float32([1, -2, 3, 0])
    report = check_backend(Amplifier, cases=[Case(network, [x], expected=[3 * x])])
    print(report)
    raise SystemExit(0 if report.ok else 1)
