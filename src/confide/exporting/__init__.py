"""A saved model as one ONNX file that takes raw values, and its model card."""
