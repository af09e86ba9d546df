"""Write the multilingual encoder's ONNX graph, without weights: those come from the model's file. It needs onnx.

python scripts/multilingual/graph.py
"""

from onnx import TensorProto, helper, save

from backstory.recall.embed.multilingual import GRAPH, LAYERS, WIDTH

HEADS, INNER = 12, 4 * WIDTH
MIDDLE_LAYER = 7  # counted from 0
nodes, weights = [], []


def node(kind, *inputs, domain="com.microsoft", **attributes):
    nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], domain=domain, **attributes))
    return nodes[-1].output[0]


def weight(name, *shape, kind=TensorProto.FLOAT):
    weights.append(TensorProto(name=name, dims=shape, data_type=kind, data_location=TensorProto.EXTERNAL))
    weights[-1].external_data.add(key="location", value="given-when-loading")
    return name


def dense(name, rows, inputs=WIDTH, outputs=WIDTH):
    matrix, scales = weight(f"{name}.weight", inputs, outputs, kind=TensorProto.INT8), weight(f"{name}.scale", outputs)
    return node("DynamicQuantizeMatMul", rows, matrix, scales, "", weight(f"{name}.bias", outputs))


def normalized(name, *added):
    scale, shift = (weight(f"{name}.LayerNorm.{part}", WIDTH) for part in ("weight", "bias"))
    return node("SkipLayerNormalization", *added, scale, shift, epsilon=1e-12)


def layer(name, rows):
    parts = [dense(f"{name}.attention.self.{part}", rows) for part in ("query", "key", "value")]
    attended = dense(f"{name}.attention.output.dense", node("MultiHeadAttention", *parts, num_heads=HEADS))
    rows = normalized(f"{name}.attention.output", attended, rows)
    inner = node("Gelu", dense(f"{name}.intermediate.dense", rows, outputs=INNER))
    return normalized(f"{name}.output", dense(f"{name}.output.dense", inner, inputs=INNER), rows)


def main():
    states = [normalized("embeddings", "words", "positions")]
    for number in range(LAYERS):
        states.append(layer(f"encoder.layer.{number}", states[-1]))
    joined = node("Concat", states[-1], states[MIDDLE_LAYER + 1], domain="", axis=2)
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, "tokens", WIDTH]) for n in ("words", "positions")]
    output = helper.make_tensor_value_info(joined, TensorProto.FLOAT, [1, "tokens", 2 * WIDTH])
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "encoder", inputs, [output], weights)
    save(helper.make_model(graph, opset_imports=versions, ir_version=8), GRAPH)


if __name__ == "__main__":
    main()
