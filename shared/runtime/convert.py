"""Converts a model to OpenVINO: `python -m passerby.shared.runtime.convert BUILDER WEIGHTS OUT`."""

import sys
from pathlib import Path

import torch

from passerby.shared.runtime import int8
from passerby.shared.runtime.network import import_openvino
from passerby.shared.runtime.torch_models import ExportableModel, build_model


def convert_to_openvino(exportable: ExportableModel, output_directory: Path) -> None:
    """Quantize `exportable` as it specifies, and save it as model.xml and model.bin in `output_directory`."""
    openvino = import_openvino()
    inputs = exportable.load_calibration_inputs()
    with torch.no_grad():
        int8.quantize_linear_layers(exportable.module.eval(), exportable.int8_layers, inputs)
        model = openvino.convert_model(
            exportable.module, example_input=exportable.example_input, input=[exportable.input_shape]
        )
    if exportable.float_layer_patterns:
        import nncf

        model = nncf.quantize(
            model,
            nncf.Dataset(inputs),
            subset_size=len(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.IgnoredScope(patterns=list(exportable.float_layer_patterns)),
        )
    openvino.save_model(model, output_directory / "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    convert_to_openvino(build_model(sys.argv[1], Path(sys.argv[2])), Path(sys.argv[3]))
