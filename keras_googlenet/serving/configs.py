"""The settings files that a bundle holds for TF Serving."""

from pathlib import Path

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.files import replacing

CONTAINER_BASE = f"/models/{MODEL_NAME}"
FILES = {
    "models.config": f"""\
# For --model_config_file. base_path is where the server sees this bundle's serving/ folder.
model_config_list {{
  config {{
    name: "{MODEL_NAME}"
    base_path: "{CONTAINER_BASE}"
    model_platform: "tensorflow"
  }}
}}
""",
    "monitoring.config": """\
# For --monitoring_config_file.
prometheus_config {
  enable: true
  path: "/monitoring/prometheus/metrics"
}
""",
    "batching.config": """\
# For --enable_batching --batching_parameters_file, if all clients use the `pixels` signature.
# With encoded files, one client's bad image would fail every request in its batch.
max_batch_size { value: 8 }
batch_timeout_micros { value: 2000 }
max_enqueued_batches { value: 64 }
num_batch_threads { value: 2 }
""",
}


def write_configs(folder: Path) -> None:
    """Writes the files that are missing, so that a new export keeps the user's edits."""
    for name, text in FILES.items():
        if not (folder / name).exists():
            with replacing(folder / name) as partial:
                partial.write_text(text)
