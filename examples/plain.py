"""Runs a model on seeded noise and prints the start of each output. Its one argument is a .tflite file."""

import sys

import numpy as np
from ai_edge_litert import interpreter as litert

interpreter = litert.Interpreter(sys.argv[1])
interpreter.allocate_tensors()

generator = np.random.default_rng(0)
for detail in interpreter.get_input_details():
    interpreter.set_tensor(detail["index"], generator.random(detail["shape"]).astype(detail["dtype"]))
interpreter.invoke()

for detail in interpreter.get_output_details():
    print(detail["name"], *interpreter.get_tensor(detail["index"]).flat[:5])
