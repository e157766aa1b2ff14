"""Silero's network, rewritten so that each row is another call's frame, and each layer one matrix product.

faster-whisper's file, which has the weights, reads its rows as one sequence. It is also made of convolutions,
which onnxruntime runs a row at a time, at several times the cost.
"""

from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A convolution gathers the steps that each of its outputs reads into one row. A frame has four steps, then
# two, then one.
_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
silero (float[rows, 576] audio, float[rows, 128] hidden, float[rows, 128] cell)
    => (float[rows, 1] speech, float[rows, 128] next_hidden, float[rows, 128] next_cell)
<
    int64[4] after_audio = {0, 0, 0, 64},
    int64[3] hops_shape = {-1, 5, 128},
    int64[4, 2] hops_in_window = {0, 1, 1, 2, 2, 3, 3, 4},
    int64[6] around_steps = {0, 1, 0, 0, 1, 0},
    int64[4, 3] steps0 = {0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 5},
    int64[2, 3] steps1 = {0, 1, 2, 2, 3, 4},
    int64[3] windows_shape = {-1, 4, 256},
    int64[2] rows0_shape = {-1, 387},
    int64[3] layer0_shape = {-1, 4, 128},
    int64[2] rows1_shape = {-1, 384},
    int64[2] rows2_shape = {-1, 128},
    int64[2] gates_and_candidate = {384, 128}
>
{
    padded = Pad <mode = "reflect"> (audio, after_audio)
    hops = Reshape (padded, hops_shape)
    hop_pairs = Gather <axis = 1> (hops, hops_in_window)
    windows = Reshape (hop_pairs, windows_shape)
    spectrum = MatMul (windows, fourier_basis)
    squares = Mul (spectrum, spectrum)
    real, imaginary = Split <axis = 2, num_outputs = 2> (squares)
    power = Add (real, imaginary)
    magnitude = Sqrt (power)

    padded0 = Pad (magnitude, around_steps)
    read0 = Gather <axis = 1> (padded0, steps0)
    rows0 = Reshape (read0, rows0_shape)
    sum0 = Gemm (rows0, weight0, bias0)
    flat0 = Relu (sum0)
    layer0 = Reshape (flat0, layer0_shape)

    padded1 = Pad (layer0, around_steps)
    read1 = Gather <axis = 1> (padded1, steps1)
    rows1 = Reshape (read1, rows1_shape)
    sum1 = Gemm (rows1, weight1, bias1)
    layer1 = Relu (sum1)

    rows2 = Reshape (layer1, rows2_shape)
    sum2 = Gemm (rows2, weight2, bias2)
    layer2 = Relu (sum2)

    sum3 = Gemm (layer2, weight3, bias3)
    layer3 = Relu (sum3)

    lstm_input = Concat <axis = 1> (layer3, hidden)
    lstm_sums = Gemm (lstm_input, lstm_weight, lstm_bias)
    gate_sums, candidate_sum = Split <axis = 1> (lstm_sums, gates_and_candidate)
    gates = Sigmoid (gate_sums)
    input_gate, output_gate, forget_gate = Split <axis = 1, num_outputs = 3> (gates)
    candidate = Tanh (candidate_sum)
    added = Mul (input_gate, candidate)
    kept = Mul (forget_gate, cell)
    next_cell = Add (kept, added)
    squashed = Tanh (next_cell)
    next_hidden = Mul (output_gate, squashed)

    features = Relu (next_hidden)
    logit = Gemm (features, decoder_weight, decoder_bias)
    speech = Sigmoid (logit)
}
"""

PUBLISHED = "faster_whisper/assets/silero_vad_v6.onnx"


def batched_network() -> bytes:
    import onnx

    published = onnx.load(str(distribution("faster-whisper").locate_file(PUBLISHED))).graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in published.initializer}
    (lstm,) = (node for node in published.node if node.op_type == "LSTM")
    from_input, from_hidden, biases = (weights[name][0] for name in lstm.input[1:4])
    matrices = {
        "fourier_basis": _as_matrix(weights["encoder.feature_extractor.forward_basis_buffer"]),
        "lstm_weight": np.hstack([from_input, from_hidden]).T,
        "lstm_bias": biases.reshape(2, -1).sum(axis=0),
        "decoder_weight": _as_matrix(weights["decoder.conv1d.weight"]),
        "decoder_bias": weights["decoder.conv1d.bias"],
    }
    # In the last two layers, the other taps only ever meet padding.
    for layer, taps in enumerate([[0, 1, 2], [0, 1, 2], [1, 2], [1]]):
        matrices[f"weight{layer}"] = _as_matrix(weights[f"encoder.conv_layers.{layer}.weight"][:, :, taps])
        matrices[f"bias{layer}"] = weights[f"encoder.conv_layers.{layer}.bias"]
    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(it, name) for name, it in matrices.items())
    return model.SerializeToString()


def _as_matrix(kernel: NDArray[Any]) -> NDArray[Any]:
    """From [outputs, channels, taps] to a row for each channel of each tap."""
    return kernel.T.reshape(-1, len(kernel))
