"""Speed and memory of fastbin and its rivals. `tools/bench IMAGES` runs it and rewrites docs/performance.md."""
