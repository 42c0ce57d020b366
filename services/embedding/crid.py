"""The cRID model (Aufschläger et al., 2025): graph attention on a scene graph, fused with image features."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from passerby.services.scene_graph.graph import Node, SceneGraph
from passerby.shared.geometry import Array, Indices, Vectors

# torch_geometric's own use of torch.jit raises a FutureWarning on import.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GATv2Conv, global_max_pool

_EMBEDDING_DIM = 128
"""The paper's output dimension. The paper gives none for the first layer, which uses the same here."""
_PHRASE_DIM = 384
EMPTY_GRAPH = SceneGraph((Node("person"),))
"""The substitute for an image that has no scene graph."""


@dataclass(frozen=True)
class EncodedGraphs:
    """Scene graphs whose node and edge features are row indices into `phrase_vectors`, float (P, 384)."""

    phrase_vectors: Tensor
    graphs: list[Data]

    @classmethod
    def from_scene_graphs(
        cls, graphs: Sequence[SceneGraph | None], embed_phrases: Callable[[list[str]], Vectors]
    ) -> Self:
        """Encode `graphs`, with one call of `embed_phrases` on all their distinct phrases."""
        phrase_indices: dict[str, int] = {}

        def index_phrases(phrases: list[str]) -> Tensor:
            indices = [phrase_indices.setdefault(phrase, len(phrase_indices)) for phrase in phrases]
            return torch.tensor(indices, dtype=torch.long)

        encoded_graphs = []
        for graph in graphs:
            node_names, edges = expand_attribute_nodes(graph or EMPTY_GRAPH)
            # Edges are reversed, so that messages flow towards the person node.
            endpoints = torch.tensor([(target, source) for source, target, _ in edges], dtype=torch.long)
            node_phrases = index_phrases(node_names)
            edge_phrases = index_phrases([relation for _, _, relation in edges])
            encoded_graphs.append(Data(node_phrases, endpoints.view(-1, 2).T, edge_phrases))
        return cls(torch.tensor(embed_phrases(list(phrase_indices))), encoded_graphs)

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, rows: Indices | slice) -> Self:
        return type(self)(self.phrase_vectors, [self.graphs[row] for row in np.arange(len(self))[rows]])


def expand_attribute_nodes(graph: SceneGraph) -> tuple[list[str], list[tuple[int, int, str]]]:
    """Return the node names and (source, target, relation) edges of `graph`, plus a node per attribute."""
    names = [node.id for node in graph.nodes]
    edges = [(names.index(edge.source), names.index(edge.target), edge.relation) for edge in graph.edges]
    for node_index, node in enumerate(graph.nodes):
        for attribute in node.attributes:
            edges.append((node_index, len(names), "has attribute"))
            names.append(attribute)
    return names, edges


class Crid(nn.Module):
    """Two GATv2 layers, max-pooled and fused with `visual_dim` image features. With 0, there is no fusion."""

    def __init__(self, visual_dim: int = 0) -> None:
        super().__init__()
        self.first = GATv2Conv(_PHRASE_DIM, _EMBEDDING_DIM, edge_dim=_PHRASE_DIM)
        self.second = GATv2Conv(_EMBEDDING_DIM, _EMBEDDING_DIM, edge_dim=_PHRASE_DIM)
        self.norm = nn.LayerNorm(_EMBEDDING_DIM)
        self.fusion = nn.Linear(_EMBEDDING_DIM + visual_dim, _EMBEDDING_DIM) if visual_dim else nn.Identity()
        self.neck = build_bnneck(_EMBEDDING_DIM)

    def forward(self, graphs: EncodedGraphs, *visual_features: Tensor) -> Tensor:
        """Return the features before the BNNeck, which are the input of the triplet and center losses."""
        batch, node_features, edge_features = self._collate_graphs(graphs)
        states = self.first(node_features, batch.edge_index, edge_features).relu()
        states = self.second(states, batch.edge_index, edge_features)
        pooled = self.norm(global_max_pool(states, batch.batch, len(graphs)))
        return self.fusion(torch.cat([pooled, *visual_features], 1))

    @torch.inference_mode()
    def embed_graphs(self, graphs: EncodedGraphs, *visual_features: Vectors) -> Vectors:
        """Return the embeddings, after the BNNeck, of `graphs` and their optional `visual_features`."""
        self.eval()
        device = self.norm.weight.device
        visual_tensors = [torch.tensor(features, device=device) for features in visual_features]
        return self.neck(self(graphs, *visual_tensors)).cpu().numpy()

    @torch.inference_mode()
    def compute_attributions(self, graph: EncodedGraphs) -> Array:
        """Return the GAtt edge attributions (Shin et al., 2025) of one `graph`, float (nodes, nodes).

        Entry [i, j] is the contribution of the edge from node j to node i to the state of node 0.
        """
        batch, states, edge_features = self._collate_graphs(graph)
        attention_matrices = []
        for layer in (self.first, self.second):
            states, (edge_index, weights) = layer(
                states, batch.edge_index, edge_features, return_attention_weights=True
            )
            states = states.relu()
            matrix = states.new_zeros(len(states), len(states))
            matrix.index_put_((edge_index[1], edge_index[0]), weights[:, 0], accumulate=True)
            attention_matrices.append(matrix)
        first_attention, second_attention = attention_matrices
        attributions = second_attention[0, :, None] * first_attention
        attributions[0] += second_attention[0]
        return attributions.cpu().numpy()

    def _collate_graphs(self, graphs: EncodedGraphs) -> tuple[Batch, Tensor, Tensor]:
        """Return `graphs` as one batch, its node features and its edge features, on this module's device."""
        device = self.norm.weight.device
        batch = Batch.from_data_list(graphs.graphs)
        node_features = graphs.phrase_vectors[batch.x].to(device)
        edge_features = graphs.phrase_vectors[batch.edge_attr].to(device)
        return batch.to(device), node_features, edge_features


def build_bnneck(feature_dim: int) -> nn.BatchNorm1d:
    """Return a BNNeck (Luo et al., 2019): a batch norm with zero bias, which keeps vectors centered."""
    layer = nn.BatchNorm1d(feature_dim)
    layer.bias.requires_grad_(False)
    return layer
