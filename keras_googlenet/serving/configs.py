"""The settings files that a bundle holds for TF Serving."""

from pathlib import Path

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.files import replacing

CONTAINER_BASE = f"/models/{MODEL_NAME}"
BATCHING = """\
# For --enable_batching --batching_parameters_file, if all clients use the `pixels` signature.
# With encoded files, one client's bad image would fail every request in its batch.
{sizes}
batch_timeout_micros {{ value: 2000 }}
max_enqueued_batches {{ value: {queued} }}
num_batch_threads {{ value: 2 }}
"""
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
    "batching.config": BATCHING.format(
        sizes="""\
# A request of over max_batch_size rows is rejected. A smaller one runs in parts of 8.
max_batch_size { value: 1024 }
enable_large_batch_splitting { value: true }
max_execution_batch_size { value: 8 }""",
        queued=256,
    ),
}
# Format 1's text, which rejects a request of over 8 rows.
OUTDATED = BATCHING.format(sizes="max_batch_size { value: 8 }", queued=64)


def write_configs(folder: Path) -> None:
    """Writes the files that are missing or outdated. One that the user has edited stays."""
    for name, text in FILES.items():
        path = folder / name
        if not path.exists() or path.read_text("utf-8", "replace") == OUTDATED:
            with replacing(path) as partial:
                partial.write_text(text, "utf-8")
