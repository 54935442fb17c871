"""Tables, curves and pages that compare runs."""
