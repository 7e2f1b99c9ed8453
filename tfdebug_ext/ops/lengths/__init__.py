"""Follows padded axes through a `GraphDef`, and stops at any op not known to ignore the padding.

XLA keeps the true size of a padded axis beside each tensor, but only some kernels honour it. The
others read the padding, lose the size or abort. So the rules here are an allow-list:
each admits the uses of an op that `tests/ops` compares with the unpadded function.
"""
