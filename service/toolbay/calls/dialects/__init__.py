"""Toolbay's tools under the names that models were trained on, and their schemas in each vendor's format."""
