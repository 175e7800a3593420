"""`trials`: the table of a lab's own real-robot trials."""
