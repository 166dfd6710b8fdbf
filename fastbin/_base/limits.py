"""The sizes past which fastbin refuses."""

MAX_PIXELS = 178_956_970  # Where Pillow, and so the reference, refuses too.
MAX_IMAGE_SIDE = 1 << 20  # Where OpenCV refuses too. The resize holds 32 rows, however few the image has.
MAX_TENSOR_BYTES = 4 << 30  # For one image.
MAX_FILE_BYTES = (2 << 30) - 1  # OpenCV cannot index a larger buffer.
MAX_BATCH = 1_000_000
MAX_TEXT_BYTES = 2_000_000_000  # For a text file that is read whole.
MAX_LIST_BYTES = 1_000_000_000  # About 20 million lines.
MAX_ANNOTATION_BYTES = 16_000_000_000  # As a source. Only its "images" are read.
MAX_RECIPE_BYTES = 1_000_000
