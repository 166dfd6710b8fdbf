"""The tensor folder: names, the manifest and journal in `.fastbin/`, writers and sidecars."""
