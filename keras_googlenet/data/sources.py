"""Opens a DATA argument of any kind. Only TFDS needs TensorFlow."""

from pathlib import Path

from keras_googlenet.core.files import PathLike
from keras_googlenet.data.boxes.listing import SET_ENDINGS, list_boxes
from keras_googlenet.data.folders import list_folder
from keras_googlenet.data.inspection import Inspection, inspect_photos
from keras_googlenet.data.photos import Listing
from keras_googlenet.data.sheets import list_sheet
from keras_googlenet.data.tfds import list_tfds

TFDS_PREFIX = "tfds:"


def list_photos(source: PathLike, data_dir: PathLike | None = None) -> Listing:
    if str(source).startswith(TFDS_PREFIX):
        return list_tfds(str(source).removeprefix(TFDS_PREFIX), data_dir)
    path = Path(source)
    if path.is_file() and path.suffix.lower() not in SET_ENDINGS:
        return list_sheet(source)
    return (path.exists() and list_boxes(path)) or list_folder(source)


def check_data(source: PathLike, data_dir: PathLike | None = None) -> Inspection:
    """Decodes every photo of a folder, CSV file or `"tfds:NAME"`, then groups and splits them."""
    return inspect_photos(list_photos(source, data_dir))
