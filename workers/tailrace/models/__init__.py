"""A set of models: how a topology's members and ensemble are built, played and saved."""
