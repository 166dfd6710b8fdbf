"""ONNX export and CPU inference, behind the [export] extra. Only the command line imports this."""
