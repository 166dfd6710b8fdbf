"""The suffixes by which a file counts as an image."""

# Exactly what torchvision.datasets.ImageFolder accepts.
IMAGE_FOLDER_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
# HEIC and JPEG XL are here to fail by name, since skipping them would lose photographs.
IMAGE_SUFFIXES = (
    *IMAGE_FOLDER_SUFFIXES,
    *(".jpe", ".jfif", ".gif", ".pbm", ".pnm", ".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl"),
)
