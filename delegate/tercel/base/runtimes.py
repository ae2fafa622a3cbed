"""The TensorFlow Lite runtimes that tercel works with."""

# In order of preference: the distribution, and its module that holds Interpreter.
RUNTIMES = {
    "ai-edge-litert": "ai_edge_litert.interpreter",
    "tflite-runtime": "tflite_runtime.interpreter",
    "tensorflow": "tensorflow.lite.python.interpreter",
}
