"""A tensor folder whose files are made as they are read, and its mount."""
