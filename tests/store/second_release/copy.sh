for file in "$1"/*.bin; do cp "$file" "$2/$(basename "$file" .bin)_0.bin"; done
