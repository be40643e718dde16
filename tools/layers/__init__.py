"""Single layers and short chains at realistic sizes, which show where an engine leaves its fast path."""
