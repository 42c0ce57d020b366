"""Report sections with examples: the images and the graph most at risk, a cluster plot and heat maps."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from passerby.services.audit import attacks
from passerby.services.audit.protocol import EvaluationProtocol, Trial
from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import Report, Section, format_percent
from passerby.services.audit.results import AttackResult
from passerby.services.embedding.encoders import ImageModel
from passerby.services.scene_graph import traits
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.geometry import Indices
from passerby.shared.images import FILL_GREY, RgbImage
from passerby.shared.metrics import normalize_vectors

_MAX_EXAMPLES = 8
_MAX_HEAT_MAPS = 4
_MEAN_FEATURE_SAMPLE_SIZE = 8
_MIN_CLUSTER_POINTS = 20
_MAX_CLUSTER_POINTS = 400
_MAX_CLUSTER_POINTS_PER_IDENTITY = 10
_UMAP_NEIGHBOR_COUNT = 10
_MAX_PLOTTED_NODES = 8
_MAX_PLOTTED_ATTRIBUTES_PER_NODE = 12


def find_highest_risk_queries(result: AttackResult) -> Indices:
    """Return the indices in `result.scores` of the queries with the highest average precision.

    There is at most one per identity, so that the report links no two images of a person.
    """
    order = np.argsort(-result.scores.precisions, kind="stable")
    _, first_indices = np.unique(result.scores.identities[order], return_index=True)
    return order[np.sort(first_indices)][:_MAX_EXAMPLES]


def add_image_examples(
    report: Report,
    result: AttackResult,
    get_file_name: Callable[[int], str],
    images: Sequence[RgbImage] | None,
) -> None:
    """Add a table of the riskiest queries of `result` to `report`, with their `images` if those are given.

    `get_file_name` and `images` are indexed by dataset row.
    """
    indices = find_highest_risk_queries(result)
    rows = result.scores.queries[indices]
    precisions = result.scores.precisions[indices].tolist()
    entries = [(get_file_name(row), precision) for row, precision in zip(rows, precisions, strict=True)]
    report.figures["most_at_risk"] = [{"file": name, "ap": precision} for name, precision in entries]
    text = f"From these, {result.name} found the same person's other images best."
    if images:
        plot = plots.plot_tiles([images[row] for row in rows])
    else:
        plot = None
        text += " The people are left out of this report; --show-people puts them in."
    columns = ["", "Image", "Average precision"]
    table = [[rank, name, format_percent(precision)] for rank, (name, precision) in enumerate(entries, 1)]
    report.sections.append(Section("Images most at risk", text, plot, columns, table))


def add_cluster_plot(
    report: Report, result: AttackResult, protocol: EvaluationProtocol, trial: Trial
) -> None:
    """Add a UMAP plot of the vectors of `result` to `report`. `trial` must be its first trial."""
    identities = protocol.labels.identities[trial.test]
    indices_per_identity = [
        np.flatnonzero(identities == identity)[:_MAX_CLUSTER_POINTS_PER_IDENTITY]
        for identity in np.unique(identities[identities >= 0])[:_MAX_CLUSTER_POINTS]
    ]
    indices = np.concatenate(indices_per_identity)[:_MAX_CLUSTER_POINTS]
    if len(indices) < _MIN_CLUSTER_POINTS:
        return
    with warnings.catch_warnings(action="ignore"):
        import umap

        vectors = normalize_vectors(result.vectors[0][indices])
        distances = (1 - vectors @ vectors.T).clip(0)
        points = umap.UMAP(_UMAP_NEIGHBOR_COUNT, metric="precomputed", random_state=0).fit_transform(
            distances
        )
    text = (
        f"Each dot is an image, placed by UMAP so that those which {result.name} finds alike lie close. "
        "Ten people have a colour each. "
        "Dots of one colour huddle together where that person can be re-identified."
    )
    plot = plots.plot_clusters(points, identities[indices])
    report.sections.append(Section("How the attacker sees people", text, plot))


def add_heat_maps(
    report: Report,
    model: ImageModel,
    result: AttackResult,
    protocol: EvaluationProtocol,
    images: Sequence[RgbImage],
    show_people: bool,
) -> None:
    """Add to `report` heat maps of where `model` finds the riskiest queries similar to a correct match.

    The maps are drawn over `images` with `show_people`, and otherwise over gray.
    """
    from passerby.services.audit.explain import relevance
    from passerby.services.embedding import backbones

    backbone = backbones.load_backbone(model.name, model.size)
    rows = result.scores.queries[find_highest_risk_queries(result)][:_MAX_HEAT_MAPS]
    match_features = backbone.extract_features([images[_find_matching_row(protocol, row)] for row in rows])
    # Subtracting the mean leaves what distinguishes the match from people in general.
    mean_features = backbone.extract_features(sample_evenly(list(images), _MEAN_FEATURE_SAMPLE_SIZE)).mean(0)
    heat_maps = [
        relevance.compute_heat_map(backbone, images[row], features - mean_features)
        for row, features in zip(rows, match_features, strict=True)
    ]
    backgrounds = [images[row] if show_people else np.full((2, 1, 3), FILL_GREY, np.uint8) for row in rows]
    text = (
        f"Where in an image, from head at the top to feet at the bottom, {model.name} finds its likeness "
        "to another image of the same person. Bright is more. The method is AttnLRP."
    )
    report.sections.append(Section("Where the model looks", text, plots.plot_tiles(backgrounds, heat_maps)))


def add_graph_example(
    report: Report,
    result: AttackResult,
    protocol: EvaluationProtocol,
    probe: attacks.GraphProbe,
    graphs: Sequence[SceneGraph | None],
) -> None:
    """Add to `report` the riskiest query graph of `result`, colored by each attribute's importance."""
    row = result.scores.queries[find_highest_risk_queries(result)[0]]
    graph = graphs[row]
    if not graph:
        return
    trial_index = protocol.find_trial_index(row)
    trial = protocol.trials[trial_index]
    encoder = probe.fit_encoder(trial)
    uncentered_vector = encoder([probe.graphs[row]])[0]
    # Without the columns that `center_for_scoring` adds.
    vectors = result.vectors[trial_index][:, : len(uncentered_vector)]
    query_vector = vectors[trial.test == row][0]
    match_vector = vectors[trial.test == _find_matching_row(protocol, row)][0]
    camera_mean = uncentered_vector - query_vector

    def compute_importance(statement: str) -> float:
        """Return the drop in the cosine to the match when the attribute in `statement` is removed."""
        ablated_graph = probe.graphs[row].remove_attribute(traits.parse_attribute(statement).name)
        ablated_vector = encoder([ablated_graph])[0] - camera_mean
        difference = normalize_vectors(query_vector) - normalize_vectors(ablated_vector)
        return float(difference @ normalize_vectors(match_vector))

    branches = []
    for node in graph.nodes:
        weights = [compute_importance(statement) for statement in traits.list_statements(node)]
        leaves = list(zip(node.attributes, weights, strict=False))
        branches.append(plots.Branch(node.id, sum(weights[len(leaves) :]), leaves))
    text = "The redder an attribute, the less this description is like another of the same person without it."
    report.sections.append(build_graph_section("The description most at risk", text, graph, branches))


def build_graph_section(title: str, text: str, graph: SceneGraph, branches: list[plots.Branch]) -> Section:
    """Return a section with a plot of the first nodes of `graph`. `branches` has each node's weights."""
    node_indices = {node.id: index for index, node in enumerate(graph.nodes[:_MAX_PLOTTED_NODES])}
    edges = [
        (node_indices[edge.source], node_indices[edge.target])
        for edge in graph.edges
        if edge.source in node_indices and edge.target in node_indices
    ]
    plotted_branches = [
        branch._replace(leaves=branch.leaves[:_MAX_PLOTTED_ATTRIBUTES_PER_NODE])
        for branch in branches[:_MAX_PLOTTED_NODES]
    ]
    return Section(title, text, plots.plot_tree(plotted_branches, edges))


def _find_matching_row(protocol: EvaluationProtocol, row: int) -> int:
    """Return the first test row that has the identity of `row` and another camera."""
    test_rows = protocol.full_trial.test
    labels = protocol.labels
    has_same_identity = labels.identities[test_rows] == labels.identities[row]
    has_other_camera = labels.cameras[test_rows] != labels.cameras[row]
    return test_rows[has_same_identity & has_other_camera][0]
