"""`compare`: runs side by side, paired by episode."""
