"""The kinds of --geometry-input and --geometry-out."""

#: What an input can be filled with from an image's geometry, each with its usual dtype. They are stored words.
GEOMETRY_KINDS = {
    "mask": "int64",
    "inverse-mask": "bool",
    "image-size": "float32",
    "image-size-wh": "float32",
    "resized-size": "float32",
    "scale": "float32",
    "im-info": "float32",
}
