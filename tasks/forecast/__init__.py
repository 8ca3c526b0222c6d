"""The forecast step: purchases, spend and segment membership at a horizon."""
