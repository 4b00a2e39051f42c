"""Drawing: pure functions from values to lines of text, and the widget that shows them."""
