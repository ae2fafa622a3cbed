"""The graph: tensors, nodes, and the attributes and shape rule of each operator."""
