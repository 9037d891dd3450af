"""The SavedModel's signatures, which the exporter, the built-in server and the clients share."""

MODEL_NAME = "googlenet"
BYTES, PIXELS, CLASSIFY, CLASS_NAMES = "serving_default", "pixels", "classify", "class_names"
SPEC = "spec"
# A detector's faint boxes too, which mAP needs: its answer as in `inference/boxes.py`.
CANDIDATES = "candidates"
INPUTS = {
    BYTES: "image_bytes",
    PIXELS: "pixels",
    CLASSIFY: "inputs",
    CLASS_NAMES: "indices",
    SPEC: "indices",
    CANDIDATES: "image_bytes",
}
EXAMPLE_FEATURE = "image/encoded"
TOP = 5

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
WRONG_FORMAT = "The image must be a JPEG or a PNG file."
# A PNG cannot be decoded at a fraction of its size, and a small file can hold a huge picture.
MAX_PNG_PIXELS = 32_000_000
LARGE_PNG = f"The PNG is over the limit of {MAX_PNG_PIXELS // 10**6} megapixels. Send a JPEG."
