"""What opens over a screen and takes its keys. Enter confirms, Esc closes."""
