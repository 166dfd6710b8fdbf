"""`fastbin bench`: fastbin, a torchvision DataLoader and the floor on a user's images. `bench/` shares its parts."""
