"""Using a trained model: a model.pt under torch, or a release under ONNX Runtime."""
