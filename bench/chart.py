"""The README's chart."""

_NOTES = {"yes": "exact", "no": "not exact", "n/a": "makes no tensor"}
_LEFT, _SPAN, _ROW = 190, 330, 30


def bar_chart(bars):
    """`bars` holds a name, its images per second and whether it is exact."""
    bars = sorted(bars, key=lambda bar: -bar[1])
    parts = ['<text x="12" y="24" font-weight="bold">COCO to RetinaMask tensors, images per second</text>']
    for row, (name, rate, exact) in enumerate(bars):
        top, length = 40 + row * _ROW, _SPAN * rate / bars[0][1]
        colour = "#0b6bcb" if name == "fastbin" else "#dde1e6" if exact == "n/a" else "#8d96a0"
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8:.0f}" y="{top + 16}">{rate:.0f} ({_NOTES[exact]})</text>',
        ]
    size = f'width="700" height="{50 + len(bars) * _ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
