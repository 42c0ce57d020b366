"""Nearest-neighbor search over a store's vectors: the exact scan, FAISS and Milvus.

`protocol.py` defines `VectorIndex`, and `selection.py` chooses the one that a store builds and reads.
"""
