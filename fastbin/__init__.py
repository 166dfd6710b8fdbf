"""Datasets to raw tensors for NPUs, byte for byte as torchvision, Pillow and OpenCV make them."""
