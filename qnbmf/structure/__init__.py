"""Which groups a table holds, and which parts to trust: the maths, on arrays and tensors, without Lightning."""
