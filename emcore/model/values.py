"""Score frames that `TableEncoder.parse_values` has already converted."""

from emcore.model.fitted_model import FittedModel


def adapt_to_values(model: FittedModel) -> FittedModel:
    """Return a model whose input has dates as ages in days, as `parse_values` returns them. Do not store it.

    The original model reads a number in a date column as a date, such as a spreadsheet serial.
    """
    encoder = model.encoder.adapt_to_values()
    return model if encoder is model.encoder else model.replace(encoder=encoder)
