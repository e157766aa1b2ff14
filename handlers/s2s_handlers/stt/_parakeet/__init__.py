"""NVIDIA's Parakeet on onnxruntime: a conformer that hears, and a transducer that writes."""
