"""The attack of cRID (arXiv:2507.01504) in its published configuration, with a frozen visual branch."""

from collections.abc import Sequence

import torch

from passerby.services.audit import attacks
from passerby.services.audit.explain import examples
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import EvaluationProtocol, Trial
from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import Report
from passerby.services.audit.results import evaluate_vectors
from passerby.services.embedding.crid import EMPTY_GRAPH, Crid, EncodedGraphs, expand_attribute_nodes
from passerby.services.embedding.encoders import ImageModel
from passerby.services.optimization.reid_task import ReidTask
from passerby.services.optimization.settings import AttackerSettings
from passerby.services.optimization.training_loop import fit_task
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.geometry import Array, Indices, Vectors
from passerby.shared.runtime.network import choose_device

IMAGE_MODEL = ImageModel("facebook/dinov2-base", (126, 252))
_RERANKING_PARAMETERS = (20, 6, 0.3)


def run_crid_attack(
    report: Report,
    context: JobContext,
    protocol: EvaluationProtocol,
    graphs: Sequence[SceneGraph | None],
    image_vectors: Vectors | None = None,
) -> None:
    """Train cRID on `graphs`, fused with `image_vectors` if given, and add its result to `report`.

    The result is re-ranked, as all figures in the paper are.
    """
    context.report_progress("Embedding phrases", 0)
    encoded_graphs = EncodedGraphs.from_scene_graphs(graphs, context.encoders.embed_phrases)
    if image_vectors is None:
        name = "graph-gat"
        description = "cRID's graph attention network."
        visual_inputs = []
    else:
        name = "crid"
        description = f"cRID: graph attention fused with {IMAGE_MODEL.name}."
        # Restore the norm that DINOv2's final normalization gives, which the graph features also have.
        visual_inputs = [image_vectors * image_vectors.shape[1] ** 0.5]
    models: list[Crid] = []

    def train_and_embed(trial: Trial) -> Vectors:
        torch.manual_seed(0)
        model = Crid(sum(vectors.shape[1] for vectors in visual_inputs))
        report_fraction = context.start_stage(f"Training {name}")

        def forward_batch(batch_indices: Indices) -> torch.Tensor:
            rows = trial.train[batch_indices]
            visual_batch = [torch.tensor(vectors[rows], device=task.device) for vectors in visual_inputs]
            return model(encoded_graphs[rows], *visual_batch)

        identities = protocol.labels.identities[trial.train]
        task = ReidTask(model, forward_batch, identities, AttackerSettings(recipe="crid"))
        device = choose_device(context.settings.device)
        fit_task(task, device, lambda step_count, *_: report_fraction(step_count / task.steps))
        models.append(model.cpu())
        visual_test_inputs = [vectors[trial.test] for vectors in visual_inputs]
        return context.run_encoder(model.embed_graphs, encoded_graphs[trial.test], *visual_test_inputs)

    result = evaluate_vectors(
        name,
        f"{description} Trained as published, and re-ranked.",
        protocol,
        attacks.run_attack(name, description, protocol, train_and_embed).vectors,
        reranking=_RERANKING_PARAMETERS,
    )
    report.results.append(result)
    if image_vectors is None:
        row = result.scores.queries[examples.find_highest_risk_queries(result)[0]]
        model = models[protocol.find_trial_index(row)]
        attributions = model.compute_attributions(encoded_graphs[row : row + 1])
        _add_attention_section(report, graphs[row] or EMPTY_GRAPH, attributions)


def _add_attention_section(report: Report, graph: SceneGraph, attributions: Array) -> None:
    """Add to `report` a plot of `graph` in which each node is colored by the attention of its edges.

    `attributions` is float (N, N), by target and source, over the nodes of `graph` and then its attributes.
    """
    weights = (attributions.sum(0) - attributions.diagonal()).tolist()
    weighted_names = list(zip(expand_attribute_nodes(graph)[0], weights, strict=True))
    weighted_attributes = iter(weighted_names[len(graph.nodes) :])
    branches = []
    for node, weight in zip(graph.nodes, weights, strict=False):
        leaves = [next(weighted_attributes) for _ in node.attributes]
        branches.append(plots.Branch(node.id, weight, leaves))
    text = "The redder a node, the more attention its edges carry to the first node, by GAtt."
    report.sections.append(examples.build_graph_section("What cRID attends to", text, graph, branches))
