"""The dashboard. Only this package imports Textual."""
